/* islofs-exec: runs a command in the sandbox behind a mount, between a barrier and a refresh. */
#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/carrier/command.h"
#include "fs/carrier/connection.h"
#include "fs/carrier/stream/relay.h"
#include "fs/control/client.h"
#include "fs/control/environment.h"
#include "fs/control/progress.h"
#include "fs/control/remote_shell.h"
#include "fs/exec/identity.h"
#include "fs/exec/io/deferred_output.h"
#include "fs/exec/io/streams.h"
#include "fs/exec/io/terminal.h"
#include "fs/exec/job.h"
#include "fs/exec/options.h"
#include "fs/exec/path_map.h"
#include "fs/exec/variables.h"

#include <glib/gstdio.h>
#include <poll.h>
#include <signal.h>

/* As env(1) and timeout(1) report a failure of their own. */
#define OWN_FAILURE 125
/* Of the command line, as `islofs --status` shows it. */
#define SHOWN_CHARACTERS 200

static char *text_in(const cJSON *answer, const char *name)
{
    return cJSON_GetStringValue(cJSON_GetObjectItem(answer, name));
}

static bool flag_in(const cJSON *answer, const char *name)
{
    return cJSON_IsTrue(cJSON_GetObjectItem(answer, name));
}

/* The connection borrows from `begun`, the daemon's answer to exec-begin. */
static Connection *join_sandbox(const cJSON *begun, const char *scratch)
{
    Connection *connection = connection_new(&(ConnectionConfig){
        .cli = text_in(begun, "cli"),
        .sandbox = text_in(begun, "sandbox"),
        .directory = text_in(begun, "directory"),
        .scratch = scratch,
        .timeout = (gint64)(cJSON_GetNumberValue(cJSON_GetObjectItem(begun, "timeout")) * SECOND),
        .create = flag_in(begun, "create"),
        .inline_bytes = flag_in(begun, "inline"),
        .way = flag_in(begun, "only_stream") ? WAY_STREAM : WAY_CLI,
        .via = text_in(begun, "via"),
    });
    ConnectionIdentity identity = {text_in(begun, "id"), text_in(begun, "fingerprint"),
                                   text_in(begun, "work"), text_in(begun, "root")};
    connection_adopt(connection, &identity, flag_in(begun, "verified"));
    return connection;
}

static Relay *borrow_stream(const MountInfo *mount, Connection *own)
{
    g_autoptr(Client) client = client_connect(mount, NULL);
    g_autoptr(cJSON) agreed = client ? client_ask(client, "relay", NULL, NULL, NULL, NULL) : NULL;
    return agreed ? relay_new(client_socket(client), connection_carrier(own)) : NULL;
}

static GStrv build_request(const ExecOptions *options, const PathMap *map, const char *root,
                           const GPtrArray *variables)
{
    GPtrArray *words = g_ptr_array_new();
    g_ptr_array_add(words, path_map_directory(map, root, options->directory));
    if (options->has_terminal && g_getenv("TERM"))
        g_ptr_array_add(words, g_strconcat("TERM=", g_getenv("TERM"), NULL));
    for (guint i = 0; i < variables->len; i++)
        g_ptr_array_add(words, g_strdup(variables->pdata[i]));
    g_ptr_array_add(words, g_strdup("--"));
    if (options->script || !*options->command) {
        g_ptr_array_add(words, g_strdup("/bin/bash"));
        g_ptr_array_add(words, g_strdup("-c"));
        g_ptr_array_add(words, g_strdup("--"));
        g_ptr_array_add(words, g_strdup(options->script ? options->script : "exec \"$SHELL\" -i"));
    }
    for (char **word = options->command; *word; word++)
        g_ptr_array_add(words, path_map_translate(map, root, *word));
    g_ptr_array_add(words, NULL);
    return (GStrv)g_ptr_array_free(words, FALSE);
}

static GStrv scan_arguments(const cJSON *begun)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    for (const cJSON *word = cJSON_GetArrayItem(cJSON_GetObjectItem(begun, "scan"), 0); word;
         word = word->next)
        g_strv_builder_add(words, cJSON_GetStringValue(word));
    return g_strv_builder_end(words);
}

static Reply *run_in_sandbox(const ExecOptions *options, const PathMap *map, const cJSON *begun,
                             const char *spool, bool merges_streams, int *status, GError **error)
{
    g_autofree char *scratch = g_dir_make_tmp("islofs-exec-XXXXXX", error);
    if (!scratch)
        return NULL;
    const char *root = text_in(begun, "root");
    g_autoptr(GPtrArray) variables =
        variables_choose(map, root, options->environment, options->variables);
    g_auto(GStrv) request = build_request(options, map, root, variables);
    g_auto(GStrv) scan = scan_arguments(begun);
    g_autofree char *size = options->has_terminal ? terminal_size() : NULL;
    g_autofree char *identity = identity_find();
    Task task = {
        .sandbox = text_in(begun, "sandbox"),
        .spool = spool,
        .request = (const char *const *)request,
        .scan = (const char *const *)scan,
        .identity = identity,
        .time_limit = options->time_limit,
        .has_variables = variables->len > 0,
        .terminal = size,
        .has_input = size || (!options->no_input && streams_have_input()),
        .merges_streams = merges_streams,
        .expects_stream = flag_in(begun, "streams"),
    };
    g_autoptr(Connection) connection = join_sandbox(begun, scratch);
    g_autoptr(Relay) relay =
        flag_in(begun, "relays") ? borrow_stream(path_map_mount(map), connection) : NULL;
    Reply *last = job_run(relay ? relay_carrier(relay) : connection_carrier(connection),
                          path_map_mount(map), &task, status, error);
    g_rmdir(scratch);
    return last;
}

/* The command has run, so its status stands even if the mount has ended meanwhile. */
static void refresh_mount(Client *client, GBytes *scan)
{
    g_autofree char *encoded =
        scan ? g_base64_encode(g_bytes_get_data(scan, NULL), g_bytes_get_size(scan)) : NULL;
    const char *fields[] = {"scan", encoded, NULL};
    cJSON_Delete(client_ask(client, "exec-end", encoded ? fields : NULL, NULL, NULL, NULL));
}

static char *describe_command(const ExecOptions *options)
{
    g_autofree char *words = g_strjoinv(" ", options->command);
    g_autofree char *text = text_printable(options->script ? options->script
                                           : *words        ? words
                                                           : "(a shell)");
    return g_utf8_substring(text, 0, MIN(g_utf8_strlen(text, -1), SHOWN_CHARACTERS));
}

static cJSON *begin(Client *client, const ExecOptions *options, const char *spool, GError **error)
{
    g_autofree char *command = describe_command(options);
    g_autofree char *pid = g_strdup_printf("%d", getpid());
    const char *fields[] = {"spool", spool, "command", command, "pid", pid, NULL};
    cJSON *begun = progress_ask(client, options->no_sync ? "exec-begin-now" : "exec-begin", fields,
                                "first sending", JOB_QUIET_TIME, error);
    if (!begun) {
        bool is_held = (*error)->code == G_IO_ERROR_PENDING;
        g_prefix_error(error, "the command was not run%s: ",
                       is_held ? " (--no-sync runs it despite held changes)" : "");
    }
    return begun;
}

static void explain_local_path(const PathMap *map, const char *root, const char *script)
{
    const char *local = path_map_find_local(map, root, script);
    g_autofree char *there = local ? path_map_translate(map, root, local) : NULL;
    if (local)
        terminal_say("the -c string holds %s, which is %s in the sandbox. Paths in it are not "
                     "translated: use relative ones, or single quotes around $PWD",
                     local, there);
}

/* Returns the exit status. */
static int run(const ExecOptions *options, GError **error)
{
    g_autoptr(PathMap) map = path_map_find(options->mountpoint, options->directory, error);
    g_autoptr(Client) client = map ? client_connect(path_map_mount(map), error) : NULL;
    if (!client)
        return OWN_FAILURE;
    environment_avoid(path_map_mount(map)->point);
    g_autofree char *token = command_token();
    g_autofree char *spool = g_strconcat("exec-", token, NULL);
    g_autoptr(cJSON) begun = begin(client, options, spool, error);
    if (!begun)
        return OWN_FAILURE;

    if (options->has_terminal && text_in(begun, "no_ssh"))
        terminal_say("without SSH, each key takes a call of the CLI: %s", text_in(begun, "no_ssh"));

    int status = OWN_FAILURE;
    bool merges_streams = streams_are_merged();
    DeferredOutput deferred = {0};
    g_autoptr(Reply) last =
        deferred_output_begin(&deferred, path_map_mount(map), error)
            ? run_in_sandbox(options, map, begun, spool, merges_streams, &status, error)
            : NULL;
    /* Before the last write: that may wait on a reader for long, and the scan would grow stale. */
    refresh_mount(client, last ? last->scan : NULL);
    ClosedStreams closed = 0;
    if (last && streams_write_now(last, &closed, error))
        status = last->status;
    terminal_restore();
    if (!deferred_output_release(&deferred, *error ? NULL : error))
        return OWN_FAILURE;
    if (status && !*error && options->script)
        explain_local_path(map, text_in(begun, "root"), options->script);
    return status;
}

/* After a signal, a reader that has stalled must not keep us for the sake of a message. */
static bool stderr_has_room(void)
{
    return poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) > 0;
}

int main(int argc, char **argv)
{
    remote_shell_withdraw(argv);
    streams_reserve();
    signal(SIGPIPE, SIG_IGN);
    g_autoptr(GError) error = NULL;
    g_autoptr(ExecOptions) options = exec_options_parse(argc, argv, terminal_is_ours(), &error);
    if (options && options->notice) {
        fputs(options->notice, stdout);
        return 0;
    }
    int status = options ? run(options, &error) : OWN_FAILURE;
    if (error && (status == OWN_FAILURE || stderr_has_room()))
        terminal_say("%s", error->message);
    /* After Ctrl-C a shell goes on with its script, unless the signal has ended its child. */
    if (status == STATUS_SIGNALLED + SIGINT && tcgetpgrp(STDERR_FILENO) == getpgrp()) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
    return status;
}
