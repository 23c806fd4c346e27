#include "fs/locks/table.h"

GArray *table_new(void)
{
    return g_array_new(FALSE, FALSE, sizeof(LocalLock));
}

const LocalLock *table_find_conflict(const GArray *table, const LocalLock *wanted)
{
    const LocalLock *first = NULL;
    for (guint i = 0; i < table->len; i++) {
        const LocalLock *held = &g_array_index(table, LocalLock, i);
        if (held->owner != wanted->owner && held->range.start < wanted->range.end &&
            wanted->range.start < held->range.end &&
            MAX(held->mode, wanted->mode) == LOCK_MODE_EXCLUSIVE &&
            (!first || held->range.start < first->range.start))
            first = held;
    }
    return first;
}

static void add_part(GArray *table, LocalLock lock, Range part)
{
    lock.range = part;
    if (part.start < part.end && lock.mode != LOCK_MODE_NONE)
        g_array_append_val(table, lock);
}

void table_set(GArray *table, const LocalLock *lock)
{
    Range set = lock->range;
    Range joined = set;
    for (guint i = table->len; i-- > 0;) {
        LocalLock held = g_array_index(table, LocalLock, i);
        if (held.owner != lock->owner || held.range.end < set.start || set.end < held.range.start)
            continue;
        g_array_remove_index_fast(table, i);
        if (held.mode == lock->mode) {
            joined = (Range){MIN(joined.start, held.range.start), MAX(joined.end, held.range.end)};
        } else {
            add_part(table, held, (Range){held.range.start, set.start});
            add_part(table, held, (Range){set.end, held.range.end});
        }
    }
    add_part(table, *lock, joined);
}

void table_close(GArray *table, const void *handle)
{
    for (guint i = table->len; i-- > 0;) {
        if (g_array_index(table, LocalLock, i).handle == handle)
            g_array_remove_index_fast(table, i);
    }
}

LockMode table_mode(const GArray *table, const guint64 *owner)
{
    LockMode mode = LOCK_MODE_NONE;
    for (guint i = 0; i < table->len; i++) {
        const LocalLock *held = &g_array_index(table, LocalLock, i);
        if (!owner || held->owner == *owner)
            mode = MAX(mode, held->mode);
    }
    return mode;
}
