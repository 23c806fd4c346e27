#include "cache/verdict.h"

#include "cache/inodes.h"

/* Allows for a filesystem that keeps coarser times than nanoseconds. */
static bool is_rounding_of(struct timespec found, struct timespec set)
{
    for (long unit = 1; unit <= 1000000000; unit *= 10) {
        if (found.tv_sec == set.tv_sec && found.tv_nsec == set.tv_nsec / unit * unit)
            return true;
    }
    return false;
}

bool verdict_is_ours(const Verdict *verdict)
{
    const Change *change = verdict->change;
    const Attr *before = &change->subject->attr;
    const Attr *after = &verdict->attr;
    if (verdict->differed || !verdict->has_attr)
        return false;
    if (!S_ISREG(after->mode))
        return true;
    bool sets_mtime = change->layer || (change->flags & CHANGE_SETS_MTIME);
    bool mtime_fits = sets_mtime ? !attr_owned(after) ||
                                       is_rounding_of(after->mtime, change->mtime) || !change->layer
                                 : time_equal(after->mtime, before->mtime);
    return mtime_fits && after->size == (change->layer ? change->layer->size : before->size);
}

void verdict_move_bases(const Verdict *verdict, bool ours, Tree *tree, Journal *journal,
                        JournalWrite *write)
{
    const Change *change = verdict->change;
    Base *subject = change->subject;
    if (change->victim && change->victim != subject) {
        change->victim->attr.ctime = (struct timespec){0};
        g_ptr_array_add(write->bases, change->victim);
    }
    if (!subject)
        return;
    bool starts_afresh = change->kind == CHANGE_PUT || verdict->rescued;
    subject->tainted = (subject->tainted && !starts_afresh) || (!ours && !verdict->rescued);
    subject->exists = true;
    if (change->layer || !ours)
        subject->digest[0] = '\0';
    if (verdict->has_attr) {
        subject->attr = verdict->attr;
        if (subject->node && change->node)
            inodes_move(tree, journal, change->node, &verdict->attr, write->aliases);
    }
    g_ptr_array_add(write->bases, subject);
}

void verdict_update_node(const Verdict *verdict, bool ours, gint64 now, guint64 tick)
{
    const Change *change = verdict->change;
    Node *node = change->node;
    /* A spill has since made the node another file. */
    if (node->base != change->subject)
        return;
    if (node->content && change->layer)
        content_settle_layer(node->content, change->layer);
    node->settled = tick;
    if (change->kind == CHANGE_MKDIR) {
        node->directory->unborn = false;
        node->directory->fresh_at = now;
        node->directory->scanned = tick;
        node->directory->listed &= ours;
    }
    if (ours)
        return;
    if (node->content)
        content_forget(node->content);
    node->tainted = change->kind == CHANGE_RENAME && verdict->differed && S_ISREG(node->attr.mode);
    /* With the sandbox's version kept, the writer is not stale for its next write. */
    node->edits += !verdict->rescued;
    node->generation++;
    tree_distrust_names(node);
}

void verdict_take_partial(const Verdict *verdict)
{
    Change *change = verdict->change;
    Base *subject = change->subject;
    guint64 bytes = change->layer ? ranges_total(&change->layer->written) : 0;
    bool appends = change->layer && (change->flags & CHANGE_APPENDS);
    change->arrived = appends ? MIN(verdict->arrived, change->layer->size) : 0;
    if (!subject || !subject->exists || !verdict->has_attr)
        return;
    bool has_foreign_bytes =
        (verdict->differed && !verdict->rescued) ||
        (appends && verdict->attr.size != change->layer->size - bytes + change->arrived);
    subject->tainted = has_foreign_bytes || (subject->tainted && appends);
    subject->attr = verdict->attr;
    subject->digest[0] = '\0';
    change->flags &= ~CHANGE_STALE;
    if (subject->node && subject->node->content)
        content_forget(subject->node->content);
}

void verdict_take_flush(const Verdict *verdict)
{
    const Change *change = verdict->change;
    Node *nodes[] = {change->node, change->at ? change->at->parent : NULL};
    if (change->from)
        change->from->parent->flushed = false;
    for (gsize i = 0; i < G_N_ELEMENTS(nodes); i++) {
        if (nodes[i])
            nodes[i]->flushed = verdict->flushed;
    }
    Node *waited_for = nodes[0] ? nodes[0] : nodes[1];
    if (waited_for && verdict->flush_failed)
        waited_for->flush_failed = true;
}
