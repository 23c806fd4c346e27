#include "fs/pull/pull.h"

#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/git/layout.h"
#include "fs/pull/records.h"

#include <errno.h>

Pull *pull_new(Cache *cache, Carrier *carrier, gint64 ttl, GBytes *helper)
{
    Pull *pull = g_new(Pull, 1);
    *pull =
        (Pull){.cache = cache, .carrier = carrier, .ttl = ttl, .differences = differences_new()};
    pull->failures = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    pull->locked = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    pull->holders = g_array_new(FALSE, FALSE, sizeof(Holder));
    pull->executor = executor_new(helper);
    return pull;
}

void pull_free(Pull *pull)
{
    g_hash_table_destroy(pull->locked);
    g_hash_table_destroy(pull->failures);
    g_array_unref(pull->differences);
    g_array_unref(pull->holders);
    executor_free(pull->executor);
    g_free(pull);
}

static gint64 lease_left(const Pull *pull, const Node *directory, guint64 tick)
{
    Voucher voucher = term_voucher(&pull->term, pull->carrier, pull->ttl);
    return freshness_lease_left(&directory->directory->fresh, voucher, tick, clock_now());
}

gint64 pull_time_left(const Pull *pull, const Node *directory, guint64 tick)
{
    const Freshness *fresh = &directory->directory->fresh;
    gint64 left = freshness_time_left(fresh, tick, pull->ttl, clock_now());
    if (!fresh->watched)
        return left;
    gint64 leased = lease_left(pull, directory, tick);
    return MAX(left, leased);
}

bool pull_is_leased(const Pull *pull, const Node *directory, guint64 tick)
{
    return lease_left(pull, directory, tick) > 0;
}

void pull_take_report(Pull *pull, const char *record, guint64 tick, gint64 time)
{
    term_take_report(&pull->term, pull->cache->tree, record, tick, time + pull->ttl,
                     term_voucher(&pull->term, pull->carrier, pull->ttl));
}

void pull_take_looks(Pull *pull, const char *record, guint64 known)
{
    guint64 count = 0;
    if (!record_number(&record, &count))
        return;
    bool is_restored = count <= known;
    pull->looks = is_restored ? count : MAX(pull->looks, count);
    if (is_restored)
        tree_distrust_below(tree_root(pull->cache->tree));
}

void pull_announce(Pull *pull, guint64 tick)
{
    const Tree *tree = pull->cache->tree;
    for (guint i = 0; i < pull->differences->len; i++) {
        const Difference *difference = &g_array_index(pull->differences, Difference, i);
        Node *node = tree_find(tree, difference->node);
        if (difference->kind == DIFFERENCE_REMOVED && node && node->names)
            node->left_at = clock_now();
        const Node *parent = tree_find(tree, difference->parent);
        if (pull->valid_after < tick && parent && git_needs_order(parent, difference->name))
            pull->valid_after = tick;
    }
    if (pull->differences->len)
        pull->differed_at = clock_now();
    differences_find_moves(pull->differences);
    if (pull->announce && pull->differences->len)
        pull->announce(pull->differences, pull->announce_data);
    g_array_set_size(pull->differences, 0);
}

void pull_wake(Pull *pull)
{
    if (pull->wake)
        pull->wake(pull->wake_data);
    g_hash_table_remove_all(pull->failures);
}

bool pull_is_offline(const Pull *pull)
{
    LinkState state = carrier_health(pull->carrier).state;
    return state == LINK_OFFLINE || (pull->allows_offline && state == LINK_RETRYING);
}

void pull_fail(Pull *pull, const Node *node, int error)
{
    g_hash_table_insert(pull->failures, g_memdup2(&node->id, sizeof node->id),
                        GINT_TO_POINTER(error));
}

int pull_failure(const Pull *pull, const Node *node)
{
    return GPOINTER_TO_INT(g_hash_table_lookup(pull->failures, &node->id));
}

int pull_link_errno(const GError *error)
{
    if (error->code == LINK_ERROR_GONE)
        return -EHOSTDOWN;
    if (error->code == LINK_ERROR_REFUSED)
        return -text_errno(error->message);
    return 0;
}

bool pull_may_have_raced(const Pull *pull, const Node *node, guint64 tick)
{
    if (pull->last_moved > tick)
        return true;
    if (!node->base && node->settled <= tick && tree_path_is_settled(node, tick))
        return false;
    return pull->last_settled > tick || pull->batches;
}

void pull_invalidate(Pull *pull)
{
    pull->invalidated = pull->valid_after = tree_tick(pull->cache->tree);
}

void pull_take_space(Pull *pull, const char *record, guint64 tick)
{
    if (tick >= pull->space_tick && record_space(record, &pull->space))
        pull->space_tick = tick;
}
