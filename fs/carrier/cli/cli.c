#include "fs/carrier/cli/cli.h"

#include "fs/remote/scripts.h"

#include <errno.h>
#include <glib/gstdio.h>

typedef struct {
    const ConnectionConfig *config;
    CarrierRequest *request;
    char *directory, *file; /* the local end of a copy */
    int error;
    ResponseDone done;
    gpointer data;
} Run;

static void finish(Run *run, const Response *response)
{
    g_autoptr(GDir) directory = run->directory ? g_dir_open(run->directory, 0, NULL) : NULL;
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *file = g_build_filename(run->directory, name, NULL);
        g_unlink(file);
    }
    if (directory)
        g_rmdir(run->directory);
    run->done(response, run->data);
    g_free(run->directory);
    g_free(run->file);
    g_free(run);
}

/* A CLI that copied a symlink or a FIFO as such must not have us open it. */
static GBytes *read_copy(const Run *run)
{
    GStatBuf status;
    char *bytes = NULL;
    gsize size = 0;
    if (g_lstat(run->file, &status) == 0 && S_ISREG(status.st_mode) &&
        (guint64)status.st_size <= run->request->size)
        g_file_get_contents(run->file, &bytes, &size, NULL);
    return g_bytes_new_take(bytes, size);
}

static void on_ended(const ProcessResult *result, gpointer data)
{
    Run *run = data;
    g_autofree char *cause = process_explain(result);
    g_autoptr(GBytes) output = run->request->kind == REQUEST_GET
                                   ? read_copy(run)
                                   : g_bytes_new_static(result->out->str, result->out->len);
    ResponseEnd end = result->stopped  ? RESPONSE_TIMED_OUT
                      : result->status ? RESPONSE_FAILED
                                       : RESPONSE_ARRIVED;
    finish(run, &(Response){end, output, cause, result->elapsed});
}

static gboolean on_refused(gpointer data)
{
    Run *run = data;
    g_autofree char *cause =
        g_strdup_printf("cannot write in %s: %s", run->config->scratch, g_strerror(run->error));
    finish(run, &(Response){RESPONSE_REFUSED, .cause = cause});
    return G_SOURCE_REMOVE;
}

/* Returns an errno. */
static int prepare_copy(Run *run)
{
    g_autofree char *token = command_token();
    run->directory = g_build_filename(run->config->scratch, token, NULL);
    run->file = g_build_filename(run->directory, "blob", NULL);
    if (g_mkdir_with_parents(run->directory, 0700) != 0)
        return errno;
    if (run->request->kind == REQUEST_GET)
        return 0;
    gsize size = 0;
    const char *bytes = g_bytes_get_data(run->request->bytes, &size);
    g_autoptr(GError) error = NULL;
    if (!g_file_set_contents_full(run->file, bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0644,
                                  &error))
        return error->code == G_FILE_ERROR_NOSPC ? ENOSPC : EIO;
    /* Readable to all, in case the upload keeps the mode: it will belong to root. */
    return g_chmod(run->file, 0644) == 0 ? 0 : errno;
}

static bool on_grown(guint64 bytes, gpointer data)
{
    return carrier_request_note_moved(((Run *)data)->request, bytes);
}

static Process *start_copy(Run *run)
{
    const CarrierRequest *request = run->request;
    run->error = prepare_copy(run);
    if (run->error) {
        g_idle_add_full(G_PRIORITY_DEFAULT, on_refused, run, NULL);
        return NULL;
    }
    g_autofree char *remote =
        g_strdup_printf("%s:%s/%s", run->config->sandbox, request->work, request->name);
    bool gets = request->kind == REQUEST_GET;
    const char *argv[] = {run->config->cli, "cp", gets ? remote : run->file,
                          gets ? run->file : remote, NULL};
    Process *process = process_start(argv, request->time_limit, on_ended, run);
    /* The CLI may hold a temporary copy beside the file. */
    if (gets) {
        process_limit_directory(process, run->directory, 2 * request->size);
        process_follow_directory(process, on_grown);
    }
    return process;
}

Process *cli_start(const ConnectionConfig *config, CarrierRequest *request, ResponseDone done,
                   gpointer data)
{
    Run *run = g_new(Run, 1);
    *run = (Run){config, request, .done = done, .data = data};
    if (request->kind == REQUEST_LIST && g_str_equal(request->name, config->sandbox))
        return process_start(
            (const char *[]){config->cli, "status", config->sandbox, "--output", "json", NULL},
            request->time_limit, on_ended, run);
    if (request->kind == REQUEST_LIST)
        return process_start((const char *[]){config->cli, "--output", "json", "ls", "--all", NULL},
                             request->time_limit, on_ended, run);
    if (request->kind != REQUEST_RUN)
        return start_copy(run);
    g_autofree char *text = g_strconcat(remote_hide_call, request->prelude, request->line, NULL);
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, config->cli, "--output", "json", "use", config->sandbox,
                            "--no-config", "--", NULL);
    if (g_str_equal(command_operation(request->command), "hello"))
        g_strv_builder_add_many(words, "sh", "-c", remote_find_bash, request->name, text, NULL);
    else
        g_strv_builder_add_many(words, "bash", "-c", text, NULL);
    g_auto(GStrv) argv = g_strv_builder_end(words);
    return process_start((const char *const *)argv, request->time_limit, on_ended, run);
}
