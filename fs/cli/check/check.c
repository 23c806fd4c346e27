#include "fs/cli/check/check.h"

#include "fs/base/text.h"
#include "fs/cli/check/trials.h"

#include <glib-unix.h>
#include <glib/gstdio.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

static gboolean on_signal(gpointer data)
{
    *(bool *)data = true;
    return G_SOURCE_CONTINUE;
}

static void print_row(const char *name, const char *result, const char *detail)
{
    g_autofree char *printable = text_printable(detail);
    printf("%-13s %-8s %s\n", name, result, printable);
    fflush(stdout);
}

static void print_heading(const ConnectionConfig *config)
{
    struct utsname system;
    uname(&system);
    printf("islofs " ISLOFS_VERSION " on %s %s %s, sandbox %s\n\n", system.sysname, system.release,
           system.machine, config->sandbox);
    print_row("ASSUMPTION", "RESULT", "DETAIL");
}

/* NULL if the trial is to run. */
static const char *reason_to_skip(const Trial *trial, Connection *connection, bool stopped,
                                  guint failures)
{
    if (trial->flags & TRIAL_CLEANS_UP)
        return connection_identity(connection)->work ? NULL : "nothing was made";
    if (!(trial->flags & TRIAL_TAKES_ANY_CARRIER) && connection_config(connection)->via)
        return "not used with -o via";
    if ((trial->flags & TRIAL_USES_STREAM) && connection_config(connection)->way == WAY_CLI)
        return "not used with -o carrier=cli";
    if ((trial->flags & TRIAL_USES_LIST) && connection_config(connection)->create)
        return "not used with -o create";
    if ((trial->flags & TRIAL_USES_CP) && connection_config(connection)->inline_bytes)
        return "not used with -o inline";
    if ((trial->flags & TRIAL_NEEDS_THE_REST) && failures)
        return "an earlier row failed";
    return stopped ? "the check stopped early" : NULL;
}

/* Returns how many failed. */
static guint run_trials(CheckState *check, bool *stopped)
{
    static const char *const RESULTS[] = {"ok", "note", "FAILED", "skipped"};
    guint failures = 0;
    for (const Trial *trial = TRIALS; trial->name; trial++) {
        const char *skipped = reason_to_skip(trial, check->connection, *stopped, failures);
        Finding finding = skipped ? FINDING_SKIPPED : trial->run(check);
        print_row(trial->name, RESULTS[finding], skipped ? skipped : check->detail->str);
        if (finding == FINDING_NOTE || finding == FINDING_FAILED)
            printf("%-22s workaround: %s\n", "", trial->remedy);
        failures += finding == FINDING_FAILED;
        *stopped |= finding == FINDING_FAILED && (trial->flags & TRIAL_IS_VITAL);
    }
    return failures;
}

int check_run(const ConnectionConfig *config, bool no_helper)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *folder = g_dir_make_tmp("islofs-check-XXXXXX", &error);
    if (!folder) {
        g_message("%s; check TMPDIR", error->message);
        return EXIT_FAILURE;
    }
    /* A signal or a closed pipe must not leave the folders behind. */
    bool stopped = false;
    guint handlers[] = {g_unix_signal_add(SIGINT, on_signal, &stopped),
                        g_unix_signal_add(SIGTERM, on_signal, &stopped),
                        g_unix_signal_add(SIGHUP, on_signal, &stopped)};
    signal(SIGPIPE, SIG_IGN);

    g_autoptr(Probe) probe = probe_new(config);
    g_autoptr(Connection) connection = connection_new(config);
    g_autoptr(GString) detail = g_string_new(NULL);
    print_heading(config);
    guint failures = run_trials(
        &(CheckState){probe, connection, folder, detail, .no_helper = no_helper}, &stopped);
    if (failures)
        printf("\n%u failed. If the advice does not help, put this table in a bug report.\n",
               failures);
    else
        puts(stopped ? "\nInterrupted." : "\nislofs can work with this CLI and sandbox.");

    g_rmdir(folder);
    for (gsize i = 0; i < G_N_ELEMENTS(handlers); i++)
        g_source_remove(handlers[i]);
    return failures || stopped ? EXIT_FAILURE : EXIT_SUCCESS;
}
