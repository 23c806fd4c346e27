#include "cache/locks.h"

static Change *find_removal(const Change *lock)
{
    for (const GList *item = lock->link.next; item; item = item->next) {
        Change *change = item->data;
        if (change->kind == CHANGE_UNLINK && change->victim == lock->subject)
            return change;
    }
    return NULL;
}

void locks_release_unclaimed(Cache *cache)
{
    Revision revision = revision_begin(cache->backlog);
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        const Change *lock = item->data;
        if (!(lock->flags & CHANGE_EXCLUSIVE) || find_removal(lock))
            continue;
        Change *removal = revision_add(&revision, CHANGE_UNLINK, NULL, NULL);
        g_free(removal->path);
        removal->path = g_strdup(lock->path);
        removal->victim = base_ref(lock->subject);
    }
    revision_commit(&revision);
    locks_drop_refused(cache);
}

void locks_drop_refused(Cache *cache)
{
    if (!backlog_totals(cache->backlog).held)
        return;
    g_autoptr(GPtrArray) dropped = g_ptr_array_new();
    for (const GList *item = backlog_first(cache->backlog); item; item = item->next) {
        Change *lock = item->data;
        bool is_refused = (lock->flags & CHANGE_EXCLUSIVE) && lock->error && !lock->batch;
        Change *removal = is_refused ? find_removal(lock) : NULL;
        if (removal && !removal->batch) {
            g_ptr_array_add(dropped, lock);
            g_ptr_array_add(dropped, removal);
        }
    }
    if (dropped->len)
        backlog_discard(cache->backlog, dropped);
}
