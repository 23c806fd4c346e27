#include "cache/backlog/fold.h"

#include "cache/tree/programs.h"
#include "cache/write/open_state.h"

bool fold_is_allowed(const Revision *revision, const Change *change, const Change *next)
{
    return change_is_foldable(change) &&
           (change_is_held(change) || backlog_is_latest(change, next, revision));
}

/* Whether all that the pending changes to the node do is to bring a new file to a free name. */
static bool is_unknown_to_sandbox(const Node *node)
{
    const GList *first = node->base ? node->base->changes.head : NULL;
    for (const GList *item = first; item; item = item->next) {
        const Change *change = item->data;
        /* SQLite's rollback journal must be there while the database is written. */
        bool is_needed = change->durable && change->locks;
        if (!change_is_foldable(change) || change->kind == CHANGE_LINK || is_needed ||
            (change->victim && change->victim != change->subject))
            return false;
    }
    return first && change_creates(first->data);
}

static bool has_pinned_entries(const Node *directory)
{
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, directory->directory->entries);
    for (gpointer entry; g_hash_table_iter_next(&entries, NULL, &entry);) {
        if (((const Entry *)entry)->pins)
            return true;
    }
    return false;
}

void fold_pass_on_unseen(const Change *dropped)
{
    Base *overwritten = dropped->victim ? dropped->victim : dropped->subject;
    if (overwritten && (dropped->flags & CHANGE_OVER_UNSEEN))
        overwritten->has_unseen_writes = true;
}

typedef enum {
    END_UNSEEN, /* the sandbox never learns of the file, so its changes go wherever they stand */
    END_REMOVED,
    END_REPLACED,
} End;

/* Without a rename, its source would vanish while its destination is still as it was. */
static bool may_unwind(const Revision *revision, const Change *change, End end)
{
    bool is_unseen =
        end == END_UNSEEN || (end == END_REMOVED && change->kind == CHANGE_LINK && !change->victim);
    if (is_unseen || change_path_is_hidden(change->path) || change_is_held(change))
        return true;
    bool must_arrive = change->kind == CHANGE_RENAME && (change->victim || end == END_REPLACED);
    return !must_arrive && fold_is_allowed(revision, change, NULL);
}

/* `newest` is the last change to the node that happened under the name `entry`. */
static Base *unwind(Revision *revision, Node *node, const GList *newest, const Entry *entry,
                    End end)
{
    bool dies = node->directory ? !has_pinned_entries(node) : node->attr.links <= 1;
    for (const GList *item = newest; item && change_is_foldable(item->data); item = item->prev) {
        Change *change = item->data;
        if (!may_unwind(revision, change, end))
            break;
        if (change->kind == CHANGE_LINK && (item != newest || change->at != entry))
            break;
        if (change->kind != CHANGE_LINK && !dies)
            break;
        if (change->kind == CHANGE_RENAME && (node->directory || change->at != entry))
            break;
        if (change_creates(change) && change->at != entry)
            break;

        fold_pass_on_unseen(change);
        revision_drop(revision, change);
        Base *left_behind = change->kind == CHANGE_RENAME
                                ? unwind(revision, node, item->prev, change->from, end)
                                : NULL;
        if (left_behind) {
            Change *removal = revision_replace(revision, change, CHANGE_UNLINK);
            removal->path = g_strdup(change->source);
            removal->at = tree_pin(change->from);
            removal->victim = left_behind;
        }
        if (change_creates(change) || change->kind == CHANGE_LINK || change->kind == CHANGE_RENAME)
            return base_ref(change->victim);
    }
    return backlog_base(revision->backlog, node);
}

Base *fold_removal(Revision *revision, Entry *entry, bool is_replaced)
{
    Node *node = entry->node;
    End end = is_unknown_to_sandbox(node) ? END_UNSEEN : END_REMOVED;
    return unwind(revision, node, node->base ? node->base->changes.tail : NULL, entry,
                  is_replaced ? END_REPLACED : end);
}

Base *fold_vacancy(Revision *revision, Entry *entry, guint64 vacated_by, const Change *draft)
{
    Change *last = backlog_find(revision->backlog, vacated_by);
    if (!last || !change_is_foldable(last) || g_ptr_array_find(revision->dropped, last, NULL))
        return NULL;
    /* vim syncs its swap file between renaming the old file aside and making the new one. */
    bool begins_save = last->kind == CHANGE_RENAME && programs_is_backup(last->path);
    if (!begins_save && !fold_is_allowed(revision, last, draft && draft->stored ? draft : NULL))
        return NULL;
    if (last->kind == CHANGE_UNLINK && last->at == entry) {
        revision_drop(revision, last);
        return base_ref(last->victim);
    }
    /* Later changes to the file would reach it under both names, so it must be the last. */
    if (last->kind != CHANGE_RENAME || last->from != entry || !last->node ||
        !S_ISREG(last->node->attr.mode) || !attr_owned(&last->node->attr) ||
        g_queue_peek_tail(&last->subject->changes) != last)
        return NULL;
    revision_drop(revision, last);
    Change *link = revision_replace(revision, last, CHANGE_LINK);
    link->flags |= CHANGE_BACKUP;
    /* It waits only for as long as its successor is a draft. */
    link->not_before = g_get_monotonic_time();
    link->path = g_strdup(last->path);
    link->source = g_strdup(last->source);
    link->mode = last->mode;
    link->error = last->error;
    link->cause = g_strdup(last->cause);
    link->node = tree_hold(last->node);
    link->at = tree_pin(last->at);
    link->from = tree_pin(last->from);
    link->subject = base_ref(last->subject);
    link->victim = base_ref(last->victim);
    return base_ref(last->subject);
}

static bool has_successor(const Change *backup)
{
    const Node *occupant = backup->from ? backup->from->node : NULL;
    if (occupant && occupant->open && occupant->open->spill_victim == backup->subject)
        return true;
    for (const GList *item = backup->queued.next; item; item = item->next) {
        const Change *later = item->data;
        if (later->victim == backup->subject && g_strcmp0(later->path, backup->source) == 0)
            return !change_is_held(later);
    }
    return false;
}

void fold_orphaned_backups(const GPtrArray *changes)
{
    for (guint i = 0; i < changes->len; i++) {
        Change *change = changes->pdata[i];
        if ((change->flags & CHANGE_BACKUP) && !has_successor(change))
            change->flags |= CHANGE_COPIES;
    }
}

Change *fold_sole_creation(const Node *node)
{
    if (node->directory || !node->base || node->base->changes.length != 1)
        return NULL;
    Change *change = node->base->changes.head->data;
    return change_is_foldable(change) && change_creates(change) && !change->victim ? change : NULL;
}

Change *fold_move_creation(Revision *revision, Change *creation, Entry *entry)
{
    Change *moved = revision_add(revision, creation->kind, creation->node, entry);
    moved->flags = creation->flags & ~CHANGE_APPENDS;
    moved->source = g_strdup(creation->source);
    moved->layer = creation->layer ? layer_ref(creation->layer) : NULL;
    return moved;
}

void fold_rewrite(Revision *revision, Change *put)
{
    for (const GList *item = g_queue_find(&put->subject->changes, put)->prev; item;
         item = item->prev) {
        Change *earlier = item->data;
        if (!fold_is_allowed(revision, earlier, put) || earlier->kind > CHANGE_ATTR ||
            earlier->at != put->at)
            return;
        /* The directory has been closed since the file was made in it. */
        if (change_creates(earlier) && !attr_allows(&put->at->parent->attr, W_OK))
            return;
        put->flags |= earlier->flags & (CHANGE_SETS_MODE | CHANGE_OVER_UNSEEN);
        revision_drop(revision, earlier);
        if (change_creates(earlier)) {
            base_unref(revision->backlog, put->victim);
            put->victim = base_ref(earlier->victim);
            return;
        }
    }
}

static bool covers(const Ranges *outer, const Ranges *inner)
{
    for (guint i = 0; i < inner->count; i++) {
        guint64 end = inner->items[i].end;
        if (!ranges_probe(outer, inner->items[i].start, &end) || end < inner->items[i].end)
            return false;
    }
    return true;
}

void fold_patch(Revision *revision, Change *patch)
{
    const GList *before = g_queue_find(&patch->subject->changes, patch)->prev;
    Change *earlier = before ? before->data : NULL;
    /* One that grew the file made the bytes that this one keeps. */
    if (earlier && earlier->kind == CHANGE_PATCH && fold_is_allowed(revision, earlier, patch) &&
        !earlier->flags && !patch->flags && earlier->at == patch->at &&
        earlier->layer->keep == earlier->layer->size &&
        covers(&patch->layer->written, &earlier->layer->written))
        revision_drop(revision, earlier);
}
