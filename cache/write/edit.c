#include "cache/write/edit.h"

#include "cache/backlog/fold.h"
#include "cache/tree/programs.h"
#include "cache/write/draft.h"
#include "cache/write/hidden.h"
#include "cache/write/open_file.h"
#include "cache/write/own_symlinks.h"

#include <errno.h>
#include <string.h>

/* Any rename may be the start of a save. One to a backup's name nearly always is. */
#define SUCCESSOR_WAIT (250 * G_TIME_SPAN_MILLISECOND)
#define BACKUP_WAIT (3 * G_TIME_SPAN_SECOND)

static Node *new_node(Cache *cache, const Node *parent, guint32 mode, const char *target)
{
    Attr attr = {
        .size = target ? strlen(target) : 0,
        .mtime = cache_time(cache),
        .device = parent->attr.device,
        .mode = mode | (S_ISDIR(mode) ? parent->attr.mode & S_ISGID : 0),
        .links = S_ISDIR(mode) ? 2 : 1,
        .access = ACCESS_OWNER | (tree_root(cache->tree)->attr.access & ACCESS_ROOT),
    };
    Node *node = tree_add_node(cache->tree, &attr, target);
    node->changed_at = attr.mtime;
    return node;
}

static void touch_directory(Cache *cache, Node *directory)
{
    directory->changed_at = directory->attr.mtime = cache_time(cache);
}

Node *edit_create(Cache *cache, Node *parent, const char *name, guint32 mode, ChangeFlags flags,
                  bool writes)
{
    Node *node = new_node(cache, parent, S_IFREG | (mode & 07777), NULL);
    Entry *entry = tree_pin_name(cache->tree, parent, name);
    open_file_acquire(cache, node, writes);
    draft_create(cache, node, entry, flags);
    tree_unpin(cache->tree, entry);
    touch_directory(cache, parent);
    return node;
}

int edit_make(Cache *cache, Node *parent, const char *name, guint32 mode, const char *target,
              ChangeFlags flags, Node **made)
{
    Node *node = tree_hold(new_node(cache, parent, mode, target));
    Entry *entry = tree_pin_name(cache->tree, parent, name);
    ChangeKind kind = S_ISDIR(mode) ? CHANGE_MKDIR : target ? CHANGE_SYMLINK : CHANGE_FIFO;
    Revision revision = revision_begin(cache->backlog);
    Change *change = revision_add(&revision, kind, node, entry);
    change->source = g_strdup(target);
    change->flags = flags;
    int result = revision_commit(&revision);
    if (!result) {
        tree_set_entry(cache->tree, entry, node);
        touch_directory(cache, parent);
        if (node->directory)
            freshness_make_unborn(&node->directory->fresh);
        *made = node;
    }
    tree_unpin(cache->tree, entry);
    tree_release(cache->tree, node);
    return result;
}

Node *edit_make_local(Cache *cache, Node *parent, const char *name, guint32 mode)
{
    Node *node = new_node(cache, parent, mode, NULL);
    node->is_local = true;
    Entry *entry = tree_pin_name(cache->tree, parent, name);
    tree_set_entry(cache->tree, entry, node);
    shown_forget(cache->shown, entry);
    tree_unpin(cache->tree, entry);
    return node;
}

static Change *add_move(Cache *cache, Revision *revision, ChangeKind kind, Entry *from, Entry *to)
{
    Change *change = revision_add(revision, kind, from->node, to);
    change->from = tree_pin(from);
    change->source = tree_entry_path(cache->tree, from);
    return change;
}

int edit_link(Cache *cache, Node *node, Node *parent, const char *name, ChangeFlags flags)
{
    int result = draft_finish(cache, node);
    if (result)
        return result;
    Entry *entry = tree_pin_name(cache->tree, parent, name);
    Revision revision = revision_begin(cache->backlog);
    if (!node->is_local)
        add_move(cache, &revision, CHANGE_LINK, tree_visible_name(node), entry)->flags = flags;
    result = revision_commit(&revision);
    if (!result) {
        g_autofree char *given = node->target ? own_symlinks_get(cache, node->names) : NULL;
        if (given)
            own_symlinks_set(cache, entry, given);
        tree_set_entry(cache->tree, entry, node);
        shown_forget(cache->shown, entry);
        node->attr.links++;
        node->changed_at = cache_time(cache);
        touch_directory(cache, parent);
    }
    tree_unpin(cache->tree, entry);
    return result;
}

/* Call before a file loses a name. */
static void mark_if_unseen(Cache *cache, Node *node)
{
    if (!shown_has_unseen_writes(cache->shown, node))
        return;
    if (node->base)
        node->base->has_unseen_writes = true;
    else
        node->has_unseen_writes = true;
}

static int prepare_removal(Cache *cache, Node *node)
{
    if (node->is_local)
        return 0;
    mark_if_unseen(cache, node);
    int result = draft_finish(cache, node);
    return result ? result : hidden_shelter(cache, node);
}

/* Call while the node is held, after it has lost a name. */
static void note_removal(Cache *cache, Node *node)
{
    node->changed_at = cache_time(cache);
    node->attr.links = node->directory ? 0 : MAX(node->attr.links, 1) - 1;
    node->unlinked = !tree_visible_name(node) && !node->attr.links;
}

/* git writes each object under a temporary name, links it, and removes that name. */
static bool fold_link_and_unlink(Cache *cache, Revision *revision, const Entry *entry)
{
    const GList *last = backlog_last(cache->backlog);
    Change *link = last ? last->data : NULL;
    if (!link || link->kind != CHANGE_LINK || link->from != entry || link->victim || link->flags ||
        !change_is_foldable(link) || link->subject->changes.length != 2 || link->at->hidden)
        return false;
    Change *creation = link->subject->changes.head->data;
    if (!change_is_foldable(creation) || !change_creates(creation) || creation->victim ||
        link->node != entry->node)
        return false;
    revision_drop(revision, link);
    revision_drop(revision, creation);
    fold_move_creation(revision, creation, link->at);
    return true;
}

int edit_remove(Cache *cache, Entry *entry)
{
    Node *node = tree_hold(entry->node);
    tree_pin(entry);
    int result = prepare_removal(cache, node);
    if (!result && !node->is_local) {
        Revision revision = revision_begin(cache->backlog);
        Base *victim = fold_link_and_unlink(cache, &revision, entry)
                           ? NULL
                           : fold_removal(&revision, entry, false);
        if (victim) {
            Change *removal = revision_add(
                &revision, node->directory ? CHANGE_RMDIR : CHANGE_UNLINK, NULL, entry);
            removal->victim = victim;
            removal->flags = node->open && node->open->hidden ? CHANGE_SHELTERED : 0;
        }
        result = revision_commit(&revision);
    }
    if (!result) {
        tree_set_entry(cache->tree, entry, NULL);
        shown_forget(cache->shown, entry);
        note_removal(cache, node);
        if (node->target)
            own_symlinks_set(cache, entry, NULL);
        if (!node->is_local)
            touch_directory(cache, entry->parent);
    }
    tree_unpin(cache->tree, entry);
    tree_release(cache->tree, node);
    return result;
}

gint64 edit_successor_wait(const char *name)
{
    return programs_is_backup(name) ? BACKUP_WAIT : SUCCESSOR_WAIT;
}

static int journal_rename(Cache *cache, Entry *from, Entry *to)
{
    Node *node = from->node;
    Revision revision = revision_begin(cache->backlog);
    const Change *vacating = backlog_find(cache->backlog, to->last_change);
    Change *creation = fold_sole_creation(node);
    if (creation)
        revision_drop(&revision, creation);
    Base *victim = NULL;
    if (to->node && !to->node->is_local)
        victim = fold_removal(&revision, to, true);
    else if (!node->directory && (!vacating || vacating->node != node))
        victim = fold_vacancy(&revision, to, to->last_change, NULL);

    Change *change = creation ? fold_move_creation(&revision, creation, to)
                              : add_move(cache, &revision, CHANGE_RENAME, from, to);
    change->victim = victim;
    if (!creation && S_ISREG(node->attr.mode) && !programs_ends_save(from->name, to->name))
        change->not_before = g_get_monotonic_time() + edit_successor_wait(to->name);
    return revision_commit(&revision);
}

int edit_rename(Cache *cache, Entry *from, Node *parent, const char *name)
{
    Node *node = from->node;
    tree_pin(from);
    Entry *to = tree_pin_name(cache->tree, parent, name);
    int result = node->is_local && to->node ? edit_remove(cache, to) : 0;
    Node *replaced = to->node ? tree_hold(to->node) : NULL;
    mark_if_unseen(cache, node);
    if (!result)
        result = draft_finish(cache, node);
    if (!result && replaced)
        result = prepare_removal(cache, replaced);
    if (!result && !node->is_local)
        result = journal_rename(cache, from, to);
    if (!result) {
        if (node->target || node->directory || (replaced && replaced->target))
            own_symlinks_move(cache, from, to);
        tree_set_entry(cache->tree, to, node);
        tree_set_entry(cache->tree, from, NULL);
        shown_forget(cache->shown, from);
        shown_forget(cache->shown, to);
        if (replaced)
            note_removal(cache, replaced);
        node->changed_at = cache_time(cache);
        touch_directory(cache, from->parent);
        touch_directory(cache, parent);
    }
    if (replaced)
        tree_release(cache->tree, replaced);
    tree_unpin(cache->tree, to);
    tree_unpin(cache->tree, from);
    return result;
}

int edit_exchange(Cache *cache, Entry *one, Entry *other)
{
    g_autofree char *name = g_strdup_printf(".exchange-%08x%08x", g_random_int(), g_random_int());
    Entry *aside = tree_pin_name(cache->tree, one->parent, name);
    Entry *const moving_changes[][2] = {
        {tree_pin(one), aside}, {tree_pin(other), one}, {aside, other}};
    guint64 before = journal_next_number(cache->journal);
    int result = 0;
    gsize made = 0;
    for (; made < G_N_ELEMENTS(moving_changes) && !result; made += !result)
        result = edit_rename(cache, moving_changes[made][0], moving_changes[made][1]->parent,
                             moving_changes[made][1]->name);
    for (int failure = 0; result && !failure && made-- > 0;)
        failure = edit_rename(cache, moving_changes[made][1], moving_changes[made][0]->parent,
                              moving_changes[made][0]->name);
    /* None of them begins a save, and they must leave together. */
    for (const GList *item = backlog_last(cache->backlog);
         item && ((const Change *)item->data)->number > before; item = item->prev)
        ((Change *)item->data)->not_before = 0;
    tree_unpin(cache->tree, aside);
    tree_unpin(cache->tree, one);
    tree_unpin(cache->tree, other);
    return result;
}

/* The unsent change that can carry the node's new attributes too. */
static Change *find_carrier(const Node *node, bool only_opens)
{
    Change *last = node->base ? g_queue_peek_tail(&node->base->changes) : NULL;
    if (!last || !change_is_foldable(last) || last->kind == CHANGE_LINK ||
        last->kind == CHANGE_RENAME)
        return NULL;
    /* A directory's attributes must follow the changes inside it, unless they cure those. */
    if (node->directory)
        return last->kind == CHANGE_ATTR &&
                       (backlog_is_latest(last, NULL, NULL) || (only_opens && last->blocked))
                   ? last
                   : NULL;
    return !last->stored || fold_is_allowed(NULL, last, NULL) ? last : NULL;
}

static bool is_open_to_owner(guint32 mode)
{
    return (mode & S_IRWXU) == S_IRWXU;
}

static int journal_attributes(Cache *cache, Node *node, ChangeFlags which, const Attr *attr)
{
    Revision revision = revision_begin(cache->backlog);
    Change *change = find_carrier(node, which == CHANGE_SETS_MODE && is_open_to_owner(attr->mode));
    bool is_new = !change;
    if (is_new) {
        change = revision_add(&revision, CHANGE_ATTR, node, node->names);
        change->flags = node->directory && is_open_to_owner(node->attr.mode) ? CHANGE_LOOSE : 0;
    } else if (change->stored || change->kind != CHANGE_PUT) {
        /* Of a whole file, nothing is in the journal before its close. */
        revision_store(&revision, change);
    }
    backlog_note_caller(cache->backlog, change);
    Change before = *change;
    change->flags |= which;
    if (!is_open_to_owner(attr->mode))
        change->flags &= ~CHANGE_LOOSE;
    change->mode = attr->mode;
    change->mtime = which & CHANGE_SETS_MTIME ? attr->mtime : change->mtime;
    int result = revision_commit(&revision);
    if (result && !is_new) {
        change->flags = before.flags;
        change->mode = before.mode;
        change->mtime = before.mtime;
    }
    return result;
}

int edit_set_attributes(Cache *cache, Node *node, ChangeFlags which, guint32 mode,
                        struct timespec mtime)
{
    Attr attr = node->attr;
    if (which & CHANGE_SETS_MODE)
        attr.mode = (attr.mode & S_IFMT) | (mode & 07777);
    if (which & CHANGE_SETS_MTIME)
        attr.mtime = mtime;
    /* What is being written inside a folder could not arrive once that is closed. */
    bool closes =
        node->directory && is_open_to_owner(node->attr.mode) && !is_open_to_owner(attr.mode);
    int result = closes ? open_file_finish_below(cache, node) : 0;
    /* rsync gives each file the same mode twice. */
    const Change *last = node->base ? g_queue_peek_tail(&node->base->changes) : NULL;
    bool is_said = which == CHANGE_SETS_MODE && last && (last->flags & CHANGE_SETS_MODE) &&
                   last->state != CHANGE_SENT && last->mode == attr.mode;
    if (!result && !node->unlinked && !node->is_local && !is_said)
        result = journal_attributes(cache, node, which, &attr);
    if (!result) {
        node->attr.mode = attr.mode;
        node->attr.mtime = attr.mtime;
        node->changed_at = cache_time(cache);
    }
    return result;
}
