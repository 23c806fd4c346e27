#include "fs/push/order.h"

#include <string.h>

typedef struct {
    guint subtree; /* changes at this path that matter to all below it */
    guint here;    /* those, and the ones that matter to the path alone */
    guint below;
} Marks;

struct Order {
    GHashTable *paths;
    GHashTable *bases; /* and locks */
};

Order *order_new(void)
{
    Order *order = g_new(Order, 1);
    order->paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    order->bases = g_hash_table_new(NULL, NULL);
    return order;
}

void order_free(Order *order)
{
    g_hash_table_destroy(order->paths);
    g_hash_table_destroy(order->bases);
    g_free(order);
}

static bool cut_last_name(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    return slash != NULL;
}

static Marks *marks_for(Order *order, const char *path)
{
    Marks *marks = g_hash_table_lookup(order->paths, path);
    if (!marks) {
        marks = g_new0(Marks, 1);
        g_hash_table_insert(order->paths, g_strdup(path), marks);
    }
    return marks;
}

static void add_path(Order *order, const char *path, guint rank, bool loose)
{
    g_autofree char *above = g_strdup(path);
    Marks *marks = marks_for(order, above);
    marks->here = MAX(marks->here, rank);
    marks->subtree = loose ? marks->subtree : MAX(marks->subtree, rank);
    while (cut_last_name(above)) {
        marks = marks_for(order, above);
        marks->below = MAX(marks->below, rank);
    }
}

static guint rank_path(const Order *order, const char *path, bool loose)
{
    g_autofree char *above = g_strdup(path);
    const Marks *marks = g_hash_table_lookup(order->paths, above);
    guint rank = marks ? MAX(marks->here, loose ? 0 : marks->below) : 0;
    while (cut_last_name(above)) {
        marks = g_hash_table_lookup(order->paths, above);
        rank = MAX(rank, marks ? marks->subtree : 0);
    }
    return rank;
}

static guint rank_base(const Order *order, gconstpointer base)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(order->bases, base));
}

static void add_base(Order *order, gpointer base, guint rank)
{
    if (base && rank > rank_base(order, base))
        g_hash_table_insert(order->bases, base, GUINT_TO_POINTER(rank));
}

/* A release keeps its place in the queue. But it passes held changes, or the lock would outlive its
 * holder. Those take the lock again when they are retried. A test depends on nothing either. */
static bool stands_alone(const Change *change)
{
    return change->lock_op &&
           (change->lock_op->action == LOCK_RELEASE || change->lock_op->action == LOCK_TEST);
}

void order_add(Order *order, const Change *change, guint rank)
{
    if (stands_alone(change))
        return;
    add_path(order, change->path, rank, change->flags & CHANGE_LOOSE);
    if (change_has_source_path(change))
        add_path(order, change->source, rank, false);
    add_base(order, change->subject, rank);
    add_base(order, change->victim, rank);
    for (const GSList *item = change->locks; item; item = item->next)
        add_base(order, item->data, rank);
}

static guint rank_change(const Order *order, const Change *change, bool loose)
{
    if (!g_hash_table_size(order->paths) || stands_alone(change))
        return 0;
    guint by_path = rank_path(order, change->path, loose);
    guint by_source = change_has_source_path(change) ? rank_path(order, change->source, false) : 0;
    guint by_file = MAX(rank_base(order, change->subject), rank_base(order, change->victim));
    /* A chmod that opens a folder may be the cure for a change that is held under the same lock. */
    for (const GSList *item = change->locks; item && !change_opens_directory(change);
         item = item->next)
        by_file = MAX(by_file, rank_base(order, item->data));
    return MAX(MAX(by_path, by_source), by_file);
}

guint order_rank(const Order *order, const Change *change)
{
    return rank_change(order, change, false);
}

guint order_rank_loosely(const Order *order, const Change *change)
{
    return rank_change(order, change,
                       (change->flags & CHANGE_LOOSE) || change_opens_directory(change));
}
