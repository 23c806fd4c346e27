#include "fs/pull/query.h"

#include "fs/base/text.h"
#include "fs/pull/bytes/holders.h"

#include <errno.h>

#define LONGEST_ANSWER 8192

struct Query {
    Session *session;
    guint64 tick;
    bool ended;
    int error;
    char *answer; /* NULL if the call failed */
};

static void query_clear(gpointer data)
{
    g_free(((Query *)data)->answer);
}

void query_drop(Query **query)
{
    if (*query)
        g_rc_box_release_full(g_steal_pointer(query), query_clear);
}

static void on_answered(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Query *query = data;
    Session *session = query->session;
    gsize size = reply ? MIN(g_bytes_get_size(reply), LONGEST_ANSWER) : 0;
    query->ended = true;
    query->error = reply ? 0 : session_errno(error);
    if (reply)
        query->answer = g_strndup(size ? g_bytes_get_data(reply, NULL) : "", size);
    query_drop(&query);
    session_wake(session);
}

static int start(Session *session, Query **query, Call *call)
{
    query_drop(query);
    *query = g_rc_box_new0(Query);
    **query = (Query){session, tree_tick(session->cache->tree)};
    carrier_call(session->carrier, call, on_answered, g_rc_box_acquire(*query));
    return MUST_WAIT;
}

static bool needs_call(const Query *query)
{
    return !query || (query->ended && !query->answer && !query->error);
}

static int finish(Query **query, int result)
{
    query_drop(query);
    return result;
}

int query_flush(Session *session, Query **query, Node *node)
{
    /* Linux reports a failed write once, so a second flush would pass. */
    if (node->flush_failed) {
        node->flush_failed = false;
        return finish(query, -EIO);
    }
    g_autofree char *path = backlog_sandbox_path(session->cache->backlog, node);
    if (node->flushed || node->unlinked || !path)
        return finish(query, 0);
    if (needs_call(*query)) {
        Call *call = call_new("flush_file", CALL_PATIENT);
        call_add(call, path);
        call_add_number(call, node->attr.inode);
        return start(session, query, call);
    }
    const Query *asked = *query;
    if (!asked->answer)
        return asked->ended ? finish(query, asked->error) : MUST_WAIT;
    if (!g_str_equal(asked->answer, "ok"))
        return finish(query, -text_errno(asked->answer));
    node->flushed = session->last_settled < asked->tick;
    return finish(query, 0);
}

int query_start_is(Session *session, Query **query, Node *file, guint64 length, const char *md5)
{
    g_autofree char *path = backlog_sandbox_path(session->cache->backlog, file);
    g_autofree char *holder = holders_token(session, file, false);
    if (!path && !*holder)
        return finish(query, -ESTALE);
    if (needs_call(*query)) {
        Call *call = call_new("sum_start", CALL_PATIENT);
        call_add(call, holder);
        call_add(call, path ? path : ".");
        call_add_number(call, length);
        return start(session, query, call);
    }
    const Query *asked = *query;
    if (!asked->answer)
        return asked->ended ? finish(query, asked->error) : MUST_WAIT;
    return finish(query, g_str_has_prefix(asked->answer, md5) ? 0 : -ESTALE);
}
