#include "fs/pull/executor.h"

#include "fs/base/clock.h"
#include "fs/helper/image.h"

/* A helper that is killed now and then is still worth using. */
#define MOST_DEATHS 3
/* The cause may pass, as a full disk does. */
#define RETRY_INTERVAL (600 * SECOND)

struct Executor {
    GBytes *helper;
    char *sum;
    char *installed_in; /* the work directory that is known to have it */
    guint deaths;       /* in a row */
    gint64 not_before;
    const char *obstacle;
};

GBytes *executor_built_helper(void)
{
    return g_bytes_new_static(helper_image, helper_image_size);
}

Executor *executor_new(GBytes *helper)
{
    Executor executor = {helper ? g_bytes_ref(helper) : NULL,
                         helper ? g_compute_checksum_for_bytes(G_CHECKSUM_MD5, helper) : NULL};
    return g_memdup2(&executor, sizeof executor);
}

void executor_free(Executor *executor)
{
    g_bytes_unref(executor->helper);
    g_free(executor->sum);
    g_free(executor->installed_in);
    g_free(executor);
}

const char *executor_helper_sum(const Executor *executor)
{
    return clock_now() < executor->not_before ? NULL : executor->sum;
}

GBytes *executor_helper_to_bring(const Executor *executor, const char *work)
{
    bool is_installed = g_strcmp0(executor->installed_in, work) == 0;
    return executor_helper_sum(executor) && !is_installed ? executor->helper : NULL;
}

static void fall_back(Executor *executor, const char *obstacle)
{
    if (executor->obstacle != obstacle)
        g_message("applying changes with shell commands, which is slower: %s", obstacle);
    executor->obstacle = obstacle;
    executor->not_before = clock_now() + RETRY_INTERVAL;
    executor->deaths = 0;
}

void executor_note_installed(Executor *executor, const char *work)
{
    g_free(executor->installed_in);
    executor->installed_in = g_strdup(work);
}

void executor_take_answer(Executor *executor, const char *work, bool was_brought, const char *fault)
{
    bool is_missing = g_strcmp0(fault, "missing") == 0;
    executor_note_installed(executor, is_missing ? NULL : work);
    if (!fault) {
        executor->deaths = 0;
        executor->obstacle = NULL;
    } else if (is_missing && was_brought) {
        executor_note_no_room(executor);
    } else if (g_str_equal(fault, "126") || g_str_equal(fault, "127")) {
        fall_back(executor,
                  "the sandbox cannot execute the helper; it needs x86-64, and a /var/tmp "
                  "that is not mounted noexec");
    } else if (!is_missing && ++executor->deaths >= MOST_DEATHS) {
        fall_back(executor, "the helper keeps failing or being killed in the sandbox");
    }
}

void executor_note_no_room(Executor *executor)
{
    fall_back(executor, "the helper could not be stored in the sandbox's temporary folder");
}

const char *executor_why_shell(const Executor *executor)
{
    return executor->helper ? executor->obstacle : "turned off by -o nohelper";
}
