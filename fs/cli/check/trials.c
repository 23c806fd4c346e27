#include "fs/cli/check/trials.h"

#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/carrier/handshake.h"
#include "fs/cli/check/mount_trials.h"

#include <glib/gstdio.h>
#include <string.h>

/* The most that islofs asks of the CLI: see call.sh, command.c and queue.c. */
#define OUTPUT_BYTES 1000100
#define ARGV_BYTES (64 << 10)
#define CALLS_AT_ONCE 6
/* A mount begins with copies of the large size, and halves them down to the small one. */
#define SMALL_COPY (64 << 10)
#define LARGE_COPY (8 << 20)
/* Odd, for a median. */
#define TIMED_CALLS 5
/* The default ttl. Beyond it the cache expires faster than it is refreshed. */
#define SLOW_CALL (2 * SECOND)
/* Unlike any status that the CLI or bash would choose. */
#define ODD_STATUS 37
/* What a shell, or an envelope of JSON, would change. */
#define AWKWARD_TEXT "a  \"b\" 'c' \\d $e `f` *;"

G_GNUC_PRINTF(3, 4)
static Finding found(CheckState *check, Finding finding, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_string_vprintf(check->detail, format, values);
    va_end(values);
    return finding;
}

static Finding failed(CheckState *check, const char *why)
{
    return found(check, FINDING_FAILED, "%s", why);
}

static Finding expect(CheckState *check, const Attempt *attempt, const char *answer,
                      const char *fault)
{
    if (attempt->failure)
        return failed(check, attempt->failure);
    return g_str_equal(attempt->answer, answer) ? FINDING_OK : failed(check, fault);
}

/* Seconds to wait in the sandbox, as a multiple of the time that one call may take. */
static char *patience(const CheckState *check, double timeouts)
{
    return g_strdup_printf(
        "%.0f", 1 + timeouts * (double)connection_config(check->connection)->timeout / SECOND);
}

static Finding try_version(CheckState *check)
{
    g_autoptr(Attempt) attempt = probe_cli(check->probe, (const char *[]){"--version", NULL});
    g_autofree char *said = text_summary(attempt->out->str, attempt->out->len);
    return attempt->failure ? found(check, FINDING_NOTE, "%s", attempt->failure)
                            : found(check, FINDING_OK, "%s", said);
}

static Finding try_list(CheckState *check)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *status = probe_find(check->probe, &error);
    return status ? found(check, FINDING_OK, "the sandbox is %s", status)
                  : failed(check, error->message);
}

static Finding try_command(CheckState *check)
{
    g_autoptr(Attempt) attempt = probe_use(check->probe, (const char *[]){"answer", "hello", NULL});
    found(check, FINDING_OK, "bash runs; the first call took %" G_GINT64_FORMAT " ms",
          attempt->elapsed / MILLISECOND);
    return expect(check, attempt, "hello", "the answer is damaged");
}

static Finding try_raw_output(CheckState *check)
{
    static const char LINE[] = "<<" AWKWARD_TEXT ">>\n";
    g_autoptr(Attempt) attempt = probe_use(
        check->probe, (const char *[]){"streams", AWKWARD_TEXT, G_STRINGIFY(ODD_STATUS), NULL});
    if (!attempt->answer)
        return failed(check, attempt->failure);
    if (!g_str_equal(attempt->answer, AWKWARD_TEXT))
        return found(check, FINDING_FAILED, "sent %s, and got %.60s", AWKWARD_TEXT,
                     attempt->answer);
    if (attempt->status != ODD_STATUS)
        return found(check, FINDING_NOTE, "exit status %d came as %d", ODD_STATUS, attempt->status);
    if (!g_str_equal(attempt->out->str, LINE) || !strstr(attempt->err->str, LINE))
        return found(check, FINDING_NOTE, "the CLI adds to the streams, or changes line ends");
    return found(check, FINDING_OK, "stdout, stderr and the exit status pass through");
}

static Finding try_tools(CheckState *check)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) greeting = handshake_open(check->connection, NULL, &error);
    return greeting ? found(check, FINDING_OK, "all there; working in %s",
                            connection_identity(check->connection)->work)
                    : failed(check, error->message);
}

static int compare_times(const void *one, const void *other)
{
    gint64 difference = *(const gint64 *)one - *(const gint64 *)other;
    return (difference > 0) - (difference < 0);
}

static Finding try_latency(CheckState *check)
{
    gint64 times[TIMED_CALLS];
    for (int i = 0; i < TIMED_CALLS; i++) {
        g_autoptr(Attempt) attempt = probe_use(check->probe, (const char *[]){"answer", NULL});
        if (attempt->failure)
            return failed(check, attempt->failure);
        times[i] = attempt->elapsed / MILLISECOND;
    }
    qsort(times, TIMED_CALLS, sizeof *times, compare_times);
    gint64 median = times[TIMED_CALLS / 2];
    return found(check, median * MILLISECOND > SLOW_CALL ? FINDING_NOTE : FINDING_OK,
                 "%" G_GINT64_FORMAT " ms a call (%" G_GINT64_FORMAT " to %" G_GINT64_FORMAT
                 " over %d)",
                 median, times[0], times[TIMED_CALLS - 1], TIMED_CALLS);
}

static Finding try_output_cap(CheckState *check)
{
    g_autofree char *zeros = g_strnfill(OUTPUT_BYTES, '0');
    g_autoptr(Attempt) attempt =
        probe_use(check->probe, (const char *[]){"long_answer", G_STRINGIFY(OUTPUT_BYTES), NULL});
    found(check, FINDING_OK, "%d bytes on one line arrive whole", OUTPUT_BYTES);
    return expect(check, attempt, zeros, "a long line is changed on its way");
}

static Finding try_argument_cap(CheckState *check)
{
    gsize rest = probe_argv_bytes((const char *[]){"digest", "x", NULL}) - 1;
    g_autofree char *filler = g_strnfill(ARGV_BYTES - rest, 'x');
    g_autofree char *md5 = g_compute_checksum_for_string(G_CHECKSUM_MD5, filler, -1);
    g_autoptr(Attempt) attempt = probe_use(check->probe, (const char *[]){"digest", filler, NULL});
    found(check, FINDING_OK, "%d bytes of arguments arrive whole", ARGV_BYTES);
    return expect(check, attempt, md5, "a long argument is changed on its way");
}

static char *remote_path(CheckState *check, const char *name, gsize size)
{
    return g_strdup_printf("%s/%s-%zu", connection_identity(check->connection)->work, name, size);
}

static Finding copied(CheckState *check, const Attempt *copy, gsize size, const char *more)
{
    return found(check, FINDING_OK, "%zu KiB in %" G_GINT64_FORMAT " ms%s%.80s", size >> 10,
                 copy->elapsed / MILLISECOND, *more ? ";" : "", more);
}

static Finding upload(CheckState *check, gsize size)
{
    g_autofree guint32 *noise = g_malloc(size);
    for (gsize i = 0; i < size / sizeof *noise; i++)
        noise[i] = g_random_int();
    g_autofree char *md5 = g_compute_checksum_for_data(G_CHECKSUM_MD5, (guchar *)noise, size);
    g_autofree char *local = g_build_filename(check->folder, "up", NULL);
    g_autofree char *path = remote_path(check, "up", size);
    g_autofree char *remote =
        g_strconcat(connection_config(check->connection)->sandbox, ":", path, NULL);
    g_autoptr(GError) error = NULL;
    if (!g_file_set_contents(local, (const char *)noise, (gssize)size, &error))
        return failed(check, error->message);
    /* The mode that a mount's uploads have. */
    g_chmod(local, 0644);
    g_autoptr(Attempt) copy = probe_cli(check->probe, (const char *[]){"cp", local, remote, NULL});
    g_unlink(local);
    if (copy->failure)
        return failed(check, copy->failure);
    g_autoptr(Attempt) seen =
        probe_use(check->probe, (const char *[]){"inspect_upload", path, NULL});
    if (seen->failure)
        return failed(check, seen->failure);
    return g_str_has_prefix(seen->answer, md5)
               ? copied(check, copy, size, seen->answer + strlen(md5))
               : failed(check, "the copy differs");
}

/* NULL unless `path` is a regular file of this size: what the CLI made of it is not trusted. */
static char *digest_download(const char *path, gsize size)
{
    GStatBuf status;
    g_autofree char *bytes = NULL;
    gsize length = 0;
    if (g_lstat(path, &status) != 0 || !S_ISREG(status.st_mode) || (gsize)status.st_size != size ||
        !g_file_get_contents(path, &bytes, &length, NULL))
        return NULL;
    return g_compute_checksum_for_data(G_CHECKSUM_MD5, (guchar *)bytes, length);
}

static Finding download(CheckState *check, gsize size)
{
    g_autofree char *local = g_build_filename(check->folder, "down", NULL);
    g_autofree char *path = remote_path(check, "down", size);
    g_autofree char *remote =
        g_strconcat(connection_config(check->connection)->sandbox, ":", path, NULL);
    g_autofree char *bytes = g_strdup_printf("%zu", size);
    g_autoptr(Attempt) made =
        probe_use(check->probe, (const char *[]){"make_download", path, bytes, NULL});
    if (made->failure)
        return failed(check, made->failure);
    /* The CLI may hold a temporary copy beside the file. */
    g_autoptr(Attempt) copy = probe_download(check->probe, remote, local, 2 * size);
    g_autofree char *md5 = digest_download(local, size);
    g_unlink(local);
    if (copy->failure)
        return failed(check, copy->failure);
    return g_strcmp0(md5, made->answer) == 0 ? copied(check, copy, size, "")
                                             : failed(check, "the copy differs");
}

static Finding try_both_sizes(CheckState *check, Finding (*copy)(CheckState *check, gsize size))
{
    if (copy(check, SMALL_COPY) != FINDING_OK)
        return FINDING_FAILED;
    if (copy(check, LARGE_COPY) == FINDING_OK)
        return FINDING_OK;
    g_autofree char *why = g_strdup(check->detail->str);
    return found(check, FINDING_NOTE, "%d KiB work, but not %d: %s", SMALL_COPY >> 10,
                 LARGE_COPY >> 10, why);
}

static Finding try_upload(CheckState *check)
{
    return try_both_sizes(check, upload);
}

static Finding try_download(CheckState *check)
{
    return try_both_sizes(check, download);
}

static Finding try_detached(CheckState *check)
{
    const char *work = connection_identity(check->connection)->work;
    /* The process outlasts both calls, so a CLI that waits for it times out. */
    g_autofree char *life = patience(check, 3);
    g_autofree char *wait = patience(check, 0.3);
    g_autoptr(Attempt) left =
        probe_use(check->probe, (const char *[]){"leave_process", work, life, NULL});
    if (left->failure)
        return failed(check, left->failure);
    g_autoptr(Attempt) ping =
        probe_use(check->probe, (const char *[]){"ping_process", work, wait, NULL});
    found(check, FINDING_OK, "a process outlives its call");
    return expect(check, ping, "alive", "a process ends with its call");
}

static Finding try_concurrency(CheckState *check)
{
    g_autofree char *wait = patience(check, 0.3);
    const char *words[] = {"meet", connection_identity(check->connection)->work, wait,
                           G_STRINGIFY(CALLS_AT_ONCE), NULL};
    g_autoptr(GPtrArray) attempts = probe_use_together(check->probe, words, CALLS_AT_ONCE);
    Finding finding = found(check, FINDING_OK, "%d calls run at once", CALLS_AT_ONCE);
    for (guint i = 0; i < attempts->len; i++) {
        const Attempt *attempt = attempts->pdata[i];
        if (attempt->failure)
            return failed(check, attempt->failure);
        if (!g_str_equal(attempt->answer, "met"))
            finding = failed(check, "calls wait for each other");
    }
    return finding;
}

static void on_timed(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    *(int *)data = reply ? 1 : -1;
}

static Finding try_stream(CheckState *check)
{
    Carrier *carrier = connection_carrier(check->connection);
    gint64 least = G_MAXINT64;
    connection_doubt(check->connection);
    for (int calls = 0; calls < TIMED_CALLS; calls++) {
        int answered = 0;
        gint64 began_at = clock_now();
        carrier_call(carrier, call_new("wake", CALL_WAITED_ON), on_timed, &answered);
        while (!answered)
            g_main_context_iteration(NULL, TRUE);
        least = MIN(least, clock_now() - began_at);
        while (connection_is_connecting(check->connection))
            g_main_context_iteration(NULL, TRUE);
        ConnectionHealth health = carrier_health(carrier);
        if (health.no_stream || answered < 0)
            return found(check,
                         connection_config(check->connection)->way == WAY_STREAM ? FINDING_FAILED
                                                                                 : FINDING_NOTE,
                         "%s", health.no_stream ? health.no_stream : health.last_error);
    }
    return found(check, FINDING_OK, "%" G_GINT64_FORMAT " ms a round trip", least / MILLISECOND);
}

static Finding clean_up(CheckState *check)
{
    g_autofree char *work = g_strdup(connection_identity(check->connection)->work);
    g_autoptr(GError) error = NULL;
    if (mount_trials_end(check, &error) && !connection_config(check->connection)->create &&
        !connection_config(check->connection)->via)
        g_free(probe_find(check->probe, &error));
    if (error)
        return found(check, FINDING_FAILED, "cannot remove %s: %s", work, error->message);
    return handshake_end(check->connection)
               ? found(check, FINDING_OK, "the folder is removed")
               : found(check, FINDING_FAILED, "cannot remove %s", work);
}

#define REHEARSAL (TRIAL_NEEDS_THE_REST | TRIAL_TAKES_ANY_CARRIER)
#define OTHER_TOOLS "no option; try an image with GNU coreutils"

const Trial TRIALS[] = {
    {"version", try_version, 0, "none needed"},
    {"list", try_list, TRIAL_IS_VITAL | TRIAL_USES_LIST,
     "check the name and the login; -o create needs no list, but makes a missing sandbox"},
    {"command", try_command, TRIAL_IS_VITAL, "check the login; -o timeout=120 if waking is slow"},
    {"raw output", try_raw_output, 0, "no option; a mount needs only base64 to pass unchanged"},
    {"tools", try_tools, TRIAL_IS_VITAL | TRIAL_TAKES_ANY_CARRIER,
     "no option; fix that in the sandbox"},
    {"latency", try_latency, 0, "-o ttl=10,timeout=120"},
    {"output cap", try_output_cap, 0, "no option; mount a smaller DIR, and avoid -o inline"},
    {"argument cap", try_argument_cap, 0, "no option; avoid -o inline"},
    {"cp up", try_upload, TRIAL_USES_CP, "-o inline"},
    {"cp down", try_download, TRIAL_USES_CP, "-o inline"},
    {"detached", try_detached, 0, "no option; islofs-exec needs this, and a mount does not"},
    {"concurrency", try_concurrency, 0, "-o timeout=120, which leaves time for retries"},
    {"ssh", try_stream, TRIAL_USES_STREAM | TRIAL_TAKES_ANY_CARRIER,
     "none needed; without it, each step takes a call of the CLI"},
    {"mount", rehearse_mount, REHEARSAL,
     "check that FUSE works here, and that TMPDIR allows a mount"},
    {"save", rehearse_save, REHEARSAL, OTHER_TOOLS},
    {"executor", rehearse_executor, REHEARSAL, "none needed; many changes at once take longer"},
    {"exec", rehearse_exec, REHEARSAL, OTHER_TOOLS},
    {"read", rehearse_read, REHEARSAL, OTHER_TOOLS},
    {"cleanup", clean_up, TRIAL_CLEANS_UP, "remove the folder yourself, if the sandbox exists"},
    {NULL},
};
