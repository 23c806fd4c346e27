#include "cache/backlog/backlog.h"

#include <errno.h>
#include <string.h>

/* A sandbox that spoils this many tries in a row is not going to stop. */
#define MOST_MISSES 10

struct Backlog {
    Tree *tree;
    Journal *journal;
    GQueue changes;
    GHashTable *by_number;
    guint held, moves;
    bool serves_root;
    pid_t caller;
    guint64 bytes;
    GArray *owed_rows; /* of applied changes, where a full disk has kept us from deleting them */
};

Base *base_ref(Base *base)
{
    if (base)
        base->references++;
    return base;
}

Base *backlog_base(Backlog *backlog, Node *node)
{
    if (!node->base) {
        node->base = g_new(Base, 1);
        *node->base = (Base){
            .key = journal_next_number(backlog->journal),
            .node = tree_hold(node),
            .attr = node->attr,
            .target = g_strdup(node->target),
            .exists = node->attr.inode != 0,
            .has_unseen_writes = node->moved_unread,
        };
        node->moved_unread = false;
    }
    return base_ref(node->base);
}

Base *backlog_base_of(Backlog *backlog, const Attr *attr)
{
    Base base = {journal_next_number(backlog->journal), 1, .attr = *attr, .exists = true};
    return g_memdup2(&base, sizeof base);
}

/* With nothing left pending, the node shows what the sandbox reported. */
static void adopt_base(Backlog *backlog, Node *node, const Base *base)
{
    node->settled = tree_tick(backlog->tree);
    if (!base->exists || !tree_visible_name(node))
        return;
    if (S_ISREG(node->attr.mode) && S_ISREG(base->attr.mode)) {
        /* The changes were folded away after one of them had found another version. */
        if (base->has_unseen_writes && node->content &&
            !time_equal(node->attr.ctime, base->attr.ctime)) {
            content_forget(node->content);
            node->generation++;
            tree_distrust_names(node);
        }
        node->attr.size = base->attr.size;
        node->attr.mtime = base->attr.mtime;
    }
    node->attr.ctime = base->attr.ctime;
}

void base_unref(Backlog *backlog, Base *base)
{
    if (!base || --base->references)
        return;
    if (base->node) {
        base->node->base = NULL;
        adopt_base(backlog, base->node, base);
        tree_release(backlog->tree, base->node);
    }
    g_free(base->target);
    g_free(base);
}

static void change_free(Backlog *backlog, Change *change)
{
    g_clear_pointer(&change->layer, layer_unref);
    base_unref(backlog, change->subject);
    base_unref(backlog, change->victim);
    if (change->at)
        tree_unpin(backlog->tree, change->at);
    if (change->from)
        tree_unpin(backlog->tree, change->from);
    if (change->node)
        tree_release(backlog->tree, change->node);
    g_free(change->path);
    g_free(change->source);
    g_free(change->work);
    g_free(change->cause);
    g_free(change);
}

void backlog_recount(Backlog *backlog, Change *change)
{
    bool is_unsent = change->layer && change->state != CHANGE_DELIVERED;
    guint64 bytes = is_unsent ? ranges_total(&change->layer->written) : 0;
    backlog->bytes += bytes - change->bytes;
    change->bytes = bytes;
}

static void set_held(Backlog *backlog, Change *change, int error, const char *cause)
{
    backlog->held += (error != 0) - (change->error != 0);
    change->error = change->stuck = error;
    if (error)
        change_set_state(change, CHANGE_HELD);
    g_free(change->cause);
    change->cause = g_strdup(cause);
}

static int compare_numbers(gconstpointer a, gconstpointer b, gpointer data)
{
    return ((const Change *)a)->number < ((const Change *)b)->number ? -1 : 1;
}

/* Puts `change` before `sibling`, or last. */
static void enqueue(Backlog *backlog, Change *change, Change *sibling)
{
    change->queued.data = change;
    g_queue_insert_before_link(&backlog->changes, sibling ? &sibling->queued : NULL,
                               &change->queued);
    g_hash_table_add(backlog->by_number, change);
    if (change->subject && sibling)
        g_queue_insert_sorted(&change->subject->changes, change, compare_numbers, NULL);
    else if (change->subject)
        g_queue_push_tail(&change->subject->changes, change);
    if (change->at && !sibling)
        change->at->last_change = change->number;
    if (change->from && !sibling)
        change->from->last_change = change->number;
    backlog->held += change->error != 0;
    backlog->moves += change_has_source_path(change);
    backlog_recount(backlog, change);
}

static void dequeue(Backlog *backlog, Change *change)
{
    g_queue_unlink(&backlog->changes, &change->queued);
    if (backlog_find(backlog, change->number) == change)
        g_hash_table_remove(backlog->by_number, change);
    if (change->subject)
        g_queue_remove(&change->subject->changes, change);
    backlog->held -= change->error != 0;
    backlog->moves -= change_has_source_path(change);
    backlog->bytes -= change->bytes;
    change_free(backlog, change);
}

static void take_up(Backlog *backlog, Change *change)
{
    enqueue(backlog, change, NULL);
    if ((change->flags & CHANGE_DAMAGED) && change->state != CHANGE_DELIVERED &&
        change->state != CHANGE_SENT)
        set_held(backlog, change, EIO, BACKLOG_DAMAGED_CAUSE);
}

Backlog *backlog_new(Tree *tree, Journal *journal)
{
    g_autoptr(GPtrArray) changes = journal_load(journal);
    Backlog *backlog = g_new0(Backlog, 1);
    backlog->tree = tree;
    backlog->journal = journal;
    /* A change starts with its number. */
    backlog->by_number = g_hash_table_new(g_int64_hash, g_int64_equal);
    backlog->owed_rows = g_array_new(FALSE, FALSE, sizeof(guint64));
    /* Litter goes last: other changes may still write to what it removes. */
    for (int litter = 0; litter <= 1; litter++) {
        for (guint i = 0; i < changes->len; i++) {
            Change *change = changes->pdata[i];
            if (((change->flags & CHANGE_LITTER) != 0) == litter)
                take_up(backlog, change);
        }
    }
    return backlog;
}

void backlog_free(Backlog *backlog)
{
    while (backlog->changes.head) {
        Change *change = backlog->changes.head->data;
        if (change->layer)
            change->layer->preserved = change->stored;
        dequeue(backlog, change);
    }
    g_hash_table_destroy(backlog->by_number);
    g_array_unref(backlog->owed_rows);
    g_free(backlog);
}

void backlog_serve_root(Backlog *backlog)
{
    backlog->serves_root = true;
}

void backlog_set_caller(Backlog *backlog, pid_t caller)
{
    backlog->caller = caller;
}

static pid_t callers_session(const Backlog *backlog)
{
    return backlog->caller ? MAX(getsid(backlog->caller), 0) : 0;
}

bool backlog_is_latest(const Change *change, const Change *until, const Revision *revision)
{
    for (const GList *item = change->queued.next; item && item->data != until; item = item->next) {
        const Change *later = item->data;
        if (later->stored && !(revision && g_ptr_array_find(revision->dropped, later, NULL)))
            return false;
    }
    return true;
}

void backlog_place_draft(Backlog *backlog, Change *draft)
{
    if (draft->stored || !draft->queued.data)
        return;
    char *path = draft->at ? tree_entry_path(backlog->tree, draft->at) : NULL;
    if (path) {
        g_free(draft->path);
        draft->path = path;
    }
    if (!draft->queued.next)
        return;
    g_hash_table_remove(backlog->by_number, draft);
    draft->number = journal_next_number(backlog->journal);
    g_hash_table_add(backlog->by_number, draft);
    g_queue_unlink(&backlog->changes, &draft->queued);
    g_queue_push_tail_link(&backlog->changes, &draft->queued);
    g_queue_remove(&draft->subject->changes, draft);
    g_queue_push_tail(&draft->subject->changes, draft);
    if (draft->at)
        draft->at->last_change = draft->number;
}

bool backlog_make_whole(Backlog *backlog, Change *patch)
{
    Content *content = patch->node ? patch->node->content : NULL;
    if (!content || content_fill_layer(content, patch->layer) != 0)
        return false;
    patch->kind = CHANGE_PUT;
    patch->victim = base_ref(patch->subject);
    backlog_recount(backlog, patch);
    return true;
}

const GList *backlog_first(const Backlog *backlog)
{
    return backlog->changes.head;
}

const GList *backlog_last(const Backlog *backlog)
{
    return backlog->changes.tail;
}

Change *backlog_find(const Backlog *backlog, guint64 number)
{
    return g_hash_table_lookup(backlog->by_number, &number);
}

BacklogTotals backlog_totals(const Backlog *backlog)
{
    return (BacklogTotals){backlog->changes.length, backlog->held, backlog->bytes};
}

char *backlog_sandbox_path(const Backlog *backlog, const Node *node)
{
    char *path = tree_path(backlog->tree, node);
    if (!path || !backlog->moves || tree_path_is_settled(node, G_MAXUINT64))
        return path;
    for (const GList *item = backlog->changes.tail; item; item = item->prev) {
        const Change *change = item->data;
        if (change_has_source_path(change) && change->node &&
            change_path_is_within(path, change->path)) {
            char *earlier = g_strconcat(change->source, path + strlen(change->path), NULL);
            g_free(path);
            path = earlier;
        }
    }
    return path;
}

Revision revision_begin(Backlog *backlog)
{
    return (Revision){backlog, g_ptr_array_new(), g_ptr_array_new(), g_ptr_array_new(),
                      g_array_new(FALSE, FALSE, sizeof(guint64))};
}

static Change *change_new(Revision *revision, guint64 number, ChangeKind kind, Node *node)
{
    Change *change = g_new(Change, 1);
    *change = (Change){
        .number = number,
        .born = number,
        .kind = kind,
        .node = node ? tree_hold(node) : NULL,
        .made_at = g_get_real_time() / G_USEC_PER_SEC,
        .session = callers_session(revision->backlog),
    };
    g_ptr_array_add(revision->added, change);
    return change;
}

Change *revision_add(Revision *revision, ChangeKind kind, Node *node, Entry *at)
{
    Backlog *backlog = revision->backlog;
    Change *change = change_new(revision, journal_next_number(backlog->journal), kind, node);
    change->at = at ? tree_pin(at) : NULL;
    change->path = at ? tree_entry_path(backlog->tree, at) : g_strdup(".");
    if (node) {
        change->subject = backlog_base(backlog, node);
        change->mode = node->attr.mode;
        change->mtime = node->attr.mtime;
    }
    return change;
}

Change *revision_replace(Revision *revision, Change *former, ChangeKind kind)
{
    Change *change = change_new(revision, former->number, kind, NULL);
    change->flags = former->flags & CHANGE_OVERRIDES;
    return change;
}

void revision_drop(Revision *revision, Change *change)
{
    g_ptr_array_add(revision->dropped, change);
    if (change->stored)
        g_array_append_val(revision->deleted_rows, change->number);
}

void revision_store(Revision *revision, Change *change)
{
    Backlog *backlog = revision->backlog;
    backlog_place_draft(backlog, change);
    if (change->queued.data && backlog->caller && change->session != callers_session(backlog))
        change->session = 0;
    g_ptr_array_add(revision->stored, change);
}

/* Whoever waited for a dropped change now waits for the one that took its place. */
static void inherit(Change *heir, const GPtrArray *dropped)
{
    for (guint i = 0; i < dropped->len; i++) {
        const Change *former = dropped->pdata[i];
        heir->born = MIN(heir->born, former->born);
        heir->made_at = MIN(heir->made_at, former->made_at);
        heir->urgency = MAX(heir->urgency, former->urgency);
        heir->durable |= former->durable;
        heir->session = heir->session == former->session ? heir->session : 0;
    }
}

static int write_revision(Revision *revision)
{
    int result = 0;
    for (guint i = 0; i < revision->stored->len && !result; i++) {
        Change *change = revision->stored->pdata[i];
        if (!change->path || strlen(change->path) >= PATH_MAX)
            result = change->path ? -ENAMETOOLONG : -ESTALE;
        else if (change->layer)
            result = layer_seal(change->layer);
        if (!result && change->layer && !change_path_is_hidden(change->path))
            layer_label(change->layer, change->path);
    }
    if (result || (!revision->stored->len && !revision->deleted_rows->len))
        return result;
    return journal_write(revision->backlog->journal,
                         &(JournalWrite){
                             .stored = revision->stored,
                             .deleted = revision->deleted_rows,
                             .frees_space = !revision->stored->len || revision->dropped->len,
                         });
}

static void apply_revision(Revision *revision)
{
    Backlog *backlog = revision->backlog;
    for (guint i = 0; i < revision->added->len; i++) {
        Change *change = revision->added->pdata[i];
        enqueue(backlog, change, backlog_find(backlog, change->number));
    }
    for (guint i = 0; i < revision->stored->len; i++) {
        Change *change = revision->stored->pdata[i];
        change->stored = true;
        change_retry(change);
        inherit(change, revision->dropped);
    }
    for (guint i = 0; i < revision->dropped->len; i++) {
        Change *change = revision->dropped->pdata[i];
        if (change->layer)
            change->layer->preserved = false;
        dequeue(backlog, change);
    }
}

int revision_commit(Revision *revision)
{
    for (guint i = 0; i < revision->added->len; i++) {
        Change *change = revision->added->pdata[i];
        if (change_meets_closed_folder(change, revision->backlog->serves_root))
            change->flags |= CHANGE_OVERRIDES;
        if (change->state != CHANGE_DRAFT)
            revision_store(revision, change);
    }
    int result = write_revision(revision);
    if (!result)
        apply_revision(revision);
    for (guint i = 0; result && i < revision->added->len; i++)
        change_free(revision->backlog, revision->added->pdata[i]);
    g_ptr_array_unref(revision->added);
    g_ptr_array_unref(revision->dropped);
    g_ptr_array_unref(revision->stored);
    g_array_unref(revision->deleted_rows);
    return result;
}

guint64 backlog_note_litter(Backlog *backlog, const Entry *hidden)
{
    g_autofree char *path = tree_entry_path(backlog->tree, hidden);
    Change litter = {
        .number = journal_next_number(backlog->journal),
        .kind = CHANGE_UNLINK,
        .flags = CHANGE_LITTER,
        .path = path,
        .made_at = g_get_real_time() / G_USEC_PER_SEC,
    };
    g_autoptr(GPtrArray) stored = g_ptr_array_new();
    g_ptr_array_add(stored, &litter);
    return path && !journal_write(backlog->journal, &(JournalWrite){.stored = stored})
               ? litter.number
               : 0;
}

static void set_batch(Change *change, guint64 batch, const char *work)
{
    change_set_state(change, batch ? CHANGE_SENT : CHANGE_READY);
    change->batch = batch;
    change->is_returning = false;
    g_free(change->work);
    change->work = g_strdup(work);
}

int backlog_mark_sent(Backlog *backlog, GPtrArray *changes, guint64 batch, const char *work)
{
    for (guint i = 0; i < changes->len; i++)
        set_batch(changes->pdata[i], batch, work);
    /* Durable, or after a power cut the changes would pass for unsent and be applied again. */
    int result = journal_write(backlog->journal, &(JournalWrite){.stored = changes,
                                                                 .deleted = backlog->owed_rows,
                                                                 .batch = batch,
                                                                 .frees_space = true});
    if (!result)
        g_array_set_size(backlog->owed_rows, 0);
    for (guint i = 0; result && i < changes->len; i++)
        set_batch(changes->pdata[i], 0, NULL);
    return result;
}

/* Has the pieces of a spill sent again. Returns whether they are all still here. */
static bool resend_pieces(Backlog *backlog, const Base *file, GPtrArray *to_store)
{
    const GList *item = file ? file->changes.head : NULL;
    bool has_pieces = false;
    for (; item && ((Change *)item->data)->state == CHANGE_DELIVERED; item = item->next) {
        Change *piece = item->data;
        change_set_state(piece, CHANGE_READY);
        backlog_recount(backlog, piece);
        if (piece->flags & CHANGE_DAMAGED)
            set_held(backlog, piece, EIO, BACKLOG_DAMAGED_CAUSE);
        g_ptr_array_add(to_store, piece);
        has_pieces = true;
    }
    return has_pieces;
}

static void take_back(Backlog *backlog, const Outcome *outcome, GPtrArray *to_store)
{
    Change *change = outcome->change;
    guint64 batch = change->batch;
    set_batch(change, 0, NULL);
    g_ptr_array_add(to_store, change);
    if (outcome->unsure)
        change->flags |= CHANGE_DOUBTFUL;
    if (outcome->partial)
        outcome_take_partial(outcome);
    bool can_repeat =
        outcome->lost ? resend_pieces(backlog, change->subject, to_store) : outcome->again;
    if (outcome->error && !(can_repeat && ++change->misses < MOST_MISSES)) {
        set_held(backlog, change, outcome->error, outcome->cause);
        change->refused_in = batch;
        change->misses = 0;
        change->was_examined = change->needs_folders = change->is_in_place = false;
        if (change->asked_again)
            change_retry(change);
        else
            change->urgency = URGENCY_NONE;
    }
    if ((change->flags & CHANGE_DAMAGED) && change->state != CHANGE_HELD)
        set_held(backlog, change, EIO, BACKLOG_DAMAGED_CAUSE);
    change->asked_again = false;
}

/* The pieces of a spill stay until it has its name, unless the first has been let go. */
static bool is_kept_piece(const Change *change)
{
    if (!change_is_piece(change))
        return false;
    const GList *before = g_queue_find(&change->subject->changes, change)->prev;
    return before ? ((const Change *)before->data)->state == CHANGE_DELIVERED
                  : change->kind == CHANGE_PUT;
}

static void keep_piece(Backlog *backlog, Change *piece, GPtrArray *to_store)
{
    piece->flags &= ~CHANGE_DOUBTFUL;
    change_set_state(piece, CHANGE_DELIVERED);
    piece->batch = 0;
    piece->asked_again = piece->is_returning = false;
    g_clear_pointer(&piece->work, g_free);
    set_held(backlog, piece, 0, NULL);
    backlog_recount(backlog, piece);
    g_ptr_array_add(to_store, piece);
}

static void write_owed_rows(Backlog *backlog, JournalWrite *write)
{
    write->deleted = backlog->owed_rows;
    write->frees_space = true;
    if (journal_write(backlog->journal, write) == 0)
        g_array_set_size(backlog->owed_rows, 0);
}

bool backlog_release_pieces(Backlog *backlog, Base *file)
{
    guint count = 0;
    for (const GList *item = file ? file->changes.head : NULL;
         item && ((Change *)item->data)->state == CHANGE_DELIVERED; item = item->next, count++)
        g_array_append_val(backlog->owed_rows, ((Change *)item->data)->number);
    if (count)
        write_owed_rows(backlog, &(JournalWrite){0});
    for (guint i = 0; i < count; i++) {
        Change *piece = file->changes.head->data;
        piece->layer->preserved = false;
        if (piece->node && piece->node->content)
            content_settle_layer(piece->node->content, piece->layer);
        dequeue(backlog, piece);
    }
    return count > 0;
}

void backlog_doubt_all(Backlog *backlog)
{
    g_autoptr(GPtrArray) changes = g_ptr_array_new();
    for (const GList *item = backlog->changes.head; item; item = item->next) {
        Change *change = item->data;
        if (change->state != CHANGE_SENT && change->state != CHANGE_DELIVERED) {
            change->flags |= CHANGE_DOUBTFUL;
            g_ptr_array_add(changes, change);
        }
    }
    write_owed_rows(backlog, &(JournalWrite){.stored = changes});
}

void backlog_settle(Backlog *backlog, const Outcome *outcomes, guint count, gint64 now,
                    guint64 tick)
{
    g_autoptr(GPtrArray) staying = g_ptr_array_new();
    g_autoptr(GPtrArray) bases = g_ptr_array_new();
    g_autoptr(GArray) aliases = g_array_new(FALSE, FALSE, sizeof(InodeAlias));
    JournalWrite write = {.stored = staying, .bases = bases, .aliases = aliases};
    g_autofree bool *ours = g_new0(bool, count);
    g_autofree bool *ends = g_new0(bool, count);
    for (guint i = 0; i < count; i++) {
        Change *change = outcomes[i].change;
        if (!outcomes[i].applied) {
            take_back(backlog, &outcomes[i], staying);
            continue;
        }
        ours[i] = !change->subject || outcome_is_ours(&outcomes[i]);
        outcome_move_bases(&outcomes[i], ours[i], backlog->tree, backlog->journal, &write);
        ends[i] = !is_kept_piece(change);
        if (ends[i])
            g_array_append_val(backlog->owed_rows, change->number);
        else
            keep_piece(backlog, change, staying);
    }
    write_owed_rows(backlog, &write);
    for (guint i = 0; i < count; i++) {
        Change *change = outcomes[i].change;
        if (!ends[i])
            continue;
        backlog_release_pieces(backlog, change->subject);
        if (change->layer)
            change->layer->preserved = false;
        outcome_take_flush(&outcomes[i]);
        if (change->node)
            outcome_update_node(&outcomes[i], ours[i], now, tick);
        /* What was to go is still there. */
        if (change->kind == CHANGE_RMDIR && outcomes[i].differed && change->at)
            tree_distrust(change->at->parent);
        dequeue(backlog, change);
    }
}

static void vacate(Backlog *backlog, Entry *entry)
{
    tree_pin(entry);
    tree_lose_name(backlog->tree, entry);
    tree_unpin(backlog->tree, entry);
}

/* The node shows what will now never be. Its names are looked up again, as other nodes. */
static void disown(Backlog *backlog, const Change *change)
{
    Node *node = change->node;
    if (node && node->directory && change->kind == CHANGE_ATTR) {
        tree_distrust(node);
        tree_distrust_names(node);
        return;
    }
    for (Entry *entry; node && (entry = tree_visible_name(node));)
        vacate(backlog, entry);
    if (change->at)
        freshness_lose_names(&change->at->parent->directory->fresh);
    if (change->from)
        freshness_lose_names(&change->from->parent->directory->fresh);
}

int backlog_discard(Backlog *backlog, GPtrArray *changes)
{
    g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, sizeof(guint64));
    for (guint i = 0; i < changes->len; i++)
        g_array_append_val(rows, ((Change *)changes->pdata[i])->number);
    int result =
        journal_write(backlog->journal, &(JournalWrite){.deleted = rows, .frees_space = true});
    for (guint i = 0; i < changes->len && !result; i++) {
        Change *change = changes->pdata[i];
        if (change->layer)
            change->layer->preserved = false;
        disown(backlog, change);
        dequeue(backlog, change);
    }
    return result;
}
