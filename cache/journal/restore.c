#include "cache/journal/restore.h"

#include <string.h>

/* The entry for `path`, pinned. Directories on the way get their attributes when first listed. */
static Entry *pin_path(Tree *tree, const char *path)
{
    g_auto(GStrv) names = g_strsplit(change_shown_path(path), "/", -1);
    Node *directory = tree_root(tree);
    char **name = names;
    for (; name[0] && name[1] && !tree_is_hidden_name(*name); name++) {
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
    g_autofree char *rest = g_strjoinv("/", name);
    return *rest && !g_str_equal(path, ".") ? tree_pin_name(tree, directory, rest) : NULL;
}

static Node *make_node(Cache *cache, const Change *change)
{
    const Base *base = change->subject;
    if (!change_creates(change))
        return tree_add_node(cache->tree, &base->attr, base->target);
    Attr attr = {
        .size = change->source ? strlen(change->source) : 0,
        .mode = change->mode,
        .mtime = change->mtime,
        .links = 1,
        .access = ACCESS_OWNER,
    };
    if (base->exists) {
        attr.inode = base->attr.inode;
        attr.device = base->attr.device;
    }
    Node *node = tree_add_node(cache->tree, &attr, change->source);
    if (node->directory)
        freshness_make_unborn(&node->directory->fresh);
    return node;
}

/* A directory may have a node already, as the root or on the way to an earlier change. */
static Node *find_node(Cache *cache, const Change *change)
{
    Base *base = change->subject;
    if (base->node)
        return base->node;
    const Entry *entry = change->from ? change->from : change->at;
    Node *node = entry ? entry->node : tree_root(cache->tree);
    if (node && node->directory && !node->base && S_ISDIR(base->attr.mode) &&
        !change_creates(change))
        node->attr = base->attr;
    else
        node = make_node(cache, change);
    node->base = base;
    base->node = tree_hold(node);
    return node;
}

/* What a damaged change would have made is not known, and neither is a link's target in format 1.
 */
static bool can_show(const Change *change)
{
    const Base *base = change->subject;
    if (change->flags & CHANGE_DAMAGED)
        return false;
    return !base || base->node || change_creates(change) ||
           (base->exists && (base->target || !S_ISLNK(base->attr.mode)));
}

static void show_names(Tree *tree, const Change *change)
{
    Node *node = change->node;
    bool vacates = change->kind == CHANGE_RENAME || (change->flags & CHANGE_BACKUP);
    if (change->from)
        tree_set_entry(tree, change->from, vacates ? NULL : node);
    if (change->at)
        tree_set_entry(tree, change->at, node);
    node->attr.links += change->kind == CHANGE_LINK && !vacates && !change->at->hidden;
}

static void restore_change(Cache *cache, Change *change)
{
    Tree *tree = cache->tree;
    if (!can_show(change))
        return;
    change->at = pin_path(tree, change->path);
    if (change->at)
        change->at->last_change = change->number;
    else if (change->kind != CHANGE_ATTR || !g_str_equal(change->path, "."))
        return;
    Node *replaced =
        change->victim && change->victim != change->subject ? change->victim->node : NULL;
    if (replaced && replaced->attr.links > 1 && change->at && change->at->node == replaced)
        replaced->attr.links--;
    if (!change->subject) {
        tree_set_entry(tree, change->at, NULL);
        return;
    }
    if (change->kind == CHANGE_RENAME || change->kind == CHANGE_LINK)
        change->from = pin_path(tree, change->source);
    Node *node = change->node = tree_hold(find_node(cache, change));
    show_names(tree, change);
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
