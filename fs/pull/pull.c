#include "fs/pull/pull.h"

#include "fs/base/text.h"
#include "fs/pull/fetch.h"
#include "fs/pull/outage.h"
#include "fs/pull/records.h"
#include "fs/pull/scanner.h"
#include "fs/push/push.h"

#include <errno.h>

Sync *sync_new(Cache *cache, Link *link, gint64 ttl)
{
    Sync *sync = g_new(Sync, 1);
    *sync = (Sync){.cache = cache, .link = link, .ttl = ttl};
    sync->failures = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    sync->locked = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    sync->outage = outage_new(sync);
    sync->scanner = scanner_new(sync);
    sync->fetcher = fetcher_new(sync);
    sync->pusher = pusher_new(sync);
    return sync;
}

void sync_free(Sync *sync)
{
    sync->wake = NULL;
    pusher_stop(sync->pusher);
    link_close(sync->link);
    pusher_free(sync->pusher);
    fetcher_free(sync->fetcher);
    scanner_free(sync->scanner);
    g_free(sync->outage);
    g_hash_table_destroy(sync->locked);
    g_hash_table_destroy(sync->failures);
    g_free(sync);
}

void sync_wake(Sync *sync)
{
    if (sync->wake)
        sync->wake(sync->wake_data);
    g_hash_table_remove_all(sync->failures);
}

void sync_fail(Sync *sync, const Node *node, int error)
{
    g_hash_table_insert(sync->failures, g_memdup2(&node->id, sizeof node->id),
                        GINT_TO_POINTER(error));
}

int sync_failure(const Sync *sync, const Node *node)
{
    return GPOINTER_TO_INT(g_hash_table_lookup(sync->failures, &node->id));
}

int sync_link_errno(const GError *error)
{
    if (error->code == LINK_ERROR_GONE)
        return -EHOSTDOWN;
    if (error->code == LINK_ERROR_REFUSED)
        return -text_errno(error->message);
    return 0;
}

bool sync_may_have_raced(const Sync *sync, const Node *node, guint64 tick)
{
    if (!node->base && node->settled <= tick && tree_path_is_settled(node, tick))
        return false;
    return sync->last_settled > tick || push_is_sending(sync->pusher);
}

void sync_invalidate(Sync *sync)
{
    sync->valid_after = tree_tick(sync->cache->tree);
}

void sync_take_space(Sync *sync, const char *record, guint64 tick)
{
    if (tick >= sync->space_tick && record_space(record, &sync->space))
        sync->space_tick = tick;
}
