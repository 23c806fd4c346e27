#include "cache/tree/merge.h"
#include "cache/tree/base.h"
#include "cache/tree/pages.h"
#include "cache/tree/times.h"

/* Each look reaches back over changes in the same clock tick, and writes that span the look. */
#define OVERLAP_SECONDS 2

bool merge_attributes(Tree *tree, Node *node, const Attr *attr, guint64 tick, GArray *differences)
{
    if (node->base || node->settled > tick)
        return false;
    bool written = !attr_same_writing(&node->attr, attr);
    bool touched = node->attr.ctime.tv_sec && !time_equal(node->attr.ctime, attr->ctime);
    if (written || !time_equal(node->attr.ctime, attr->ctime) || node->attr.mode != attr->mode)
        tree_outdate_attributes(tree, node);
    if (!node->directory && (written || touched)) {
        tree_outdate_bytes(tree, node);
        node->seen = MAX(node->seen, tick);
        node->edits += written;
        node->flushed = node->is_translated = false;
        pages_outdate(node);
        if (node->content && attr->size > node->attr.size)
            content_outgrow(node->content);
        else if (node->content)
            content_forget(node->content);
    } else if (node->content && !node->attr.ctime.tv_sec) {
        /* A write that kept the size and mtime may hide behind our own change of the ctime. */
        pages_outdate_with_cache(node);
    }
    Attr before = node->attr;
    bool is_another = node->directory && !attr_same_file(&before, attr);
    times_merge(node, attr, tick, node->directory && node->directory->pins);
    if (is_another) {
        node->attr = before;
        tree_identify(tree, node, attr->inode, attr->device);
        node->attr = *attr;
        tree_recall_times(tree, node);
    }
    if (before.mode != attr->mode || node->is_unheard || (!node->directory && (written || touched)))
        differences_add_change(differences, node, &before);
    node->is_unheard = false;
    return true;
}

static guint count_names(const Node *node)
{
    guint count = 0;
    for (const Entry *entry = node->names; entry; entry = entry->next_name)
        count += !entry->hidden;
    return count;
}

/* A save goes to a node's first name, whichever name it was opened by. So a node follows a rename
 * only if its old names go at once, with the whole listing of `relisted`. The kernel may remember
 * them for longer, which is worth the risk only for a file that is open. */
static bool may_follow_rename(const Node *node, const Node *relisted, guint64 tick)
{
    for (const Entry *entry = node->names; entry; entry = entry->next_name) {
        if (entry->parent != relisted || entry->pins || entry->settled > tick)
            return false;
    }
    return node->open || !node->lookups;
}

/* The node that another name already has for this file. Inode numbers are reused, so the size and
 * mtime must agree too. */
static Node *find_twin(Tree *tree, const Attr *attr, const Node *relisted, guint64 tick)
{
    Node *twin = tree_find_file(tree, attr);
    if (twin && twin->is_moving && !twin->names)
        return twin;
    if (!twin || twin->unlinked || twin->directory ||
        !attr_same_writing(twin->base ? &twin->base->attr : &twin->attr, attr))
        return NULL;
    guint names = count_names(twin);
    /* Its changes were folded for the number of links that it had. */
    if (twin->base)
        return attr->links > 1 && names < twin->attr.links ? twin : NULL;
    bool is_further_link = names && names < attr->links;
    bool was_evicted = !names && time_equal(twin->attr.ctime, attr->ctime);
    return is_further_link || was_evicted || may_follow_rename(twin, relisted, tick) ? twin : NULL;
}

static bool stays(const Node *node, const Found *found)
{
    /* A directory keeps its node whatever its inode, since it may be someone's cwd. */
    if (node->directory)
        return S_ISDIR(found->attr.mode);
    return attr_same_file(&node->attr, &found->attr) &&
           (!node->target || g_str_equal(node->target, found->target));
}

typedef enum {
    MERGED_SAME,
    MERGED_CHANGED,
    NOT_MERGED,
} Merged;

static Merged merge_known(Tree *tree, const Entry *entry, const Found *found, guint64 tick,
                          GArray *differences)
{
    Node *node = entry->node;
    bool changed = !attr_same_writing(&node->attr, &found->attr);
    if (node->directory && !node->base && !attr_same_file(&node->attr, &found->attr)) {
        node->shown_inode = 0;
        node->attr.inode ? tree_distrust_below(node) : tree_distrust(node);
    }
    bool is_outdated = node->seen > tick && !time_equal(node->attr.ctime, found->attr.ctime);
    if (is_outdated || !merge_attributes(tree, node, &found->attr, tick, differences))
        return NOT_MERGED;
    return changed && !node->directory ? MERGED_CHANGED : MERGED_SAME;
}

static bool drop_entry(Tree *tree, Entry *entry, guint64 tick, GArray *differences)
{
    guint count = differences ? differences->len : 0;
    differences_add_removal(differences, entry);
    bool went = tree_drop_entry(tree, entry, tick);
    if (!went && differences)
        g_array_set_size(differences, count);
    return went;
}

static Merged merge_entry(Tree *tree, Node *directory, const Found *found, bool is_whole_listing,
                          guint64 tick, GArray *differences)
{
    const Node *relisted = is_whole_listing ? directory : NULL;
    Entry *entry = tree_entry(directory, found->name);
    if (entry && (entry->pins || entry->settled > tick))
        return NOT_MERGED;
    Node *node = entry ? entry->node : NULL;
    Node *twin = find_twin(tree, &found->attr, relisted, tick);
    /* The reply has looked here before the move, and at the new name after it. */
    if (twin && twin->is_moving && !time_is_later(found->attr.ctime, twin->attr.ctime))
        return NOT_MERGED;
    /* A reply that says so cannot be true. */
    if (twin && twin->directory && !tree_is_attached(tree, directory))
        return NOT_MERGED;
    if (node && stays(node, found) && (!twin || twin == node || (node->holds && !twin->is_moving)))
        return merge_known(tree, entry, found, tick, differences);
    if (node && !drop_entry(tree, entry, tick, differences))
        return NOT_MERGED;

    /* Dropping a subtree may have freed the twin. */
    twin = twin ? find_twin(tree, &found->attr, relisted, tick) : NULL;
    /* This may be the new name of one of its links. */
    if (twin && twin->attr.ctime.tv_sec && !time_equal(twin->attr.ctime, found->attr.ctime))
        tree_distrust_names(twin);
    tree_learn_name(tree, directory, found->name,
                    twin ? twin : tree_add_node(tree, &found->attr, found->target));
    if (twin && twin->seen <= tick)
        merge_attributes(tree, twin, &found->attr, tick, NULL);
    differences_add(differences, DIFFERENCE_MADE, tree_entry(directory, found->name));
    return node ? MERGED_CHANGED : MERGED_SAME;
}

Node *merge_replacement(Tree *tree, Entry *entry, const Attr *attr, guint64 tick,
                        GArray *differences)
{
    Node *directory = tree_hold(entry->parent);
    g_autofree char *name = g_strdup(entry->name);
    Node *node = NULL;
    if (merge_entry(tree, directory, &(Found){name, "", *attr}, false, tick, differences) !=
        NOT_MERGED) {
        entry = tree_entry(directory, name);
        entry->settled = tick;
        node = entry->node;
    }
    freshness_loosen(&directory->directory->fresh);
    tree_release(tree, directory);
    return node;
}

/* Returns whether every entry that the listing lacks could go. */
static bool drop_missing(Tree *tree, Node *directory, const Listing *listing, GArray *differences)
{
    if (!g_hash_table_size(directory->directory->entries))
        return true;
    g_autoptr(GHashTable) present = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < listing->count; i++)
        g_hash_table_add(present, (gpointer)listing->found[i].name);
    bool all_went = true;
    g_autoptr(GList) entries = g_hash_table_get_values(directory->directory->entries);
    for (GList *item = entries; item; item = item->next) {
        Entry *entry = item->data;
        bool hidden = entry->hidden;
        if (!g_hash_table_contains(present, entry->name) && !(entry->node && entry->node->is_local))
            all_went &= drop_entry(tree, entry, listing->tick, differences) || hidden;
    }
    return all_went;
}

static bool changes_suffice(const Node *directory, const Listing *listing)
{
    const Freshness *known = &directory->directory->fresh;
    for (guint i = 0; i < listing->count; i++) {
        const Node *node = tree_child(directory, listing->found[i].name);
        if (!node || !stays(node, &listing->found[i]))
            return false;
    }
    return known->listed && known->exact && attr_same_file(&known->listed_as, &listing->self) &&
           time_equal(known->listed_as.ctime, listing->self.ctime) &&
           listing->clock >= known->since;
}

void merge_listing(Tree *tree, Node *directory, const Listing *listing, GArray *differences)
{
    Freshness *known = &directory->directory->fresh;
    if (known->unborn || known->scanned > listing->tick)
        return;
    if (!listing->complete && !changes_suffice(directory, listing)) {
        freshness_loosen(known);
        return;
    }
    tree_hold(directory);
    if (!directory->base && !attr_same_file(&directory->attr, &listing->self)) {
        directory->shown_inode = 0;
        if (directory->attr.inode)
            tree_distrust_below(directory);
    }
    merge_attributes(tree, directory, &listing->self, listing->tick, differences);
    bool exact = true;
    guint32 renamings = directory->directory->renamings;
    gint64 since = listing->clock - OVERLAP_SECONDS;
    for (guint i = 0; i < listing->count; i++) {
        const Found *found = &listing->found[i];
        Merged merged =
            merge_entry(tree, directory, found, listing->complete, listing->tick, differences);
        exact &= merged != NOT_MERGED;
        /* One long write sets the ctime at its start, so a changing file is looked at again. */
        if (merged == MERGED_CHANGED)
            since = MIN(since, MAX(found->attr.ctime.tv_sec - 1, known->since));
    }
    /* Last, so that a file renamed within the directory keeps its node. */
    if (listing->complete)
        exact &= drop_missing(tree, directory, listing, differences);
    if (known->listed && directory->directory->renamings != renamings &&
        directory->settled <= listing->tick)
        times_yield(directory, &listing->self);
    freshness_vouch(known, &(Freshness){.exact = exact,
                                        .listed_as = listing->self,
                                        .since = since,
                                        .scanned = listing->tick,
                                        .fresh_at = listing->now});
    tree_release(tree, directory);
}
