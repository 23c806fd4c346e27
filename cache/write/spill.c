#include "cache/write/spill.h"

#include "cache/backlog/fold.h"
#include "cache/write/hidden.h"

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
                                 : fold_vacancy(&revision, draft->at, file->vacated_by, draft);
    revision_drop(&revision, draft);
    Entry *destination = tree_pin(draft->at);
    ChangeFlags flags =
        (draft->flags & CHANGE_OVER_UNSEEN) | (change_is_rewrite(draft) ? CHANGE_REWRITES : 0);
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
bool spill_is_possible(const Cache *cache, const OpenFile *file)
{
    const Node *node = file->node;
    const Change *draft = file->draft;
    return draft->kind == CHANGE_PUT && !file->hidden && !draft->layer->sealed.count &&
           !(draft->flags & CHANGE_APPENDS) && node->attr.links <= 1 && attr_owned(&node->attr) &&
           attr_allows_as(&draft->at->parent->attr, W_OK | X_OK, cache->serves_root);
}

int spill_finish(Cache *cache, OpenFile *file)
{
    Revision revision = revision_begin(cache->backlog);
    Change *rename = revision_add(&revision, CHANGE_RENAME, file->node, file->spill_to);
    rename->from = tree_pin(file->hidden);
    rename->source = tree_entry_path(cache->tree, file->hidden);
    rename->victim = base_ref(file->spill_victim);
    rename->flags = file->spill_flags;
    /* The file takes the old one's mode, unless it has been given another meanwhile. */
    if (file->spill_victim && file->spill_victim->attr.mode != rename->mode)
        rename->flags |= CHANGE_SETS_MODE;
    g_array_append_val(revision.deleted_rows, file->crash_removal_row);
    int result = revision_commit(&revision);
    if (!result) {
        hidden_end(cache, file);
        spill_end(cache, file);
    }
    return result;
}

/* The local disk may be full, so the space comes back first, and nothing here needs the journal. */
void spill_abandon(Cache *cache, OpenFile *file)
{
    Node *node = file->node;
    content_clear(node->content);
    backlog_release_pieces(cache->backlog, node->base);
    Change *draft = g_steal_pointer(&file->draft);
    if (draft) {
        Revision revision = revision_begin(cache->backlog);
        revision_drop(&revision, draft);
        if (revision_commit(&revision) != 0)
            change_set_state(draft, CHANGE_READY);
    }
    tree_lose_name(cache->tree, file->spill_to);
    spill_end(cache, file);
    hidden_remove(cache, file);
}

bool spill_is_backed(const Node *node)
{
    const Change *first = node->base ? g_queue_peek_head(&node->base->changes) : NULL;
    return first && first->kind == CHANGE_PUT;
}

bool spill_is_blocked_piece(const Change *change)
{
    if (!change_is_piece(change) ||
        ((const Change *)change->subject->changes.head->data)->kind != CHANGE_PUT)
        return false;
    for (const GList *item = change->subject->changes.head; item; item = item->next) {
        const Change *later = item->data;
        if (later->blocked || later->kind == CHANGE_RENAME)
            return later->blocked;
    }
    return false;
}

/* Whether nothing will ask for the delivered pieces of `file` again, or they take too much room. */
static bool has_spare_pieces(const Cache *cache, const Base *file)
{
    guint64 bytes = 0;
    const GList *item = file->changes.head;
    for (; item && ((const Change *)item->data)->state == CHANGE_DELIVERED; item = item->next)
        bytes += ranges_total(&((const Change *)item->data)->layer->written);
    bool is_spilling = file->node && file->node->open && file->node->open->spill_to;
    return is_spilling ? bytes > cache->unsent_limit : !item;
}

void spill_release_spare_pieces(Cache *cache)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        const Change *change = item->data;
        if (change->state == CHANGE_DELIVERED && change->subject->changes.head->data == change &&
            has_spare_pieces(cache, change->subject))
            g_ptr_array_add(files, change->subject);
    }
    for (guint i = 0; i < files->len; i++)
        backlog_release_pieces(cache->backlog, files->pdata[i]);
}

void spill_discard(Cache *cache, Node *node)
{
    g_autoptr(GPtrArray) changes = g_ptr_array_new();
    g_autofree char *hidden = NULL;
    for (const GList *item = node->base ? node->base->changes.head : NULL; item;
         item = item->next) {
        Change *change = item->data;
        if (change->state == CHANGE_SENT || change->state == CHANGE_DRAFT)
            return;
        if (!hidden && change_ends_spill(change))
            hidden = g_strdup(change->source);
        g_ptr_array_add(changes, change);
    }
    if (!hidden || backlog_discard(cache->backlog, changes) != 0)
        return;
    content_clear(node->content);
    Revision revision = revision_begin(cache->backlog);
    spill_add_cleanup(&revision, hidden);
    revision_commit(&revision);
}

void spill_add_cleanup(Revision *revision, const char *hidden)
{
    Change *removal = revision_add(revision, CHANGE_UNLINK, NULL, NULL);
    g_free(removal->path);
    removal->path = g_strdup(hidden);
}

void spill_end(Cache *cache, OpenFile *file)
{
    base_unref(cache->backlog, g_steal_pointer(&file->spill_victim));
    tree_unpin(cache->tree, g_steal_pointer(&file->spill_to));
}
