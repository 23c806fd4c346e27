#include "cache/write/hidden.h"

#include "cache/backlog/fold.h"

#include <errno.h>

/* In the root where possible, so that the file's own directory can be moved or removed. */
int hidden_begin(Cache *cache, OpenFile *file)
{
    Node *root = tree_root(cache->tree);
    Node *parent = file->node->names->parent;
    bool root_serves = !parent->attr.device && attr_allows(&root->attr, W_OK | X_OK);
    g_autofree char *name = tree_make_hidden_name();
    file->hidden = tree_pin_name(cache->tree, root_serves ? root : parent, name);
    file->crash_removal_row = backlog_note_crash_removal(cache->backlog, file->hidden);
    if (file->crash_removal_row)
        return 0;
    tree_unpin(cache->tree, g_steal_pointer(&file->hidden));
    return -ENOSPC;
}

void hidden_end(Cache *cache, OpenFile *file)
{
    tree_set_entry(cache->tree, file->hidden, NULL);
    tree_unpin(cache->tree, g_steal_pointer(&file->hidden));
}

/* On failure the crash removal's row stays, and the next mount does the removal. */
void hidden_remove(Cache *cache, OpenFile *file)
{
    Revision revision = revision_begin(cache->backlog);
    Base *left = file->hidden->node ? fold_removal(&revision, file->hidden, false) : NULL;
    if (left)
        revision_add(&revision, CHANGE_UNLINK, NULL, file->hidden)->victim = left;
    g_array_append_val(revision.deleted_rows, file->crash_removal_row);
    revision_commit(&revision);
    hidden_end(cache, file);
}

int hidden_shelter(Cache *cache, Node *node)
{
    OpenFile *file = node->open;
    Range gap;
    if (!file || !file->is_read || file->hidden || node->attr.links > 1 ||
        !attr_owned(&node->attr) ||
        !content_find_gap(node->content, (Range){0, node->attr.size}, &gap))
        return 0;
    int result = hidden_begin(cache, file);
    if (result)
        return result;
    Revision revision = revision_begin(cache->backlog);
    Change *link = revision_add(&revision, CHANGE_LINK, node, file->hidden);
    link->from = tree_pin(node->names);
    link->source = tree_path(cache->tree, node);
    result = revision_commit(&revision);
    if (result)
        hidden_remove(cache, file);
    else
        tree_set_entry(cache->tree, file->hidden, node);
    return result;
}
