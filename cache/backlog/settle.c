/* The part of backlog.h that marks changes as sent, settles their outcomes, and discards them. */
#include "cache/backlog/backlog.h"

#include "cache/backlog/backlog_state.h"

#include <errno.h>

/* A sandbox that spoils this many tries in a row is not going to stop. */
#define MOST_MISSES 10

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
            backlog_set_held(backlog, piece, EIO, BACKLOG_DAMAGED_CAUSE);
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
        backlog_set_held(backlog, change, outcome->error, outcome->cause);
        change->refused_in = batch;
        change->misses = 0;
        change->was_examined = change->needs_folders = change->is_in_place = false;
        if (change->asked_again)
            change_retry(change);
        else
            change->urgency = URGENCY_NONE;
    }
    if ((change->flags & CHANGE_DAMAGED) && change->state != CHANGE_HELD)
        backlog_set_held(backlog, change, EIO, BACKLOG_DAMAGED_CAUSE);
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
    backlog_set_held(backlog, piece, 0, NULL);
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
        backlog_dequeue(backlog, piece);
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
    JournalWrite write = {
        .stored = staying, .bases = bases, .aliases = aliases, .locks = &backlog->locks};
    g_autofree bool *ours = g_new0(bool, count);
    g_autofree bool *ends = g_new0(bool, count);
    for (guint i = 0; i < count; i++) {
        Change *change = outcomes[i].change;
        if (!outcomes[i].applied) {
            take_back(backlog, &outcomes[i], staying);
            continue;
        }
        ours[i] = !change->subject || outcome_is_ours(&outcomes[i]);
        if (change->lock_op)
            outcome_answer_lock(&outcomes[i], backlog->tree, backlog->journal, tick);
        else
            outcome_move_locks(&outcomes[i], ours[i], &backlog->locks, backlog->journal);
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
        if (change_removes(change) && outcomes[i].differed && change->at)
            tree_distrust(change->at->parent);
        backlog_dequeue(backlog, change);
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
    if (node && change->kind == CHANGE_LINK && (change->flags & CHANGE_EXCLUSIVE)) {
        node->attr.links -= change->at->node == node;
        vacate(backlog, change->at);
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
        backlog_dequeue(backlog, change);
    }
    return result;
}
