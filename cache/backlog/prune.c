#include "cache/backlog/prune.h"

#include "cache/backlog/fold.h"

static Change *find_removal(const Change *lock)
{
    for (const GList *item = lock->queued.next; item; item = item->next) {
        Change *change = item->data;
        if (change_removes(change) && change->victim == lock->subject &&
            g_str_equal(change->path, lock->path))
            return change;
    }
    return NULL;
}

void prune_stale_locks(Cache *cache)
{
    Revision revision = revision_begin(cache->backlog);
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        const Change *lock = item->data;
        if (!(lock->flags & CHANGE_EXCLUSIVE) || find_removal(lock))
            continue;
        Change *removal = revision_add(
            &revision, lock->kind == CHANGE_MKDIR ? CHANGE_RMDIR : CHANGE_UNLINK, NULL, NULL);
        g_free(removal->path);
        removal->path = g_strdup(lock->path);
        removal->victim = base_ref(lock->subject);
    }
    revision_commit(&revision);
}

static bool has_other_names(const Base *file)
{
    return file->exists && !S_ISDIR(file->attr.mode) && file->attr.links > 1;
}

static bool removes_directory(const Change *removal)
{
    return removal->kind == CHANGE_RMDIR || S_ISDIR(removal->mode);
}

static bool is_below(const char *path, const char *directory)
{
    return path && change_path_is_within(path, directory) && !g_str_equal(path, directory);
}

/* Whether a pending change needs the directory that `removal` removes. */
static bool is_used_before(const Change *removal)
{
    for (const GList *item = removal->queued.prev; item; item = item->prev) {
        const Change *change = item->data;
        if (is_below(change->path, removal->path) || is_below(change->source, removal->path))
            return true;
    }
    return false;
}

/* Whether the pending changes to `file` matter only to the name that `removal` takes from it. */
static bool ends_with(const Base *file, const Change *removal)
{
    if (file != removal->victim || has_other_names(file) ||
        (removes_directory(removal) && is_used_before(removal)))
        return false;
    for (const GList *item = file->changes.head; item; item = item->next) {
        const Change *change = item->data;
        bool may_have_run =
            change->state == CHANGE_SENT ||
            (change->flags & (CHANGE_DOUBTFUL | CHANGE_EXCLUSIVE)) == CHANGE_DOUBTFUL;
        if (may_have_run || change->state == CHANGE_DRAFT || change->kind >= CHANGE_LINK ||
            change->number > removal->number || !g_str_equal(change->path, removal->path))
            return false;
    }
    return file->changes.length > 0;
}

static void drop_file(Cache *cache, Base *file, Change *removal)
{
    Revision revision = revision_begin(cache->backlog);
    const Change *first = file->changes.head->data;
    Base *former = removal->victim;
    removal->victim = base_ref(change_creates(first) ? first->victim : former);
    for (const GList *item = file->changes.head; item; item = item->next) {
        fold_pass_on_unseen(item->data);
        revision_drop(&revision, item->data);
    }
    if (removal->victim || removal->subject)
        revision_store(&revision, removal);
    else
        revision_drop(&revision, removal);
    if (revision_commit(&revision) != 0) {
        base_unref(cache->backlog, removal->victim);
        removal->victim = base_ref(former);
    }
    base_unref(cache->backlog, former);
}

/* A lock name that the sandbox has refused, and whose caller has given up waiting for it. Moves
 * `next` past the removal if that follows at once. */
static bool drop_refused_link(Cache *cache, Change *link, const GList **next)
{
    bool is_refused = (link->flags & CHANGE_EXCLUSIVE) && link->state == CHANGE_HELD;
    Change *removal = is_refused ? find_removal(link) : NULL;
    if (!removal || removal->state == CHANGE_SENT)
        return false;
    if (*next == &removal->queued)
        *next = removal->queued.next;
    Revision revision = revision_begin(cache->backlog);
    revision_drop(&revision, link);
    revision_drop(&revision, removal);
    return revision_commit(&revision) == 0;
}

void prune_held(Cache *cache)
{
    g_autoptr(GHashTable) held = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (const GList *item = backlog_first(cache->backlog), *next; item; item = next) {
        Change *change = item->data;
        next = item->next;
        if (change->state == CHANGE_DRAFT)
            continue;
        if (change->kind == CHANGE_LINK && drop_refused_link(cache, change, &next))
            continue;
        bool removes =
            change->victim && change->victim != change->subject && change->state != CHANGE_SENT;
        Base *file = removes ? g_hash_table_lookup(held, change->path) : NULL;
        if (file && ends_with(file, change)) {
            g_hash_table_remove(held, change->path);
            drop_file(cache, file, change);
        } else if (change->error && change->subject) {
            g_hash_table_insert(held, g_strdup(change->path), change->subject);
        }
    }
}
