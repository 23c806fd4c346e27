#include "cache/write/draft.h"

#include "cache/backlog/fold.h"
#include "cache/tree/pages.h"
#include "cache/write/spill.h"

#include <errno.h>
#include <string.h>

/* Each range costs the sandbox a process. */
#define MOST_RANGES 512
#define LARGEST_PIECE (16 << 20)

static void adopt_draft(OpenFile *file, Change *change)
{
    file->draft = change;
    file->before = file->node->attr;
    file->began_at = g_get_monotonic_time();
    change_set_state(change, CHANGE_DRAFT);
}

static Change *begin(Cache *cache, OpenFile *file, ChangeKind kind, ChangeFlags flags)
{
    Node *node = file->node;
    Revision revision = revision_begin(cache->backlog);
    Change *change = revision_add(&revision, kind, node, node->names);
    change->flags = flags | (attr_allows(&node->attr, W_OK) ? 0 : CHANGE_FORCED);
    change->layer = journal_new_layer(cache->journal, kind == CHANGE_PUT ? 0 : node->attr.size);
    adopt_draft(file, change);
    if (change->at)
        shown_forget(cache->shown, change->at);
    revision_commit(&revision);
    content_push_layer(node->content, change->layer);
    return change;
}

/* Has a file that was renamed aside keep its name until the draft replaces it, even if the daemon
 * dies first. */
static void link_backup(Cache *cache, OpenFile *file)
{
    Change *draft = file->draft;
    const Change *vacating = backlog_find(cache->backlog, file->vacated_by);
    if (!vacating || vacating->kind != CHANGE_RENAME || draft->victim ||
        (draft->flags & CHANGE_EXCLUSIVE))
        return;
    Revision revision = revision_begin(cache->backlog);
    draft->victim = fold_vacancy(&revision, draft->at, file->vacated_by, draft);
    if (revision_commit(&revision) != 0)
        base_unref(cache->backlog, g_steal_pointer(&draft->victim));
}

void draft_create(Cache *cache, Node *node, Entry *entry, ChangeFlags flags)
{
    node->open->vacated_by = entry->last_change;
    tree_set_entry(cache->tree, entry, node);
    begin(cache, node->open, CHANGE_PUT, flags);
    if (!(flags & CHANGE_APPENDS))
        link_backup(cache, node->open);
}

/* Returns whether the draft is gone. */
static bool drop_draft(Cache *cache, OpenFile *file)
{
    Node *node = file->node;
    Change *draft = file->draft;
    bool creates = change_creates(draft);
    Revision revision = revision_begin(cache->backlog);
    revision_drop(&revision, draft);
    Layer *layer = layer_ref(draft->layer);
    Entry *entry = tree_pin(draft->at);
    bool gone = revision_commit(&revision) == 0;
    if (gone) {
        file->draft = NULL;
        content_remove_layer(node->content, layer);
        node->attr.size = file->before.size;
        node->attr.mtime = file->before.mtime;
        pages_outdate(node);
    }
    if (gone && creates)
        tree_lose_name(cache->tree, entry);
    tree_unpin(cache->tree, entry);
    layer_unref(layer);
    return gone;
}

/* A draft that the journal will never take would fail every barrier for good. */
static int drop_if_hopeless(Cache *cache, OpenFile *file, int error)
{
    if ((error == -ENAMETOOLONG || error == -ESTALE) && !file->draft->stored &&
        drop_draft(cache, file))
        file->failure = error;
    return error;
}

/* Journals the draft as final, folded with what came before it. */
static int finish_change(Cache *cache, OpenFile *file)
{
    Change *draft = file->draft;
    if (!draft)
        return 0;
    backlog_place_draft(cache->backlog, draft);
    Base *victim = base_ref(draft->victim);
    Revision revision = revision_begin(cache->backlog);
    if (change_is_rewrite(draft))
        fold_rewrite(&revision, draft);
    else if (draft->kind == CHANGE_PATCH)
        fold_patch(&revision, draft);
    else if (change_creates(draft) && !draft->victim && !(draft->flags & CHANGE_EXCLUSIVE))
        draft->victim = fold_vacancy(&revision, draft->at, file->vacated_by, draft);
    if (draft->victim)
        draft->flags &= ~CHANGE_APPENDS;

    g_autoptr(GPtrArray) obsolete = g_ptr_array_new_with_free_func((GDestroyNotify)layer_unref);
    for (guint i = 0; i < revision.dropped->len; i++) {
        const Change *dropped = revision.dropped->pdata[i];
        if (dropped->layer)
            g_ptr_array_add(obsolete, layer_ref(dropped->layer));
    }
    if (revision.dropped->len || !draft->stored || file->unflushed)
        revision_store(&revision, draft);
    int result = revision_commit(&revision);
    if (result) {
        base_unref(cache->backlog, draft->victim);
        draft->victim = victim;
        return drop_if_hopeless(cache, file, result);
    }
    base_unref(cache->backlog, victim);
    for (guint i = 0; i < obsolete->len; i++)
        content_remove_layer(file->node->content, obsolete->pdata[i]);
    change_set_state(draft, CHANGE_READY);
    file->draft = NULL;
    file->vacated_by = 0;
    file->unflushed = false;
    return 0;
}

int draft_finish(Cache *cache, Node *node)
{
    OpenFile *file = node->open;
    int result = file ? finish_change(cache, file) : 0;
    return !result && file && file->spill_to ? spill_finish(cache, file) : result;
}

int draft_flush(Cache *cache, Node *node)
{
    OpenFile *file = node->open;
    if (file->spill_to)
        return draft_finish(cache, node);
    if (!file->draft || (file->draft->stored && !file->unflushed))
        return 0;
    Revision revision = revision_begin(cache->backlog);
    revision_store(&revision, file->draft);
    int result = revision_commit(&revision);
    file->unflushed = result != 0;
    return drop_if_hopeless(cache, file, result);
}

int draft_end_piece(Cache *cache, OpenFile *file)
{
    return spill_is_possible(cache, file) ? spill_start(cache, file) : finish_change(cache, file);
}

/* Whether `change` can take a write from `start` to `end` without altering journalled bytes. */
static bool can_take(const Change *change, guint64 start, guint64 end, ChangeFlags flags)
{
    bool appends = flags & CHANGE_APPENDS;
    return change->layer && !ranges_overlap(&change->layer->sealed, start, end) &&
           (change->kind == CHANGE_PUT || appends == ((change->flags & CHANGE_APPENDS) != 0));
}

static bool is_full(const Cache *cache, const Change *change)
{
    return change->bytes >= MIN(cache->unsent_limit / 4, LARGEST_PIECE) ||
           change->layer->written.count >= MOST_RANGES;
}

/* A loop of `echo >> log` then makes one change, not one for each line. */
static bool reopen_last(Cache *cache, OpenFile *file, Range range, ChangeFlags flags)
{
    Node *node = file->node;
    Change *last = node->base ? g_queue_peek_tail(&node->base->changes) : NULL;
    if (!last || !fold_is_allowed(NULL, last, NULL) || last->urgency || last->at != node->names ||
        (last->flags & CHANGE_DAMAGED) || !can_take(last, range.start, range.end, flags) ||
        is_full(cache, last) || file->spill_to)
        return false;
    adopt_draft(file, last);
    file->reopened = true;
    file->began_at -= (g_get_real_time() / G_USEC_PER_SEC - last->made_at) * G_USEC_PER_SEC;
    return true;
}

/* The sandbox has replaced or removed the file under a writer. Its next save takes the name back,
 * and the sandbox's version, which the save does not expect, is kept as a conflict copy. */
static int return_home(Cache *cache, OpenFile *file, bool keeps_bytes)
{
    Node *node = file->node;
    Node *parent = tree_home_directory(cache->tree, node);
    const Entry *taken = parent ? tree_entry(parent, node->home->name) : NULL;
    Range whole = {0, keeps_bytes ? node->attr.size : 0};
    Range gap;
    if (!parent || node->base ||
        (taken && (taken->pins || (taken->node && taken->node->directory))) ||
        whole.end > LARGEST_PIECE || content_find_gap(node->content, whole, &gap))
        return -ESTALE;
    g_autofree char *bytes = g_malloc(whole.end);
    if (content_read(node->content, bytes, whole.end, 0) != 0)
        return -ESTALE;

    Entry *entry = tree_pin_name(cache->tree, parent, node->home->name);
    tree_set_entry(cache->tree, entry, node);
    tree_unpin(cache->tree, entry);
    node->attr.links = 1;
    Change *draft = begin(cache, file, CHANGE_PUT, 0);
    int result = whole.end ? layer_write(draft->layer, bytes, whole.end, 0) : 0;
    if (result)
        draft_fail(cache, node, result);
    return result;
}

/* A folder can be moved to where the paths of its files are too long to reach them by. */
static int check_path(const Cache *cache, const Node *node)
{
    g_autofree char *path = tree_path(cache->tree, node);
    return path && strlen(path) >= PATH_MAX ? -ENAMETOOLONG : 0;
}

/* Finds, or begins, the layer for a write or truncation that touches `range`. */
static int prepare(Cache *cache, OpenFile *file, Range range, ChangeFlags flags, Layer **layer)
{
    Node *node = file->node;
    if (node->unlinked || node->is_local) {
        if (!file->scratch) {
            file->scratch = journal_new_layer(cache->journal, node->attr.size);
            content_push_layer(node->content, file->scratch);
        }
        *layer = file->scratch;
        return 0;
    }
    bool empties = range.start == 0 && range.end == G_MAXUINT64;
    int result = 0;
    if (!tree_is_attached(cache->tree, node))
        result = flags & CHANGE_APPENDS ? -ESTALE : return_home(cache, file, !empties);
    else if (file->draft && is_full(cache, file->draft))
        result = draft_end_piece(cache, file);
    if (!result && file->draft &&
        (!can_take(file->draft, range.start, range.end, flags) ||
         (file->draft->stored && !backlog_is_latest(file->draft, NULL, NULL)) ||
         (empties && (file->draft->kind != CHANGE_PUT || file->reopened))))
        result = finish_change(cache, file);
    if (!result && !file->draft)
        result = check_path(cache, node);
    if (result)
        return result;

    if (!file->draft) {
        file->reopened = false;
        if (empties) {
            Change *rewrite = begin(cache, file, CHANGE_PUT, 0);
            rewrite->victim = base_ref(rewrite->subject);
        } else if (!reopen_last(cache, file, range, flags)) {
            begin(cache, file, CHANGE_PATCH, flags & CHANGE_APPENDS);
        }
    }
    Change *draft = file->draft;
    backlog_note_caller(cache->backlog, draft);
    draft->flags = (draft->flags | (flags & (CHANGE_OVER_UNSEEN | CHANGE_OVER_UNSEEN_AFTER_READ))) &
                   (flags | ~CHANGE_APPENDS);
    if (!(draft->flags & CHANGE_APPENDS))
        link_backup(cache, file);
    *layer = draft->layer;
    return 0;
}

static void note_written(Cache *cache, OpenFile *file, const Layer *layer)
{
    Node *node = file->node;
    node->attr.size = layer->size;
    node->changed_at = node->attr.mtime = cache_time(cache);
    file->written_at = g_get_monotonic_time();
    if (file->draft) {
        file->unflushed = true;
        file->draft->mtime = node->attr.mtime;
        backlog_recount(cache->backlog, file->draft);
    }
}

int draft_write(Cache *cache, Node *node, const void *bytes, gsize size, guint64 offset,
                ChangeFlags flags)
{
    OpenFile *file = node->open;
    if (file->failure)
        return file->failure;
    Layer *layer = NULL;
    int result = prepare(cache, file, (Range){offset, offset + size}, flags, &layer);
    bool is_lowest = !result && (!layer->written.count || offset < layer->written.items[0].start);
    if (!result)
        result = layer_write(layer, bytes, size, offset);
    if (result == -ENOSPC && layer && backlog_release_pieces(cache->backlog, node->base))
        result = layer_write(layer, bytes, size, offset);
    if (result)
        draft_fail(cache, node, result);
    else
        note_written(cache, file, layer);
    if (!result && is_lowest && file->draft) {
        g_autofree char *path = tree_entry_path(cache->tree, tree_visible_name(node));
        layer_label(layer, path ? path : file->draft->path);
    }
    return result;
}

int draft_truncate(Cache *cache, Node *node, guint64 size, ChangeFlags flags)
{
    OpenFile *file = node->open;
    if (file->failure && size)
        return file->failure;
    file->failure = 0;
    Layer *layer = NULL;
    int result = prepare(cache, file, (Range){size, G_MAXUINT64}, flags, &layer);
    if (result)
        return result;
    layer_truncate(layer, size);
    note_written(cache, file, layer);
    return 0;
}

int draft_publish(Cache *cache, Entry *entry, ChangeFlags flags)
{
    Node *node = entry->node;
    g_autoptr(GBytes) bytes = cache_bytes(cache, node);
    if (!bytes)
        return -EIO;
    gsize size = g_bytes_get_size(bytes);
    content_clear(node->content);
    g_clear_pointer(&node->open->scratch, layer_unref);
    node->is_local = false;
    node->attr.size = 0;
    draft_create(cache, node, entry, flags);
    int result = size ? draft_write(cache, node, g_bytes_get_data(bytes, NULL), size, 0, 0) : 0;
    return result ? result : draft_finish(cache, node);
}

/* Drops a save that would replace a file. Returns whether it did. */
static bool abandon_draft(Cache *cache, OpenFile *file)
{
    link_backup(cache, file);
    return file->draft->victim && drop_draft(cache, file);
}

void draft_fail(Cache *cache, Node *node, int error)
{
    OpenFile *file = node->open;
    const Change *draft = file->draft;
    bool is_unclosed_save = draft && draft->kind == CHANGE_PUT && !file->reopened &&
                            !(draft->stored && draft->layer->sealed.count);
    if (file->spill_to) {
        spill_abandon(cache, file);
        file->failure = error;
    } else if (is_unclosed_save && abandon_draft(cache, file)) {
        file->failure = error;
    }
}
