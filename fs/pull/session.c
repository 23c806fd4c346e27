#include "fs/pull/session.h"

#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/git/layout.h"
#include "fs/pull/records.h"

#include <errno.h>

Session *session_new(Cache *cache, Carrier *carrier, gint64 ttl, GBytes *helper)
{
    Session *session = g_new(Session, 1);
    *session =
        (Session){.cache = cache, .carrier = carrier, .ttl = ttl, .differences = differences_new()};
    session->failures = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    session->locked = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    session->holders = g_array_new(FALSE, FALSE, sizeof(Holder));
    session->executor = executor_new(helper);
    return session;
}

void session_free(Session *session)
{
    g_hash_table_destroy(session->locked);
    g_hash_table_destroy(session->failures);
    g_array_unref(session->differences);
    g_array_unref(session->holders);
    executor_free(session->executor);
    g_free(session);
}

static gint64 lease_left(const Session *session, const Node *directory, guint64 tick)
{
    Voucher voucher = lease_term_voucher(&session->term, session->carrier, session->ttl);
    return freshness_lease_left(&directory->directory->fresh, voucher, tick, clock_now());
}

gint64 session_time_left(const Session *session, const Node *directory, guint64 tick)
{
    const Freshness *fresh = &directory->directory->fresh;
    gint64 left = freshness_time_left(fresh, tick, session->ttl, clock_now());
    if (!fresh->watched)
        return left;
    gint64 leased = lease_left(session, directory, tick);
    return MAX(left, leased);
}

bool session_is_leased(const Session *session, const Node *directory, guint64 tick)
{
    return lease_left(session, directory, tick) > 0;
}

void session_take_report(Session *session, const char *record, guint64 tick, gint64 time)
{
    lease_term_take_report(&session->term, session->cache->tree, record, tick, time + session->ttl,
                           lease_term_voucher(&session->term, session->carrier, session->ttl));
}

void session_take_looks(Session *session, const char *record, guint64 known)
{
    guint64 count = 0;
    if (!record_number(&record, &count))
        return;
    bool is_restored = count <= known;
    session->looks = is_restored ? count : MAX(session->looks, count);
    if (is_restored)
        tree_distrust_below(tree_root(session->cache->tree));
}

void session_announce(Session *session, guint64 tick)
{
    const Tree *tree = session->cache->tree;
    for (guint i = 0; i < session->differences->len; i++) {
        const Difference *difference = &g_array_index(session->differences, Difference, i);
        Node *node = tree_find(tree, difference->node);
        if (difference->kind == DIFFERENCE_REMOVED && node && node->names)
            node->left_at = clock_now();
        const Node *parent = tree_find(tree, difference->parent);
        if (session->valid_after < tick && parent && git_needs_order(parent, difference->name))
            session->valid_after = tick;
    }
    if (session->differences->len)
        session->differed_at = clock_now();
    differences_find_moves(session->differences);
    if (session->announce && session->differences->len)
        session->announce(session->differences, session->announce_data);
    g_array_set_size(session->differences, 0);
}

void session_wake(Session *session)
{
    if (session->wake)
        session->wake(session->wake_data);
    g_hash_table_remove_all(session->failures);
}

bool session_is_offline(const Session *session)
{
    ConnectionState state = carrier_health(session->carrier).state;
    return state == CONNECTION_OFFLINE || (session->allows_offline && state == CONNECTION_RETRYING);
}

void session_fail(Session *session, const Node *node, int error)
{
    g_hash_table_insert(session->failures, g_memdup2(&node->id, sizeof node->id),
                        GINT_TO_POINTER(error));
}

int session_failure(const Session *session, const Node *node)
{
    return GPOINTER_TO_INT(g_hash_table_lookup(session->failures, &node->id));
}

int session_errno(const GError *error)
{
    if (error->code == CONNECTION_ERROR_GONE)
        return -EHOSTDOWN;
    if (error->code == CONNECTION_ERROR_REFUSED)
        return -text_errno(error->message);
    return 0;
}

bool session_may_have_raced(const Session *session, const Node *node, guint64 tick)
{
    if (session->last_moved > tick)
        return true;
    if (!node->base && node->settled <= tick && tree_path_is_settled(node, tick))
        return false;
    return session->last_settled > tick || session->batches;
}

void session_invalidate(Session *session)
{
    session->invalidated = session->valid_after = tree_tick(session->cache->tree);
}

void session_take_space(Session *session, const char *record, guint64 tick)
{
    if (tick >= session->space_tick && record_space(record, &session->space))
        session->space_tick = tick;
}
