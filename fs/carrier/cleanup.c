#include "fs/carrier/cleanup.h"

#include "fs/base/clock.h"

#define NAMES_PER_COMMAND 32
#define LINGER (600 * SECOND)
/* What a long outage leaves beyond this goes with the work directory. */
#define MOST_LINGERING 1024

typedef struct {
    gint64 until;
    char name[];
} Lingering;

struct Cleanup {
    GQueue names, lingering;
    guint forgotten;
};

Cleanup *cleanup_new(void)
{
    return g_new0(Cleanup, 1);
}

void cleanup_free(Cleanup *cleanup)
{
    g_queue_clear_full(&cleanup->names, g_free);
    g_queue_clear_full(&cleanup->lingering, g_free);
    g_free(cleanup);
}

void cleanup_add(Cleanup *cleanup, const char *name, bool lingers)
{
    g_queue_push_tail(&cleanup->names, g_strdup(name));
    if (!lingers || cleanup->lingering.length >= MOST_LINGERING)
        return;
    gsize size = strlen(name) + 1;
    Lingering *late = g_malloc(sizeof *late + size);
    late->until = clock_now() + LINGER;
    memcpy(late->name, name, size);
    g_queue_push_head(&cleanup->lingering, late);
}

guint cleanup_list(Cleanup *cleanup, GString *names)
{
    guint count = 0;
    for (const GList *item = cleanup->names.head; item && count < NAMES_PER_COMMAND;
         item = item->next, count++)
        g_string_append_printf(names, "%s ", (const char *)item->data);
    for (guint left = MIN(cleanup->lingering.length, NAMES_PER_COMMAND); left; left--) {
        Lingering *late = g_queue_pop_head(&cleanup->lingering);
        g_string_append_printf(names, "%s ", late->name);
        if (clock_now() < late->until)
            g_queue_push_tail(&cleanup->lingering, late);
        else
            g_free(late);
    }
    return cleanup->forgotten + count;
}

void cleanup_forget(Cleanup *cleanup, guint listed)
{
    for (; cleanup->forgotten < listed; cleanup->forgotten++)
        g_free(g_queue_pop_head(&cleanup->names));
}
