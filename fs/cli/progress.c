#include "fs/cli/progress.h"

#include "fs/base/clock.h"

#include <stdio.h>

typedef struct {
    const char *verb;
    gint64 began_at;
    double last_bytes, sent;
    bool shown;
} Progress;

static void clear_progress(Progress *progress)
{
    if (progress->shown)
        fputs("\r\033[K", stderr);
    progress->shown = false;
}

static void show_progress(const cJSON *figures, gpointer data)
{
    Progress *progress = data;
    if (!figures) {
        clear_progress(progress);
        return;
    }
    double bytes = cJSON_GetNumberValue(cJSON_GetObjectItem(figures, "bytes"));
    progress->sent += MAX(progress->last_bytes - bytes, 0);
    progress->last_bytes = bytes;
    double seconds = (double)(clock_now() - progress->began_at) / SECOND;
    g_autofree char *left = g_format_size((guint64)bytes);
    g_autofree char *rate = g_format_size((guint64)(progress->sent / seconds));
    fprintf(stderr, "\r\033[K%s: %.0f files and %s to go, %s/s", progress->verb,
            cJSON_GetNumberValue(cJSON_GetObjectItem(figures, "files")), left, rate);
    progress->shown = true;
}

cJSON *progress_ask(Client *client, const char *request, const char *const *fields,
                    const char *verb, GError **error)
{
    Progress progress = {verb, clock_now()};
    cJSON *answer = client_ask(client, request, fields,
                               isatty(STDERR_FILENO) ? show_progress : NULL, &progress, error);
    clear_progress(&progress);
    return answer;
}
