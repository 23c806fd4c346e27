#include "fs/control/progress.h"

#include <stdio.h>
#include <sys/ioctl.h>

#define BAR_CELLS 16
#define USUAL_COLUMNS 80
/* The CLI shows an upload only as each part arrives, so the rate holds this long between parts. */
#define LONGEST_GAP (G_GINT64_CONSTANT(10) * G_USEC_PER_SEC)

typedef struct {
    const char *verb;
    gint64 began_at, quiet, moved_at;
    double left, done;
    bool shown;
} Progress;

static void clear_progress(Progress *progress)
{
    if (progress->shown)
        fputs("\r\033[K", stderr);
    progress->shown = false;
}

static void add_bar(GString *line, const Progress *progress)
{
    double total = progress->done + progress->left;
    g_autofree char *cells = g_strnfill((gsize)(BAR_CELLS * progress->done / total), '#');
    g_autofree char *done = g_format_size((guint64)progress->done);
    g_autofree char *all = g_format_size((guint64)total);
    g_string_append_printf(line, " [%-*s] %s of %s", BAR_CELLS, cells, done, all);
}

static void add_rate(GString *line, const Progress *progress, gint64 now)
{
    gint64 spent = MAX(progress->moved_at, now - LONGEST_GAP) - progress->began_at;
    double rate = progress->done * G_USEC_PER_SEC / (double)spent;
    double seconds = progress->left / rate;
    g_autofree char *shown = g_format_size((guint64)rate);
    g_string_append_printf(line, ", %s/s, %.0f %s left", shown,
                           seconds < 120 ? seconds : seconds / 60, seconds < 120 ? "s" : "min");
}

/* A line that wraps could not be drawn over. */
static void draw(Progress *progress, const char *line)
{
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    glong room = (size.ws_col ? size.ws_col : USUAL_COLUMNS) - 1;
    g_autofree char *cut = g_utf8_substring(line, 0, MIN(g_utf8_strlen(line, -1), room));
    fprintf(stderr, "\r\033[K%s", cut);
    progress->shown = true;
}

static void show_progress(const cJSON *figures, gpointer data)
{
    Progress *progress = data;
    if (!figures) {
        clear_progress(progress);
        return;
    }
    gint64 now = g_get_monotonic_time();
    double left = cJSON_GetNumberValue(cJSON_GetObjectItem(figures, "bytes"));
    const cJSON *changes = cJSON_GetObjectItem(figures, "changes");
    double count = cJSON_GetNumberValue(changes ? changes : cJSON_GetObjectItem(figures, "files"));
    const char *obstacle = cJSON_GetStringValue(cJSON_GetObjectItem(figures, "obstacle"));
    if (left < progress->left) {
        progress->done += progress->left - left;
        progress->moved_at = now;
    }
    progress->left = left;
    if (now - progress->began_at < progress->quiet)
        return;
    g_autoptr(GString) line = g_string_new(progress->verb);
    if (count > 0)
        g_string_append_printf(line, " %.0f %s%s", count, changes ? "change" : "file",
                               count == 1 ? "" : "s");
    if (obstacle)
        g_string_append_printf(line, ": %s", obstacle);
    else if (progress->done + left > 0)
        add_bar(line, progress);
    if (!obstacle && progress->moved_at)
        add_rate(line, progress, now);
    draw(progress, line->str);
}

cJSON *progress_ask(Client *client, const char *request, const char *const *fields,
                    const char *verb, gint64 quiet, GError **error)
{
    Progress progress = {verb, g_get_monotonic_time(), quiet};
    cJSON *answer = client_ask(client, request, fields,
                               isatty(STDERR_FILENO) ? show_progress : NULL, &progress, error);
    clear_progress(&progress);
    return answer;
}
