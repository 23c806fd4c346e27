#include "fs/carrier/cli/cli.h"

#include "fs/remote/scripts.h"

#include <errno.h>
#include <glib/gstdio.h>

typedef struct {
    const LinkConfig *config;
    Errand *errand;
    char *directory, *file; /* the local end of a copy */
    int error;
    TripDone done;
    gpointer data;
} Run;

static void finish(Run *run, const Trip *trip)
{
    g_autoptr(GDir) directory = run->directory ? g_dir_open(run->directory, 0, NULL) : NULL;
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *file = g_build_filename(run->directory, name, NULL);
        g_unlink(file);
    }
    if (directory)
        g_rmdir(run->directory);
    run->done(trip, run->data);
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
        (guint64)status.st_size <= run->errand->size)
        g_file_get_contents(run->file, &bytes, &size, NULL);
    return g_bytes_new_take(bytes, size);
}

static void on_ended(const ProcessResult *result, gpointer data)
{
    Run *run = data;
    g_autofree char *cause = process_explain(result);
    g_autoptr(GBytes) output = run->errand->kind == ERRAND_GET
                                   ? read_copy(run)
                                   : g_bytes_new_static(result->out->str, result->out->len);
    TripEnd end = result->stopped ? TRIP_TIMED_OUT : result->status ? TRIP_FAILED : TRIP_ARRIVED;
    finish(run, &(Trip){end, output, cause, result->elapsed});
}

static gboolean on_refused(gpointer data)
{
    Run *run = data;
    g_autofree char *cause =
        g_strdup_printf("cannot write in %s: %s", run->config->scratch, g_strerror(run->error));
    finish(run, &(Trip){TRIP_REFUSED, .cause = cause});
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
    if (run->errand->kind == ERRAND_GET)
        return 0;
    gsize size = 0;
    const char *bytes = g_bytes_get_data(run->errand->bytes, &size);
    g_autoptr(GError) error = NULL;
    if (!g_file_set_contents_full(run->file, bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0644,
                                  &error))
        return error->code == G_FILE_ERROR_NOSPC ? ENOSPC : EIO;
    /* Readable to all, in case the upload keeps the mode: it will belong to root. */
    return g_chmod(run->file, 0644) == 0 ? 0 : errno;
}

static bool on_grown(guint64 bytes, gpointer data)
{
    return errand_note_moved(((Run *)data)->errand, bytes);
}

static Process *start_copy(Run *run)
{
    const Errand *errand = run->errand;
    run->error = prepare_copy(run);
    if (run->error) {
        g_idle_add_full(G_PRIORITY_DEFAULT, on_refused, run, NULL);
        return NULL;
    }
    g_autofree char *remote =
        g_strdup_printf("%s:%s/%s", run->config->sandbox, errand->work, errand->name);
    bool gets = errand->kind == ERRAND_GET;
    const char *argv[] = {run->config->cli, "cp", gets ? remote : run->file,
                          gets ? run->file : remote, NULL};
    Process *process = process_start(argv, errand->time_limit, on_ended, run);
    /* The CLI may hold a temporary copy beside the file. */
    if (gets) {
        process_limit_directory(process, run->directory, 2 * errand->size);
        process_follow_directory(process, on_grown);
    }
    return process;
}

Process *cli_start(const LinkConfig *config, Errand *errand, TripDone done, gpointer data)
{
    Run *run = g_new(Run, 1);
    *run = (Run){config, errand, .done = done, .data = data};
    if (errand->kind == ERRAND_LIST && g_str_equal(errand->name, config->sandbox))
        return process_start(
            (const char *[]){config->cli, "status", config->sandbox, "--output", "json", NULL},
            errand->time_limit, on_ended, run);
    if (errand->kind == ERRAND_LIST)
        return process_start((const char *[]){config->cli, "--output", "json", "ls", "--all", NULL},
                             errand->time_limit, on_ended, run);
    if (errand->kind != ERRAND_RUN)
        return start_copy(run);
    g_autofree char *text = g_strconcat(remote_hide_call, errand->prelude, errand->line, NULL);
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, config->cli, "--output", "json", "use", config->sandbox,
                            "--no-config", "--", NULL);
    if (g_str_equal(command_operation(errand->command), "hello"))
        g_strv_builder_add_many(words, "sh", "-c", remote_find_bash, errand->name, text, NULL);
    else
        g_strv_builder_add_many(words, "bash", "-c", text, NULL);
    g_auto(GStrv) argv = g_strv_builder_end(words);
    return process_start((const char *const *)argv, errand->time_limit, on_ended, run);
}
