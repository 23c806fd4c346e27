#include "cache/tree/differences.h"

void difference_clear(Difference *difference)
{
    g_clear_pointer(&difference->name, g_free);
    g_clear_pointer(&difference->former_name, g_free);
}

GArray *differences_new(void)
{
    GArray *differences = g_array_new(FALSE, FALSE, sizeof(Difference));
    g_array_set_clear_func(differences, (GDestroyNotify)difference_clear);
    return differences;
}

Difference *differences_add(GArray *differences, DifferenceKind kind, const Entry *entry)
{
    const Directory *above = entry->parent->directory;
    const Node *node = entry->node;
    if (!differences || !node || entry->hidden || !(above->fresh.listed || node->is_moving))
        return NULL;
    Difference difference = {kind,
                             node->id,
                             entry->parent->id,
                             g_strdup(entry->name),
                             .attr = node->attr,
                             .is_written = kind == DIFFERENCE_MADE && S_ISREG(node->attr.mode)};
    g_array_append_val(differences, difference);
    return &g_array_index(differences, Difference, differences->len - 1);
}

void differences_add_removal(GArray *differences, const Entry *entry)
{
    if (differences && entry->node && entry->node->directory) {
        GHashTableIter entries;
        g_hash_table_iter_init(&entries, entry->node->directory->entries);
        for (gpointer below; g_hash_table_iter_next(&entries, NULL, &below);)
            differences_add_removal(differences, below);
    }
    differences_add(differences, DIFFERENCE_REMOVED, entry);
}

void differences_add_change(GArray *differences, const Node *node, const Attr *before)
{
    const Attr *attr = &node->attr;
    bool is_touched = attr->mode != before->mode || attr->links != before->links;
    bool keeps_bytes = !S_ISREG(attr->mode) || (is_touched && attr_same_writing(attr, before));
    for (const Entry *entry = node->names; entry; entry = entry->next_name) {
        Difference *change = differences_add(
            differences, keeps_bytes ? DIFFERENCE_TOUCHED : DIFFERENCE_CHANGED, entry);
        if (change)
            change->is_touched = is_touched || attr->size == before->size;
    }
}

/* Inode numbers are reused, and a rename keeps the size and the mtime. */
static bool is_move(const Difference *removal, const Difference *making)
{
    return removal->name &&
           (removal->node == making->node ||
            (S_ISLNK(making->attr.mode) && attr_same_file(&removal->attr, &making->attr) &&
             attr_same_writing(&removal->attr, &making->attr)));
}

static void join_moves(Difference *each, guint count)
{
    g_autoptr(GHashTable) removals = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (guint i = 0; i < count; i++) {
        if (each[i].kind == DIFFERENCE_REMOVED &&
            !g_hash_table_contains(removals, &each[i].attr.inode))
            g_hash_table_insert(removals, &each[i].attr.inode, &each[i]);
    }
    for (Difference *making = each; making < each + count; making++) {
        Difference *removal = g_hash_table_lookup(removals, &making->attr.inode);
        if (making->kind != DIFFERENCE_MADE || !removal || !is_move(removal, making))
            continue;
        making->kind = DIFFERENCE_MOVED;
        making->is_written &= !attr_same_writing(&removal->attr, &making->attr);
        making->former_parent = removal->parent;
        making->former_name = g_steal_pointer(&removal->name);
    }
}

static void join_replacements(Difference *each, guint count)
{
    for (guint i = 1; i < count; i++) {
        Difference *removal = &each[i - 1];
        Difference *making = &each[i];
        if (removal->kind != DIFFERENCE_REMOVED || !removal->name ||
            (making->kind != DIFFERENCE_MADE && making->kind != DIFFERENCE_MOVED) ||
            S_ISDIR(removal->attr.mode) || S_ISDIR(making->attr.mode) ||
            removal->parent != making->parent || !g_str_equal(removal->name, making->name))
            continue;
        making->victim = removal->node;
        making->victim_mode = removal->attr.mode;
        difference_clear(removal);
    }
}

static char *place_of(guint64 parent, const char *name)
{
    return g_strdup_printf("%" G_GUINT64_FORMAT "/%s", parent, name);
}

/* A name must be vacated before it is taken again, as when logs are rotated. */
static void append_in_order(GArray *differences, Difference *each, guint count)
{
    g_autoptr(GHashTable) leaving = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < count; i++) {
        if (each[i].former_name)
            g_hash_table_insert(leaving, place_of(each[i].former_parent, each[i].former_name),
                                &each[i]);
    }
    g_autoptr(GArray) chain = g_array_new(FALSE, FALSE, sizeof(Difference));
    for (guint i = 0; i < count; i++) {
        for (Difference *next = &each[i]; next && next->name;) {
            g_autofree char *place = place_of(next->parent, next->name);
            g_array_append_val(chain, *next);
            *next = (Difference){0};
            next = g_hash_table_lookup(leaving, place);
        }
        for (; chain->len; g_array_set_size(chain, chain->len - 1))
            g_array_append_val(differences, g_array_index(chain, Difference, chain->len - 1));
    }
}

void differences_find_moves(GArray *differences)
{
    gsize count = 0;
    g_autofree Difference *each = g_array_steal(differences, &count);
    if (!count)
        return;
    join_moves(each, (guint)count);
    join_replacements(each, (guint)count);
    append_in_order(differences, each, (guint)count);
}
