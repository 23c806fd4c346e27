#include "cache/spill.h"

#include "cache/fold.h"
#include "cache/hidden.h"

/* From here on the node is a new file under a hidden name, and its old base is only a victim. */
static void detach_base(Cache *cache, Node *node)
{
    Base *former = node->base;
    former->node = NULL;
    node->base = NULL;
    Base *fresh = backlog_base(cache->backlog, node);
    fresh->exists = false;
    tree_release(cache->tree, node);
}

int spill_start(Cache *cache, OpenFile *file)
{
    Node *node = file->node;
    Change *draft = file->draft;
    int result = hidden_begin(cache, file);
    if (result)
        return result;
    Revision revision = revision_begin(cache->backlog);
    Base *victim = draft->victim ? base_ref(draft->victim)
                                 : fold_vacancy(&revision, draft->at, file->vacated_by);
    revision_drop(&revision, draft);
    Entry *destination = tree_pin(draft->at);
    ChangeFlags flags = draft->flags & CHANGE_STALE;
    Base *former = base_ref(node->base);
    detach_base(cache, node);
    Base *fresh = node->base;
    Change *piece = revision_add(&revision, CHANGE_PUT, node, file->hidden);
    piece->layer = layer_ref(draft->layer);
    result = revision_commit(&revision);
    if (result) {
        fresh->node = NULL;
        former->node = node;
        node->base = former;
    }
    /* The earlier saves go on to the old file, in any order with the pieces. */
    for (const GList *item = former->changes.head; item && !result; item = item->next)
        content_remove_layer(node->content, ((const Change *)item->data)->layer);
    base_unref(cache->backlog, former);
    base_unref(cache->backlog, fresh);
    file->spill_to = destination;
    file->spill_victim = victim;
    file->spill_flags = flags;
    if (result) {
        spill_end(cache, file);
        hidden_remove(cache, file);
        return result;
    }
    file->draft = NULL;
    file->vacated_by = 0;
    tree_set_entry(cache->tree, file->hidden, node);
    return 0;
}

/* The sandbox will swap the file in by rename only under these conditions. */
bool spill_is_possible(const OpenFile *file)
{
    const Node *node = file->node;
    const Change *draft = file->draft;
    return draft->kind == CHANGE_PUT && !file->hidden && !draft->layer->sealed.count &&
           !(draft->flags & CHANGE_APPENDS) && node->attr.links <= 1 && attr_owned(&node->attr) &&
           attr_allows(&draft->at->parent->attr, W_OK | X_OK);
}

int spill_finish(Cache *cache, OpenFile *file)
{
    Revision revision = revision_begin(cache->backlog);
    Change *rename = revision_add(&revision, CHANGE_RENAME, file->node, file->spill_to);
    rename->from = tree_pin(file->hidden);
    rename->source = tree_entry_path(cache->tree, file->hidden);
    rename->victim = base_ref(file->spill_victim);
    rename->flags = file->spill_flags;
    g_array_append_val(revision.deleted_rows, file->litter_row);
    int result = revision_commit(&revision);
    if (!result) {
        hidden_end(cache, file);
        spill_end(cache, file);
    }
    return result;
}

void spill_abandon(Cache *cache, OpenFile *file)
{
    file->draft = NULL;
    tree_lose_name(cache->tree, file->spill_to);
    spill_end(cache, file);
    hidden_remove(cache, file);
}

void spill_end(Cache *cache, OpenFile *file)
{
    base_unref(cache->backlog, g_steal_pointer(&file->spill_victim));
    tree_unpin(cache->tree, g_steal_pointer(&file->spill_to));
}
