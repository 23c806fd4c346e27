/* islofs: mounts a sandbox, or acts on a mount. */
#include "fs/cli/check/check.h"
#include "fs/cli/commands.h"
#include "fs/cli/report.h"
#include "fs/cli/run/run.h"
#include "fs/control/remote_shell.h"
#include "fs/daemon/daemon.h"
#include "fs/daemon/log.h"
#include "fs/events/event_replayer.h"
#include "fs/mount/notifier.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

/* Also for a status that could not be had, since 1 means that it needs attention. */
#define EXIT_USAGE 2

/* Without a `request`, it unmounts. One failure does not keep the other mounts waiting. */
static int act_on_each(char **mountpoints, const char *request)
{
    int status = EXIT_SUCCESS;
    for (char **point = mountpoints; *point; point++) {
        g_autoptr(GError) error = NULL;
        if (request ? command_ask(*point, request, &error) : command_unmount(*point, &error))
            continue;
        if (mountpoints[1] && !strstr(error->message, *point))
            g_prefix_error(&error, "%s: ", *point);
        log_error(error);
        status = EXIT_FAILURE;
    }
    return status;
}

static int act(const Options *options, GError **error)
{
    bool needs_attention = false;
    ConnectionConfig connection = options_connection(options);
    switch (options->action) {
    case ACTION_MOUNT:
        return daemon_run(options);
    case ACTION_SYNC:
        return act_on_each(options->paths, "sync");
    case ACTION_OFFLINE:
        return act_on_each(options->paths, "offline");
    case ACTION_ONLINE:
        return act_on_each(options->paths, "online");
    case ACTION_UNMOUNT:
        return act_on_each(options->paths, NULL);
    case ACTION_LIST:
        return report_list();
    case ACTION_SALVAGE:
        return !command_salvage(options, error);
    case ACTION_FETCH:
        return !command_fetch(options, error);
    case ACTION_STATUS:
        return report_status(options, &needs_attention, error) ? needs_attention : EXIT_USAGE;
    case ACTION_CHECK:
        return check_run(&connection, options->no_helper);
    case ACTION_RUN:
        return run_in_view(options, error);
    case ACTION_VERSION:
        break;
    }
    puts("islofs " ISLOFS_VERSION);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc == 2 && g_str_equal(argv[1], REPLAYER_ARGUMENT))
        return event_replayer_run();
    if (argc == 2 && g_str_equal(argv[1], NOTIFIER_ARGUMENT))
        return notifier_run();
    remote_shell_withdraw(argv);
    setlocale(LC_CTYPE, "");
    log_to_stderr(false);
    g_auto(Options) options = {0};
    g_autoptr(GError) error = NULL;
    int status = EXIT_USAGE;
    if (options_parse(&options, argv, &error)) {
        log_to_stderr(options.debug);
        status = act(&options, &error);
    }
    if (error)
        log_error(error);
    return status;
}
