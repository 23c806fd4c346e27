#include "cache/backlog/backlog.h"

#include "cache/backlog/backlog_state.h"
#include "cache/tree/pages.h"

#include <errno.h>
#include <string.h>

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
            .has_unseen_writes = node->has_unseen_writes,
        };
        node->has_unseen_writes = false;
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
            pages_outdate_with_cache(node);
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
    g_clear_pointer(&change->lock_op, lock_op_unref);
    g_slist_free_full(change->locks, (GDestroyNotify)lock_unref);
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

void backlog_set_held(Backlog *backlog, Change *change, int error, const char *cause)
{
    backlog->held += (error != 0) - (change->error != 0);
    change->error = change->blocked = error;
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
    backlog->lock_changes += change->kind == CHANGE_LOCK;
    backlog->moving_changes += change_has_source_path(change);
    backlog_recount(backlog, change);
}

void backlog_dequeue(Backlog *backlog, Change *change)
{
    g_queue_unlink(&backlog->changes, &change->queued);
    if (backlog_find(backlog, change->number) == change)
        g_hash_table_remove(backlog->by_number, change);
    if (change->subject)
        g_queue_remove(&change->subject->changes, change);
    backlog->held -= change->error != 0;
    backlog->lock_changes -= change->kind == CHANGE_LOCK;
    backlog->moving_changes -= change_has_source_path(change);
    backlog->bytes -= change->bytes;
    change_free(backlog, change);
}

static void take_up(Backlog *backlog, Change *change)
{
    enqueue(backlog, change, NULL);
    if ((change->flags & CHANGE_DAMAGED) && change->state != CHANGE_DELIVERED &&
        change->state != CHANGE_SENT)
        backlog_set_held(backlog, change, EIO, BACKLOG_DAMAGED_CAUSE);
}

Backlog *backlog_new(Tree *tree, Journal *journal)
{
    Backlog *backlog = g_new0(Backlog, 1);
    g_autoptr(GPtrArray) changes = journal_load(journal, &backlog->locks);
    backlog->tree = tree;
    backlog->journal = journal;
    /* A change starts with its number. */
    backlog->by_number = g_hash_table_new(g_int64_hash, g_int64_equal);
    backlog->owed_rows = g_array_new(FALSE, FALSE, sizeof(guint64));
    /* A crash removal goes last: other changes may still write to what it removes. */
    for (int crash_removal = 0; crash_removal <= 1; crash_removal++) {
        for (guint i = 0; i < changes->len; i++) {
            Change *change = changes->pdata[i];
            if (((change->flags & CHANGE_CRASH_REMOVAL) != 0) == crash_removal)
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
        backlog_dequeue(backlog, change);
    }
    g_hash_table_destroy(backlog->by_number);
    g_array_unref(backlog->owed_rows);
    g_free(backlog);
}

void backlog_serve_root(Backlog *backlog)
{
    backlog->serves_root = true;
}

void backlog_set_observer(Backlog *backlog, LockObserver observer)
{
    backlog->observer = observer;
}

const GQueue *backlog_locks(const Backlog *backlog)
{
    return &backlog->locks;
}

Lock *backlog_new_lock(Backlog *backlog, bool is_flock, const char *path)
{
    return lock_new(&backlog->locks, journal_next_number(backlog->journal), is_flock, path);
}

void backlog_set_caller(Backlog *backlog, pid_t caller)
{
    backlog->caller = caller;
}

void backlog_note_caller(Backlog *backlog, Change *change)
{
    if (backlog->observer.add_locks && change->kind != CHANGE_LOCK)
        backlog->observer.add_locks(change, backlog->caller, backlog->observer.data);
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
    return (BacklogTotals){backlog->changes.length - backlog->lock_changes, backlog->held,
                           backlog->bytes};
}

char *backlog_sandbox_path(const Backlog *backlog, const Node *node)
{
    char *path = tree_path(backlog->tree, node);
    if (!path || !backlog->moving_changes || tree_path_is_settled(node, G_MAXUINT64))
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
        .sid = callers_session(revision->backlog),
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
    for (const GSList *item = former->locks; item; item = item->next)
        change_add_lock(change, item->data);
    return change;
}

Change *revision_add_lock(Revision *revision, LockOp *op, const char *path)
{
    Change *change =
        change_new(revision, journal_next_number(revision->backlog->journal), CHANGE_LOCK, NULL);
    change->lock_op = lock_op_ref(op);
    change->path = g_strdup(path);
    /* A write that is held must not land among the sandbox's readers later. */
    if (op->action == LOCK_SHARE)
        change_add_lock(change, op->lock);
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
    if (change->queued.data && backlog->caller && change->sid != callers_session(backlog))
        change->sid = 0;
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
        heir->sid = heir->sid == former->sid ? heir->sid : 0;
    }
}

/* A save over a change that is held for its lost lock may be built on that, and must stay with it.
 * A removal is how a user gives such a change up. */
static void inherit_locks(Change *heir, const GPtrArray *dropped)
{
    for (guint i = 0; i < dropped->len && heir->subject; i++) {
        for (const GSList *item = ((const Change *)dropped->pdata[i])->locks; item;
             item = item->next)
            change_add_lock(heir, item->data);
    }
}

static int write_revision(Revision *revision)
{
    int result = 0;
    for (guint i = 0; i < revision->stored->len && !result; i++) {
        Change *change = revision->stored->pdata[i];
        inherit_locks(change, revision->dropped);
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
        backlog_dequeue(backlog, change);
    }
}

int revision_commit(Revision *revision)
{
    for (guint i = 0; i < revision->added->len; i++) {
        Change *change = revision->added->pdata[i];
        if (change_meets_closed_folder(change, revision->backlog->serves_root))
            change->flags |= CHANGE_OVERRIDES;
        backlog_note_caller(revision->backlog, change);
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

guint64 backlog_note_crash_removal(Backlog *backlog, const Entry *hidden)
{
    g_autofree char *path = tree_entry_path(backlog->tree, hidden);
    Change crash_removal = {
        .number = journal_next_number(backlog->journal),
        .kind = CHANGE_UNLINK,
        .flags = CHANGE_CRASH_REMOVAL,
        .path = path,
        .made_at = g_get_real_time() / G_USEC_PER_SEC,
    };
    g_autoptr(GPtrArray) stored = g_ptr_array_new();
    g_ptr_array_add(stored, &crash_removal);
    return path && !journal_write(backlog->journal, &(JournalWrite){.stored = stored})
               ? crash_removal.number
               : 0;
}
