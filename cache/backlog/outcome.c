#include "cache/backlog/outcome.h"

#include "cache/tree/pages.h"
#include "cache/tree/programs.h"
#include "cache/write/inodes.h"

/* Allows for a filesystem that keeps coarser times than nanoseconds. */
static bool is_rounding_of(struct timespec found, struct timespec set)
{
    for (long unit = 1; unit <= 1000000000; unit *= 10) {
        if (found.tv_sec == set.tv_sec && found.tv_nsec == set.tv_nsec / unit * unit)
            return true;
    }
    return false;
}

bool outcome_is_ours(const Outcome *outcome)
{
    const Change *change = outcome->change;
    const Attr *before = &change->subject->attr;
    const Attr *after = &outcome->attr;
    if (outcome->differed || !outcome->has_attr)
        return false;
    bool is_new = change_replaces_all(change);
    if (!is_new && change->subject->has_unseen_writes)
        return false;
    if (!S_ISREG(after->mode))
        return true;
    /* When overlayfs copies up one name of several, that becomes a file of its own. */
    if (!is_new && !change_ends_spill(change) && !(change->flags & CHANGE_COPIES) &&
        before->links < 2 && !attr_may_be_same_file(before, after))
        return false;
    bool sets_mtime = change->layer || (change->flags & CHANGE_SETS_MTIME);
    bool mtime_fits = sets_mtime ? !attr_owned(after) ||
                                       is_rounding_of(after->mtime, change->mtime) || !change->layer
                                 : time_equal(after->mtime, before->mtime);
    return mtime_fits && after->size == (change->layer ? change->layer->size : before->size);
}

void outcome_move_bases(const Outcome *outcome, bool ours, Tree *tree, Journal *journal,
                        JournalWrite *write)
{
    const Change *change = outcome->change;
    Base *subject = change->subject;
    if (change->victim && change->victim != subject) {
        change->victim->attr.ctime = (struct timespec){0};
        change->victim->attr.links = MAX(change->victim->attr.links, 2) - 1;
        g_ptr_array_add(write->bases, change->victim);
    }
    if (!subject)
        return;
    subject->has_unseen_writes = !ours;
    subject->exists = true;
    if (change->layer || !ours)
        subject->digest[0] = '\0';
    if (outcome->has_attr) {
        subject->attr = outcome->attr;
        bool is_placed = ours || change_creates(change) || change->kind == CHANGE_PUT;
        if (subject->node && change->node && (is_placed || change->node->directory))
            inodes_move(tree, journal, change->node, &outcome->attr, write->aliases);
        else if (subject->node && change->node &&
                 !attr_same_file(&change->node->attr, &outcome->attr))
            inodes_renumber(tree, journal, change->node, &outcome->attr);
    }
    g_ptr_array_add(write->bases, subject);
}

void outcome_update_node(const Outcome *outcome, bool ours, gint64 now, guint64 tick)
{
    const Change *change = outcome->change;
    Node *node = change->node;
    /* A spill has since made the node another file. */
    if (node->base != change->subject)
        return;
    if (node->content && change->layer)
        content_settle_layer(node->content, change->layer);
    node->settled = tick;
    if (change->kind == CHANGE_MKDIR)
        freshness_make_born(&node->directory->fresh, ours, now, tick);
    if (ours)
        return;
    /* A patch that follows needs the bytes that it was written over. */
    if (node->content && !base_has_patch(change->subject, change))
        content_forget(node->content);
    node->has_unseen_writes = change->kind == CHANGE_RENAME && S_ISREG(node->attr.mode);
    node->edits++;
    pages_outdate(node);
    node->changed_at = outcome->attr.ctime;
    node->is_unheard = true;
    tree_distrust_names(node);
}

void outcome_take_partial(const Outcome *outcome)
{
    Change *change = outcome->change;
    Base *subject = change->subject;
    guint64 bytes = change->layer ? ranges_total(&change->layer->written) : 0;
    bool appends = change->layer && (change->flags & CHANGE_APPENDS);
    change->arrived = appends ? MIN(outcome->arrived, bytes) : 0;
    if (!subject || !subject->exists || !outcome->has_attr)
        return;
    bool has_foreign_bytes =
        appends && outcome->attr.size != change->layer->size - bytes + change->arrived;
    subject->has_unseen_writes = has_foreign_bytes || (subject->has_unseen_writes && appends);
    subject->attr = outcome->attr;
    subject->digest[0] = '\0';
    change->flags &= ~CHANGE_OVER_UNSEEN;
    if (has_foreign_bytes && subject->node && subject->node->content)
        content_forget(subject->node->content);
}

void outcome_take_flush(const Outcome *outcome)
{
    const Change *change = outcome->change;
    Node *nodes[] = {change->node, change->at ? change->at->parent : NULL};
    if (change->from)
        change->from->parent->flushed = false;
    for (gsize i = 0; i < G_N_ELEMENTS(nodes); i++) {
        if (nodes[i])
            nodes[i]->flushed = outcome->flushed;
    }
    Node *waited_for = nodes[0] ? nodes[0] : nodes[1];
    if (waited_for && outcome->flush_failed)
        waited_for->flush_failed = true;
}

static bool is_version(const Attr *one, const Attr *other)
{
    return attr_same_file(one, other) && attr_same_writing(one, other);
}

/* Returns whether the change has moved the lock's path or version. */
static bool move_lock(const Outcome *outcome, bool ours, Lock *lock)
{
    const Change *change = outcome->change;
    bool is_rewrite = change->victim == change->subject || (change->flags & CHANGE_REWRITES);
    const Base *before = is_rewrite && change->victim ? change->victim : change->subject;
    g_autofree char *log = lock->expects_no_log ? programs_log_of(lock->path) : NULL;
    if (log && g_str_equal(change->path, log)) {
        lock->expects_no_log = change_removes(change);
    } else if (change->kind == CHANGE_RENAME && change_path_is_within(lock->path, change->source)) {
        g_autofree char *former = lock->path;
        lock->path = g_strconcat(change->path, former + strlen(change->source), NULL);
    } else if (!is_rewrite && change->victim && g_str_equal(change->path, lock->path)) {
        lock->version = (Attr){0};
    } else if (before && (ours || is_rewrite) && is_version(&before->attr, &lock->version) &&
               attr_same_file(&outcome->attr, &lock->version)) {
        lock->version = outcome->attr;
    } else {
        return false;
    }
    return true;
}

void outcome_move_locks(const Outcome *outcome, bool ours, const GQueue *locks, Journal *journal)
{
    for (const GList *item = locks->head; item; item = item->next) {
        Lock *lock = item->data;
        if (lock->version.mode && move_lock(outcome, ours, lock))
            lock->followed_at = journal_next_number(journal);
    }
}

/* The program opened the file on a cache that was older than its replacement. If it has read none
 * of it, that open might as well have come a moment later. */
static int take_locked_file(const Outcome *outcome, Tree *tree, Journal *journal)
{
    const LockOp *op = outcome->change->lock_op;
    Node *node = tree_find(tree, op->node_id);
    if (!node || attr_same_file(&node->attr, &outcome->attr))
        return 0;
    const Change *last = node->base ? g_queue_peek_tail(&node->base->changes) : NULL;
    if (!op->follows_name || !node->names || (last && last->number > outcome->change->number))
        return ESTALE;
    inodes_renumber(tree, journal, node, &outcome->attr);
    return 0;
}

void outcome_answer_lock(const Outcome *outcome, Tree *tree, Journal *journal, guint64 tick)
{
    LockOp *op = outcome->change->lock_op;
    Lock *lock = op->lock;
    op->answer = outcome->lock_answer;
    op->is_answered = true;
    op->answered_tick = tick;
    if (op->action == LOCK_SHARE)
        lock->mode = op->mode;
    if (op->action == LOCK_RELEASE)
        lock->is_held = false;
    if (op->action == LOCK_CONFIRM && !op->answer.was_held)
        lock_note_lapse(lock);
    if ((op->action != LOCK_TAKE && op->action != LOCK_CONFIRM) || op->answer.error)
        return;
    if (!S_ISREG(outcome->attr.mode))
        op->answer.error = ESTALE;
    else if (op->action == LOCK_TAKE)
        op->answer.error = take_locked_file(outcome, tree, journal);
    if (op->answer.error)
        return;
    lock->is_held = true;
    lock->mode = op->mode;
    if (op->action == LOCK_TAKE || attr_same_file(&lock->version, &outcome->attr))
        lock->version = outcome->attr;
    lock->followed_at = journal_next_number(journal);
}
