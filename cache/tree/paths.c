/* The names and paths of a node. tree.h declares these. */
#include "cache/tree/tree.h"

#include <string.h>

#define HIDDEN_PREFIX ".islofs-"
#define HIDDEN_DIGITS 16

void tree_prefer_name(Entry *entry)
{
    Entry **first = &entry->node->names;
    if ((*first)->hidden)
        first = &(*first)->next_name;
    Entry **link = first;
    while (*link != entry)
        link = &(*link)->next_name;
    *link = entry->next_name;
    entry->next_name = *first;
    *first = entry;
}

void tree_set_home(const Entry *entry)
{
    gsize size = strlen(entry->name) + 1;
    Home *home = entry->node->home = g_realloc(entry->node->home, sizeof *home + size);
    home->parent_id = entry->parent->id;
    memcpy(home->name, entry->name, size);
}

Node *tree_home_directory(const Tree *tree, const Node *node)
{
    Node *parent = node->home ? tree_find(tree, node->home->parent_id) : NULL;
    return parent && tree_is_attached(tree, parent) ? parent : NULL;
}

Entry *tree_visible_name(const Node *node)
{
    Entry *entry = node->names;
    while (entry && entry->hidden)
        entry = entry->next_name;
    return entry;
}

char *tree_entry_path(const Tree *tree, const Entry *entry)
{
    g_autoptr(GString) path = g_string_new(NULL);
    for (; entry; entry = entry->parent->names) {
        g_string_prepend_c(g_string_prepend(path, entry->name), '/');
        if (entry->parent == tree_root(tree))
            return g_string_free(g_string_prepend_c(g_steal_pointer(&path), '.'), FALSE);
    }
    return NULL;
}

char *tree_path(const Tree *tree, const Node *node)
{
    return node == tree_root(tree) ? g_strdup(".") : tree_entry_path(tree, node->names);
}

bool tree_is_attached(const Tree *tree, const Node *node)
{
    while (node->names)
        node = node->names->parent;
    return node == tree_root(tree);
}

bool tree_path_is_settled(const Node *node, guint64 tick)
{
    for (; node->names; node = node->names->parent) {
        if (node->names->pins || node->names->settled > tick)
            return false;
    }
    return true;
}

/* One entry here, and in the sandbox a path into a folder that git leaves alone: see stage.sh. */
char *tree_make_hidden_name(void)
{
    g_autofree char *name =
        g_strdup_printf(HIDDEN_PREFIX "%08x%08x", g_random_int(), g_random_int());
    return g_strdup_printf("%s/.git/own/%s", name, name);
}

bool tree_is_hidden_name(const char *name)
{
    return g_str_has_prefix(name, HIDDEN_PREFIX) &&
           strspn(name + strlen(HIDDEN_PREFIX), "0123456789abcdef") == HIDDEN_DIGITS;
}
