#include "cache/tree/differences.h"

static void difference_clear(gpointer data)
{
    Difference *difference = data;
    g_free(difference->name);
    g_free(difference->former_name);
}

GArray *differences_new(void)
{
    GArray *differences = g_array_new(FALSE, FALSE, sizeof(Difference));
    g_array_set_clear_func(differences, difference_clear);
    return differences;
}

void differences_add(GArray *differences, DifferenceKind kind, const Entry *entry)
{
    if (!differences || !entry->node || entry->hidden || !entry->parent->directory->fresh.listed)
        return;
    Difference difference = {kind, entry->node->id, entry->parent->id, g_strdup(entry->name),
                             .attr = entry->node->attr};
    g_array_append_val(differences, difference);
}

/* Inode numbers are reused, and a rename keeps the size and the mtime. */
static bool is_move(const Difference *removal, const Difference *making)
{
    return removal->kind == DIFFERENCE_REMOVED && removal->name &&
           attr_same_file(&removal->attr, &making->attr) &&
           attr_same_writing(&removal->attr, &making->attr);
}

void differences_find_moves(GArray *differences)
{
    g_autoptr(GHashTable) removals = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (guint i = 0; i < differences->len; i++) {
        Difference *difference = &g_array_index(differences, Difference, i);
        if (difference->kind == DIFFERENCE_REMOVED)
            g_hash_table_insert(removals, &difference->attr.inode, difference);
    }
    for (guint i = 0; i < differences->len; i++) {
        Difference *making = &g_array_index(differences, Difference, i);
        Difference *removal = g_hash_table_lookup(removals, &making->attr.inode);
        if (making->kind != DIFFERENCE_MADE || !removal || !is_move(removal, making))
            continue;
        making->kind = DIFFERENCE_MOVED;
        making->former_parent = removal->parent;
        making->former_name = g_steal_pointer(&removal->name);
    }
    guint kept = 0;
    for (guint i = 0; i < differences->len; i++) {
        Difference difference = g_array_index(differences, Difference, i);
        g_array_index(differences, Difference, i) = (Difference){0};
        if (difference.name)
            g_array_index(differences, Difference, kept++) = difference;
    }
    g_array_set_size(differences, kept);
}
