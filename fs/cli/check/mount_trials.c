#include "fs/cli/check/mount_trials.h"

#include "fs/base/clock.h"
#include "fs/carrier/process.h"
#include "fs/control/client.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glib/gstdio.h>
#include <string.h>

/* A program here makes several calls. */
#define TIMEOUTS_PER_PROGRAM 4
/* With every digit of a fraction, which not every touch takes. */
#define MTIME ((struct timespec){1234567890, 123456789})
/* It prints the file that was saved and its mtime, and makes one to be read. */
#define SCRIPT "cat saved; find saved -printf %Ts; echo from the sandbox >made"
#define PRINTED "second\nappended\n1234567890"

typedef struct {
    bool has_ended;
    char *out, *failure;
} Ran;

static void on_ran(const ProcessResult *result, gpointer data)
{
    *(Ran *)data = (Ran){true, g_strdup(result->out->str),
                         result->status || result->stopped ? process_explain(result) : NULL};
}

/* `name` is installed beside this program. Returns what it printed, or NULL. */
static char *run(const CheckState *check, const char *name, const char *const *arguments,
                 GError **error)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", error);
    if (!self)
        return NULL;
    g_autofree char *folder = g_path_get_dirname(self);
    g_autofree char *program = g_build_filename(folder, name, NULL);
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add(words, program);
    g_strv_builder_addv(words, (const char **)arguments);
    g_auto(GStrv) argv = g_strv_builder_end(words);
    Ran ran = {0};
    process_start((const char *const *)argv,
                  TIMEOUTS_PER_PROGRAM * connection_config(check->connection)->timeout, on_ran,
                  &ran);
    while (!ran.has_ended)
        g_main_context_iteration(NULL, TRUE);
    if (ran.failure) {
        g_set_error_literal(error, G_IO_ERROR, G_IO_ERROR_FAILED, ran.failure);
        g_clear_pointer(&ran.out, g_free);
    }
    g_free(ran.failure);
    return ran.out;
}

static bool run_islofs(const CheckState *check, const char *const *arguments, GError **error)
{
    g_autofree char *out = run(check, "islofs", arguments, error);
    return out != NULL;
}

static Finding conclude(CheckState *check, const GError *error, const char *success)
{
    g_string_assign(check->detail, error ? error->message : success);
    return error ? FINDING_FAILED : FINDING_OK;
}

static char *describe_options(const ConnectionConfig *config, bool no_helper)
{
    GString *options = g_string_new(config->via ? config->via : config->cli);
    g_string_replace(options, ",", "\\,", 0);
    g_string_prepend(options, config->via ? "via=" : "cli=");
    char timeout[G_ASCII_DTOSTR_BUF_SIZE];
    g_string_append_printf(
        options, ",timeout=%s%s%s%s%s",
        g_ascii_formatd(timeout, sizeof timeout, "%f", (double)config->timeout / SECOND),
        config->create ? ",create" : "", config->inline_bytes ? ",inline" : "",
        no_helper ? ",nohelper" : "",
        config->way == WAY_CLI      ? ",carrier=cli"
        : config->way == WAY_STREAM ? ",carrier=ssh"
                                    : "");
    return g_string_free(options, FALSE);
}

Finding rehearse_mount(CheckState *check)
{
    const ConnectionConfig *config = connection_config(check->connection);
    g_autofree char *options = describe_options(config, check->no_helper);
    g_autofree char *source =
        g_strconcat(config->sandbox, ":", connection_identity(check->connection)->work, NULL);
    g_autofree char *point = g_build_filename(check->folder, "mount", NULL);
    g_autoptr(GError) error = NULL;
    g_mkdir(point, 0700);
    if (run_islofs(check, (const char *[]){"-o", options, source, point, NULL}, &error))
        check->mountpoint = g_steal_pointer(&point);
    else
        g_rmdir(point);
    return conclude(check, error, "that folder is mounted");
}

static bool save(const char *path, int flags, const char *text, GError **error)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC | flags, 0600);
    bool is_saved = fd >= 0 && write(fd, text, strlen(text)) == (gssize)strlen(text) &&
                    futimens(fd, (struct timespec[]){MTIME, MTIME}) == 0 && fsync(fd) == 0;
    if (!is_saved)
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED, "cannot save: %s", g_strerror(errno));
    if (fd >= 0)
        close(fd);
    return is_saved;
}

Finding rehearse_save(CheckState *check)
{
    g_autofree char *path = g_build_filename(check->mountpoint, "saved", NULL);
    g_autoptr(GError) error = NULL;
    if (save(path, O_CREAT | O_EXCL, "first\n", &error) && save(path, O_TRUNC, "second\n", &error))
        save(path, O_APPEND, "appended\n", &error);
    return conclude(check, error, "a file is made, replaced, appended to and flushed");
}

Finding rehearse_executor(CheckState *check)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *out = run(
        check, "islofs", (const char *[]){"--status", "--json", check->mountpoint, NULL}, &error);
    g_autoptr(cJSON) status = cJSON_Parse(out);
    const char *why = cJSON_GetStringValue(cJSON_GetObjectItem(status, "executor_note"));
    if (!why)
        return conclude(check, error, "the helper applies changes");
    g_string_printf(check->detail, "shell commands apply changes: %s", why);
    return FINDING_NOTE;
}

static void expect(const char *found, const char *wanted, GError **error)
{
    if (found && !g_str_equal(found, wanted))
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED, "expected %s, and got %.80s", wanted,
                    found);
}

Finding rehearse_exec(CheckState *check)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *out =
        run(check, "islofs-exec", (const char *[]){"-m", check->mountpoint, "-c", SCRIPT, NULL},
            &error);
    expect(out, PRINTED, &error);
    return conclude(check, error, "islofs-exec prints that file");
}

Finding rehearse_read(CheckState *check)
{
    g_autofree char *path = g_build_filename(check->mountpoint, "made", NULL);
    g_autofree char *text = NULL;
    g_autoptr(GError) error = NULL;
    g_file_get_contents(path, &text, NULL, &error);
    expect(text, "from the sandbox\n", &error);
    return conclude(check, error, "the mount shows a file that the command made");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

bool mount_trials_end(CheckState *check, GError **error)
{
    g_autofree char *point = g_steal_pointer(&check->mountpoint);
    if (!point)
        return true;
    const char *unmount[] = {"--unmount", point, NULL};
    if (!run_islofs(check, unmount, NULL)) {
        g_autofree char *dropped = g_build_filename(check->folder, "dropped", NULL);
        run_islofs(check, (const char *[]){"--salvage", dropped, point, NULL}, NULL);
        nftw(dropped, remove_entry, 1, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
        if (!run_islofs(check, unmount, error)) {
            g_prefix_error(error, "%s is still mounted: ", point);
            return false;
        }
    }
    g_rmdir(point);
    return true;
}
