#include "fs/daemon/hosting.h"

#include "fs/base/clock.h"
#include "fs/control/mounts.h"
#include "fs/daemon/status.h"

/* For the run that has made the mount to join it. */
#define FIRST_WAIT (10 * SECOND)

static bool is_wanted_if_given(const Options *options, GStrv wanted, const char *option)
{
    return g_strv_contains((const char *const *)wanted, option) ||
           !g_ptr_array_find_with_equal_func(options->given, option, g_str_equal, NULL);
}

static bool has_options(const Options *options, const char *lines)
{
    g_auto(GStrv) wanted = g_strsplit(lines, "\n", -1);
    for (char **option = wanted; *option; option++) {
        if (**option &&
            !g_ptr_array_find_with_equal_func(options->given, *option, g_str_equal, NULL))
            return false;
    }
    /* These must not be inherited unasked. */
    return is_wanted_if_given(options, wanted, "ro") &&
           is_wanted_if_given(options, wanted, "unsafe_links");
}

cJSON *hosting_begin(Mount *mount, const char *options, Run **run)
{
    cJSON *answer = cJSON_CreateObject();
    if (*run || mount->stopping || carrier_health(mount->carrier).state == CONNECTION_GONE ||
        !has_options(mount->options, options ? options : ""))
        return answer;
    *run = runs_begin(mount->runs);
    mount_update_busy(mount);
    cJSON_AddStringToObject(answer, "directory", mount->options->directory);
    cJSON_AddStringToObject(answer, "root", carrier_health(mount->carrier).root);
    return answer;
}

static bool is_made_for_runs(const Mount *mount)
{
    g_autofree char *folder = mounts_run_folder();
    return mounts_path_below(mount->options->mountpoint, folder) != NULL;
}

/* Returns whether to look again. */
static bool stop_if_unused(Mount *mount, bool is_sent)
{
    mount_update_busy(mount);
    if (runs_count(mount->runs) || !is_made_for_runs(mount))
        return runs_count(mount->runs) > 0;
    mount->stopping |= is_sent || !backlog_first(mount->cache->backlog);
    return !mount->stopping;
}

static gboolean on_timer(gpointer data)
{
    Mount *mount = data;
    runs_sweep(mount->runs);
    if (mount->ended || !stop_if_unused(mount, false))
        mount->run_timer = 0;
    return mount->run_timer != 0;
}

void hosting_start(Mount *mount)
{
    if (is_made_for_runs(mount))
        mount->run_timer = clock_after(FIRST_WAIT, on_timer, mount);
}

cJSON *hosting_end(Mount *mount, Run *run, bool is_sent)
{
    cJSON *answer = cJSON_CreateObject();
    g_autofree char *program = runs_leave(mount->runs, run);
    g_clear_handle_id(&mount->run_timer, g_source_remove);
    if (!mount->ended && stop_if_unused(mount, is_sent))
        mount->run_timer = clock_after(SECOND, on_timer, mount);
    cJSON_AddBoolToObject(answer, "ends", mount->stopping);
    if (is_made_for_runs(mount))
        status_add_text(answer, "kept_by", program);
    return answer;
}
