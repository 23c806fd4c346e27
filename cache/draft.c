#include "cache/draft.h"

#include "cache/fold.h"

#include <errno.h>

/* How long a file that stays open keeps its writes to itself. */
#define LONGEST_DRAFT (3 * G_TIME_SPAN_SECOND)
/* A file this large, and written to this recently, is a copy in progress rather than a log. */
#define BULK_BYTES (1 << 20)
#define BULK_PAUSE (2 * G_TIME_SPAN_SECOND)
/* Each range costs the sandbox a process. */
#define MOST_RANGES 512
#define LARGEST_PIECE (16 << 20)
/* How long a file emptied by name waits for its new content. */
#define TRUNCATION_WAIT (250 * G_TIME_SPAN_MILLISECOND)

void open_file_acquire(Cache *cache, Node *node, bool writes)
{
    if (!node->open) {
        node->open = g_new(OpenFile, 1);
        *node->open = (OpenFile){.node = tree_hold(node), .link.data = node->open};
        g_queue_push_tail_link(&cache->open_files, &node->open->link);
        cache_content(cache, node);
    }
    OpenFile *file = node->open;
    file->handles++;
    file->writers += writes;
    const Entry *home = tree_visible_name(node);
    if (writes && home) {
        file->home_id = home->parent->id;
        g_free(file->home_name);
        file->home_name = g_strdup(home->name);
    }
}

/* In the root where possible, so that the file's own directory can be moved or removed. */
static int hide(Cache *cache, OpenFile *file)
{
    Node *root = tree_root(cache->tree);
    Node *parent = file->node->names->parent;
    bool root_serves = !parent->attr.device && attr_allows(&root->attr, W_OK | X_OK);
    g_autofree char *name = tree_make_hidden_name();
    file->hidden = tree_pin_name(cache->tree, root_serves ? root : parent, name);
    file->litter_row = backlog_note_litter(cache->backlog, file->hidden);
    if (file->litter_row)
        return 0;
    tree_unpin(cache->tree, g_steal_pointer(&file->hidden));
    return -ENOSPC;
}

static void unhide(Cache *cache, OpenFile *file)
{
    tree_set_entry(cache->tree, file->hidden, NULL);
    tree_unpin(cache->tree, g_steal_pointer(&file->hidden));
}

/* On failure the litter row stays, and the next mount does the removal. */
static void remove_hidden(Cache *cache, OpenFile *file)
{
    Revision revision = revision_begin(cache->backlog);
    Base *left = file->hidden->node ? fold_removal(&revision, file->hidden) : NULL;
    if (left)
        revision_add(&revision, CHANGE_UNLINK, NULL, file->hidden)->victim = left;
    g_array_append_val(revision.deleted_rows, file->litter_row);
    revision_commit(&revision);
    unhide(cache, file);
}

int open_file_shelter(Cache *cache, Node *node)
{
    OpenFile *file = node->open;
    Range gap;
    if (!file || !file->is_read || file->hidden || node->attr.links > 1 ||
        !attr_owned(&node->attr) ||
        !content_find_gap(node->content, (Range){0, node->attr.size}, &gap))
        return 0;
    int result = hide(cache, file);
    if (result)
        return result;
    Revision revision = revision_begin(cache->backlog);
    Change *link = revision_add(&revision, CHANGE_LINK, node, file->hidden);
    link->from = tree_pin(node->names);
    link->source = tree_path(cache->tree, node);
    result = revision_commit(&revision);
    if (result)
        remove_hidden(cache, file);
    else
        tree_set_entry(cache->tree, file->hidden, node);
    return result;
}

static void end_spill(Cache *cache, OpenFile *file)
{
    base_unref(cache->backlog, g_steal_pointer(&file->spill_victim));
    tree_unpin(cache->tree, g_steal_pointer(&file->spill_to));
}

void open_file_free(Cache *cache, OpenFile *file)
{
    Node *node = file->node;
    if (file->spill_to)
        end_spill(cache, file);
    if (file->hidden)
        unhide(cache, file);
    g_clear_pointer(&file->scratch, layer_unref);
    g_queue_unlink(&cache->open_files, &file->link);
    g_free(file->home_name);
    g_free(file);
    node->open = NULL;
    tree_release(cache->tree, node);
}

/* A file whose draft could not be journalled stays open, for the timer to try again. */
static void close_if_done(Cache *cache, OpenFile *file)
{
    if (file->handles || file->draft || file->spill_to)
        return;
    if (file->hidden)
        remove_hidden(cache, file);
    open_file_free(cache, file);
}

void open_file_release(Cache *cache, Node *node, bool writes)
{
    OpenFile *file = node->open;
    file->handles--;
    file->writers -= writes;
    if (!file->writers) {
        Change *draft = file->draft;
        bool emptied = draft && change_is_rewrite(draft) && !node->attr.size;
        if (emptied)
            draft->not_before = g_get_monotonic_time() + TRUNCATION_WAIT;
        file->failure = 0;
        draft_finish(cache, node);
    }
    close_if_done(cache, file);
}

static void adopt_draft(OpenFile *file, Change *change)
{
    file->draft = change;
    file->before = file->node->attr;
    file->began_at = g_get_monotonic_time();
    change->draft = true;
}

static Change *begin(Cache *cache, OpenFile *file, ChangeKind kind, ChangeFlags flags)
{
    Node *node = file->node;
    Revision revision = revision_begin(cache->backlog);
    Change *change = revision_add(&revision, kind, node, node->names);
    change->flags = flags | (attr_allows(&node->attr, W_OK) ? 0 : CHANGE_FORCED);
    change->layer = journal_new_layer(cache->journal, kind == CHANGE_PUT ? 0 : node->attr.size);
    adopt_draft(file, change);
    revision_commit(&revision);
    content_push_layer(node->content, change->layer);
    return change;
}

void draft_create(Cache *cache, Node *node, Entry *entry, ChangeFlags flags)
{
    node->open->vacated_by = entry->last_change;
    tree_set_entry(cache->tree, entry, node);
    begin(cache, node->open, CHANGE_PUT, flags);
}

/* Journals the draft as final, folded with what came before it. */
static int finish_change(Cache *cache, OpenFile *file)
{
    Change *draft = file->draft;
    if (!draft)
        return 0;
    Base *victim = base_ref(draft->victim);
    Revision revision = revision_begin(cache->backlog);
    if (change_is_rewrite(draft))
        fold_rewrite(&revision, draft);
    else if (change_creates(draft) && !draft->victim && !(draft->flags & CHANGE_EXCLUSIVE))
        draft->victim = fold_vacancy(&revision, draft->at, file->vacated_by);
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
        return result;
    }
    base_unref(cache->backlog, victim);
    for (guint i = 0; i < obsolete->len; i++)
        content_remove_layer(file->node->content, obsolete->pdata[i]);
    draft->draft = false;
    file->draft = NULL;
    file->vacated_by = 0;
    file->unflushed = false;
    return 0;
}

static int finish_spill(Cache *cache, OpenFile *file)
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
        unhide(cache, file);
        end_spill(cache, file);
    }
    return result;
}

int draft_finish(Cache *cache, Node *node)
{
    OpenFile *file = node->open;
    int result = file ? finish_change(cache, file) : 0;
    return !result && file && file->spill_to ? finish_spill(cache, file) : result;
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
    return result;
}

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

static int start_spill(Cache *cache, OpenFile *file)
{
    Node *node = file->node;
    Change *draft = file->draft;
    int result = hide(cache, file);
    if (result)
        return result;
    Revision revision = revision_begin(cache->backlog);
    Base *victim = draft->victim ? base_ref(draft->victim)
                                 : fold_vacancy(&revision, draft->at, file->vacated_by);
    revision_drop(&revision, draft);
    Entry *destination = tree_pin(draft->at);
    ChangeFlags flags = draft->flags & CHANGE_STALE;
    Base *former = node->base;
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
    base_unref(cache->backlog, fresh);
    file->spill_to = destination;
    file->spill_victim = victim;
    file->spill_flags = flags;
    if (result) {
        end_spill(cache, file);
        remove_hidden(cache, file);
        return result;
    }
    file->draft = NULL;
    tree_set_entry(cache->tree, file->hidden, node);
    return 0;
}

/* The sandbox will swap the file in by rename only under these conditions. */
static bool can_spill(const OpenFile *file)
{
    const Node *node = file->node;
    const Change *draft = file->draft;
    return draft->kind == CHANGE_PUT && !file->hidden && !draft->layer->sealed.count &&
           !(draft->flags & CHANGE_APPENDS) && node->attr.links <= 1 && attr_owned(&node->attr) &&
           attr_allows(&draft->at->parent->attr, W_OK | X_OK);
}

static int end_piece(Cache *cache, OpenFile *file)
{
    return can_spill(file) ? start_spill(cache, file) : finish_change(cache, file);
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
    if (!last || !change_is_foldable(last) || last->wanted || last->at != node->names ||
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
    Node *parent = tree_find(cache->tree, file->home_id);
    const Entry *taken = parent && file->home_name ? tree_entry(parent, file->home_name) : NULL;
    Range whole = {0, keeps_bytes ? node->attr.size : 0};
    Range gap;
    if (!parent || !file->home_name || !tree_is_attached(cache->tree, parent) || node->base ||
        (taken && (taken->pins || (taken->node && taken->node->directory))) ||
        whole.end > LARGEST_PIECE || content_find_gap(node->content, whole, &gap))
        return -ESTALE;
    g_autofree char *bytes = g_malloc(whole.end);
    if (content_read(node->content, bytes, whole.end, 0) != 0)
        return -ESTALE;

    Entry *entry = tree_pin_name(cache->tree, parent, file->home_name);
    tree_set_entry(cache->tree, entry, node);
    tree_unpin(cache->tree, entry);
    node->attr.links = 1;
    Change *draft = begin(cache, file, CHANGE_PUT, 0);
    int result = whole.end ? layer_write(draft->layer, bytes, whole.end, 0) : 0;
    if (result)
        draft_fail(cache, node, result);
    return result;
}

/* Finds, or begins, the layer for a write or truncation that touches `range`. */
static int prepare(Cache *cache, OpenFile *file, Range range, ChangeFlags flags, Layer **layer)
{
    Node *node = file->node;
    if (node->unlinked) {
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
        result = end_piece(cache, file);
    if (!result && file->draft &&
        (!can_take(file->draft, range.start, range.end, flags) ||
         (empties && (file->draft->kind != CHANGE_PUT || file->reopened))))
        result = finish_change(cache, file);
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
    draft->flags = (draft->flags | (flags & CHANGE_STALE)) & (flags | ~CHANGE_APPENDS);
    *layer = draft->layer;
    return 0;
}

static void note_written(Cache *cache, OpenFile *file, const Layer *layer)
{
    Node *node = file->node;
    node->attr.size = layer->size;
    node->attr.mtime = cache_time(cache);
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
    if (!result)
        result = layer_write(layer, bytes, size, offset);
    if (result)
        draft_fail(cache, node, result);
    else
        note_written(cache, file, layer);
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

static void lose_name(Cache *cache, Entry *entry)
{
    entry->parent->directory->listed = entry->parent->directory->unborn;
    tree_set_entry(cache->tree, entry, NULL);
}

static void abandon_spill(Cache *cache, OpenFile *file)
{
    file->draft = NULL;
    lose_name(cache, file->spill_to);
    end_spill(cache, file);
    remove_hidden(cache, file);
}

/* Returns whether the draft is gone. */
static bool abandon_draft(Cache *cache, OpenFile *file)
{
    Node *node = file->node;
    Change *draft = file->draft;
    const Change *vacating = backlog_find(cache->backlog, file->vacated_by);
    bool rewrites = change_is_rewrite(draft);
    Revision revision = revision_begin(cache->backlog);
    Base *set_aside = !rewrites && vacating && vacating->kind == CHANGE_RENAME
                          ? fold_vacancy(&revision, draft->at, file->vacated_by)
                          : NULL;
    bool replaces = rewrites || set_aside;
    base_unref(cache->backlog, set_aside);
    if (replaces)
        revision_drop(&revision, draft);
    Layer *layer = layer_ref(draft->layer);
    Entry *entry = tree_pin(draft->at);
    bool gone = revision_commit(&revision) == 0 && replaces;
    if (gone) {
        file->draft = NULL;
        content_remove_layer(node->content, layer);
        node->attr.size = file->before.size;
        node->attr.mtime = file->before.mtime;
        node->generation++;
    }
    if (gone && !rewrites)
        lose_name(cache, entry);
    tree_unpin(cache->tree, entry);
    layer_unref(layer);
    return gone;
}

void draft_fail(Cache *cache, Node *node, int error)
{
    OpenFile *file = node->open;
    const Change *draft = file->draft;
    bool is_unclosed_save =
        draft && draft->kind == CHANGE_PUT && !file->reopened && !draft->layer->sealed.count;
    if (file->spill_to) {
        abandon_spill(cache, file);
        file->failure = error;
    } else if (is_unclosed_save && abandon_draft(cache, file)) {
        file->failure = error;
    }
}

void open_file_close_all(Cache *cache)
{
    for (GList *item = cache->open_files.head, *next; item; item = next) {
        OpenFile *file = item->data;
        next = item->next;
        if (file->unflushed || file->spill_to)
            draft_fail(cache, file->node, -ENOTCONN);
        file->handles = file->writers = 1;
        open_file_release(cache, file->node, true);
    }
}

int draft_finish_all(Cache *cache)
{
    int result = 0;
    for (GList *item = cache->open_files.head; item; item = item->next) {
        int failure = draft_finish(cache, ((OpenFile *)item->data)->node);
        result = result ? result : failure;
    }
    return result;
}

void draft_end_pieces(Cache *cache)
{
    for (GList *item = cache->open_files.head; item; item = item->next) {
        OpenFile *file = item->data;
        if (file->draft && file->draft->bytes)
            end_piece(cache, file);
    }
}

bool draft_finish_overdue(Cache *cache)
{
    gint64 now = g_get_monotonic_time();
    bool any_left = false;
    for (GList *item = cache->open_files.head, *next; item; item = next) {
        OpenFile *file = item->data;
        next = item->next;
        const Change *draft = file->draft;
        bool is_whole = file->spill_to || (draft && draft->kind == CHANGE_PUT);
        bool is_bulk = file->spill_to || (draft && draft->bytes >= BULK_BYTES);
        bool is_copying =
            is_whole && is_bulk && file->writers && now - file->written_at < BULK_PAUSE;
        if (now - file->began_at >= LONGEST_DRAFT || !file->writers) {
            if (!is_copying)
                draft_finish(cache, file->node);
            else if (draft)
                end_piece(cache, file);
        }
        any_left |= file->draft || file->spill_to;
        close_if_done(cache, file);
    }
    return any_left;
}
