#include "fs/push/conflicts.h"

#include "cache/backlog/change.h"
#include "fs/base/text.h"

/* The log has them all. */
#define MOST_CONFLICTS 1000

static void conflict_free(gpointer data)
{
    Conflict *conflict = data;
    g_free(conflict->path);
    g_free(conflict->copy);
    g_free(conflict);
}

GPtrArray *conflicts_new(void)
{
    return g_ptr_array_new_with_free_func(conflict_free);
}

void conflicts_add(GPtrArray *conflicts, Tree *tree, const char *path, const char *copy)
{
    Conflict *conflict = g_new(Conflict, 1);
    *conflict = (Conflict){g_strdup(change_shown_path(path)), g_strdup(change_shown_path(copy)),
                           tree_tick(tree)};
    if (conflicts->len == MOST_CONFLICTS)
        g_ptr_array_remove_index(conflicts, 0);
    g_ptr_array_add(conflicts, conflict);
    g_autofree char *shown_path = text_printable(conflict->path);
    g_autofree char *shown_copy = text_printable(conflict->copy);
    g_message("conflict: %s also changed in the sandbox; that version is kept as %s", shown_path,
              shown_copy);
}

static bool is_known_gone(const Conflict *conflict, const Tree *tree)
{
    g_auto(GStrv) names = g_strsplit(conflict->copy, "/", -1);
    const Node *node = tree_root(tree);
    for (char **name = names; *name && node->directory; name++) {
        const Node *child = tree_child(node, *name);
        if (!child)
            return node->directory->fresh.listed && node->directory->fresh.scanned > conflict->tick;
        node = child;
    }
    return false;
}

void conflicts_prune(GPtrArray *conflicts, const Tree *tree)
{
    for (guint i = conflicts->len; i-- > 0;) {
        if (is_known_gone(conflicts->pdata[i], tree))
            g_ptr_array_remove_index(conflicts, i);
    }
}
