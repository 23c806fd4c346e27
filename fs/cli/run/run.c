#include "fs/cli/run/run.h"

#include "fs/base/quote.h"
#include "fs/cli/run/run_command.h"
#include "fs/control/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

/* A mount that has agreed to stay for this run. */
typedef struct {
    Client *client;
    char *point;
    cJSON *answer; /* to run-begin */
} Host;

static void host_clear(Host *host)
{
    g_clear_pointer(&host->client, client_free);
    g_clear_pointer(&host->point, g_free);
    g_clear_pointer(&host->answer, cJSON_Delete);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Host, host_clear)

static const char *text_in(const cJSON *answer, const char *name)
{
    return cJSON_GetStringValue(cJSON_GetObjectItem(answer, name));
}

static char *join_options(const Options *options)
{
    GString *lines = g_string_new(NULL);
    for (guint i = 0; i < options->given->len; i++)
        g_string_append_printf(lines, "%s\n", (const char *)options->given->pdata[i]);
    return g_string_free(lines, FALSE);
}

/* Any mount of the user's will do that holds the directory, and has the options that were given. */
static bool join_mount(const Options *options, Host *host)
{
    g_autofree char *lines = join_options(options);
    g_autofree char *prefix = g_strconcat(options->sandbox, ":", NULL);
    g_autoptr(GPtrArray) mounts = mounts_list();
    for (guint i = 0; i < mounts->len; i++) {
        const MountInfo *mount = mounts->pdata[i];
        if (!g_str_has_prefix(mount->source, prefix) ||
            !mounts_path_below(options->directory, mount->source + strlen(prefix)))
            continue;
        *host = (Host){client_connect(mount, NULL), g_strdup(mount->point)};
        const char *fields[] = {"options", lines, NULL};
        if (host->client)
            host->answer = client_ask(host->client, "run-begin", fields, NULL, NULL, NULL);
        if (text_in(host->answer, "root"))
            return true;
        /* The daemon is ending, and its mount point is free once it has. */
        if (host->client && !host->answer)
            client_await_close(host->client);
        host_clear(host);
    }
    return false;
}

/* The same for the same request, so that a mount after a crash takes the dead one's place. */
static char *choose_point(const Options *options)
{
    g_autofree char *lines = join_options(options);
    g_autofree char *request = g_strconcat(options->directory, "\n", lines, NULL);
    g_autofree char *sum = g_compute_checksum_for_string(G_CHECKSUM_SHA256, request, -1);
    g_autofree char *folder = mounts_run_folder();
    return g_strdup_printf("%s/%s-%.8s", folder, options->sandbox, sum);
}

/* It says on stderr why it fails. */
static bool mount_at(const Options *options, const char *point, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_strv_builder_add(builder, self);
    for (guint i = 0; i < options->given->len; i++) {
        g_autoptr(GString) option = g_string_new(options->given->pdata[i]);
        g_string_replace(option, ",", "\\,", 0);
        g_strv_builder_add_many(builder, "-o", option->str, NULL);
    }
    g_autofree char *source = g_strconcat(options->sandbox, ":", options->directory, NULL);
    g_strv_builder_add_many(builder, "--", source, point, NULL);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    int status = 0;
    mkdir(point, 0700);
    if (g_spawn_sync(NULL, argv, NULL, 0, NULL, NULL, NULL, NULL, &status, error) && !status)
        return true;
    rmdir(point);
    return false;
}

static bool find_host(const Options *options, Host *host, GError **error)
{
    if (join_mount(options, host))
        return true;
    g_autofree char *folder = mounts_run_folder();
    g_mkdir_with_parents(folder, 0700);
    g_autofree char *point = choose_point(options);
    g_autofree char *lock_path = g_strconcat(point, ".lock", NULL);
    /* Runs that start together make one mount. */
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0 || flock(lock, LOCK_EX) != 0) {
        g_set_error(error, G_IO_ERROR, g_io_error_from_errno(errno), "cannot write in %s: %s",
                    folder, g_strerror(errno));
        return false;
    }
    bool is_mounted = join_mount(options, host) || mount_at(options, point, error);
    if (is_mounted && !host->client && !join_mount(options, host))
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_CLOSED, "the mount at %s has ended", point);
    close(lock);
    return host->client != NULL;
}

static bool leave_host(const Host *host, GError **error)
{
    g_autoptr(cJSON) answer = progress_ask(host->client, "run-end", NULL, "sending", 0, error);
    if (!answer) {
        g_autofree char *word = quote_for_user(host->point);
        g_prefix_error(error, "not everything was sent, as `islofs --status %s` shows: ", word);
        return false;
    }
    if (text_in(answer, "kept_by"))
        g_message("the mount stays until %s, and any other program of this run, has ended",
                  text_in(answer, "kept_by"));
    if (cJSON_IsTrue(cJSON_GetObjectItem(answer, "ends")))
        client_await_close(host->client);
    return true;
}

int run_in_view(const Options *options, GError **error)
{
    g_auto(Host) host = {0};
    if (!find_host(options, &host, error))
        return RUN_FAILURE;
    RunView view = {host.point, text_in(host.answer, "directory"), text_in(host.answer, "root"),
                    options->directory, options->remote_shell};
    int status = run_command(&view, host.client, options->command);
    if (!leave_host(&host, error))
        return RUN_FAILURE;
    return run_command_pass_on(status);
}
