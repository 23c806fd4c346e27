#include "fs/carrier/litter.h"

#include "fs/base/clock.h"

#define NAMES_PER_COMMAND 32
#define LINGER (600 * SECOND)
/* What a long outage leaves beyond this goes with the work directory. */
#define MOST_LINGERING 1024

typedef struct {
    gint64 until;
    char name[];
} Lingering;

struct Litter {
    GQueue names, lingering;
    guint forgotten;
};

Litter *litter_new(void)
{
    return g_new0(Litter, 1);
}

void litter_free(Litter *litter)
{
    g_queue_clear_full(&litter->names, g_free);
    g_queue_clear_full(&litter->lingering, g_free);
    g_free(litter);
}

void litter_add(Litter *litter, const char *name, bool lingers)
{
    g_queue_push_tail(&litter->names, g_strdup(name));
    if (!lingers || litter->lingering.length >= MOST_LINGERING)
        return;
    gsize size = strlen(name) + 1;
    Lingering *late = g_malloc(sizeof *late + size);
    late->until = clock_now() + LINGER;
    memcpy(late->name, name, size);
    g_queue_push_head(&litter->lingering, late);
}

guint litter_list(Litter *litter, GString *names)
{
    guint count = 0;
    for (const GList *item = litter->names.head; item && count < NAMES_PER_COMMAND;
         item = item->next, count++)
        g_string_append_printf(names, "%s ", (const char *)item->data);
    for (guint left = MIN(litter->lingering.length, NAMES_PER_COMMAND); left; left--) {
        Lingering *late = g_queue_pop_head(&litter->lingering);
        g_string_append_printf(names, "%s ", late->name);
        if (clock_now() < late->until)
            g_queue_push_tail(&litter->lingering, late);
        else
            g_free(late);
    }
    return litter->forgotten + count;
}

void litter_forget(Litter *litter, guint listed)
{
    for (; litter->forgotten < listed; litter->forgotten++)
        g_free(g_queue_pop_head(&litter->names));
}
