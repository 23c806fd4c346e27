#include "cache/restore.h"

#include <string.h>

/* The entry for `path`, pinned. Directories on the way get their attributes when first listed. */
static Entry *pin_path(Tree *tree, const char *path)
{
    g_auto(GStrv) names = g_strsplit(change_shown_path(path), "/", -1);
    Node *directory = tree_root(tree);
    char **name = names;
    for (; name[0] && name[1]; name++) {
        const Entry *entry = tree_entry(directory, *name);
        if (entry && entry->pins && !entry->node)
            return NULL;
        Node *child = entry ? entry->node : NULL;
        if (!child) {
            Attr attr = {.mode = S_IFDIR | 0700, .links = 2, .access = ACCESS_OWNER};
            child = tree_add_node(tree, &attr, NULL);
            tree_learn_name(tree, directory, *name, child);
        }
        if (!child->directory)
            return NULL;
        directory = child;
    }
    return *name && !g_str_equal(path, ".") ? tree_pin_name(tree, directory, *name) : NULL;
}

static Node *make_node(Cache *cache, Change *change)
{
    Attr attr = {
        .size = change->source ? strlen(change->source) : 0,
        .mode = change->mode,
        .mtime = change->mtime,
        .links = 1,
        .access = ACCESS_OWNER,
    };
    Node *node = tree_add_node(cache->tree, &attr, change->source);
    if (node->directory)
        node->directory->listed = node->directory->unborn = true;
    node->base = change->subject;
    change->subject->node = tree_hold(node);
    return node;
}

static void restore_change(Cache *cache, Change *change)
{
    Tree *tree = cache->tree;
    bool is_whole = change_creates(change) || change_is_rewrite(change);
    Node *node = change->subject ? change->subject->node : NULL;
    bool is_shown = node || is_whole || !change->subject;
    if (!is_shown || (change->flags & (CHANGE_DAMAGED | CHANGE_DOUBTFUL)))
        return;
    change->at = pin_path(tree, change->path);
    if (!change->at)
        return;
    change->at->last_change = change->number;
    if (!change->subject) {
        tree_set_entry(tree, change->at, NULL);
        return;
    }

    node = node ? node : make_node(cache, change);
    change->node = tree_hold(node);
    tree_set_entry(tree, change->at, node);
    if (change->kind == CHANGE_RENAME || change->kind == CHANGE_LINK)
        change->from = pin_path(tree, change->source);
    if (change->from && (change->kind == CHANGE_RENAME || (change->flags & CHANGE_ASIDE)))
        tree_set_entry(tree, change->from, NULL);
    else if (change->from)
        node->attr.links++;
    if (change->flags & CHANGE_SETS_MODE)
        node->attr.mode = (node->attr.mode & S_IFMT) | (change->mode & 07777);
    if (change->layer || (change->flags & CHANGE_SETS_MTIME))
        node->attr.mtime = change->mtime;
    if (change->layer) {
        content_push_layer(cache_content(cache, node), change->layer);
        node->attr.size = change->layer->size;
    }
}

void restore_pending(Cache *cache)
{
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next)
        restore_change(cache, item->data);
}
