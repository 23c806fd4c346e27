#include "fs/pull/query.h"

#include "fs/base/text.h"
#include "fs/remote/scripts.h"

#include <errno.h>

#define LONGEST_ANSWER 8192

struct Query {
    Sync *sync;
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

static void on_answered(GBytes *reply, const GError *error, gpointer data)
{
    Query *query = data;
    Sync *sync = query->sync;
    gsize size = reply ? MIN(g_bytes_get_size(reply), LONGEST_ANSWER) : 0;
    query->ended = true;
    query->error = reply ? 0 : sync_link_errno(error);
    if (reply)
        query->answer = g_strndup(size ? g_bytes_get_data(reply, NULL) : "", size);
    query_drop(&query);
    sync_wake(sync);
}

static int start(Sync *sync, Query **query, Command *command)
{
    query_drop(query);
    *query = g_rc_box_new0(Query);
    **query = (Query){sync, tree_tick(sync->cache->tree)};
    link_run(sync->link, command, LINK_PATIENT, NULL, on_answered, g_rc_box_acquire(*query));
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

int query_flush(Sync *sync, Query **query, Node *node)
{
    /* Linux reports a failed write once, so a second flush would pass. */
    if (node->flush_failed) {
        node->flush_failed = false;
        return finish(query, -EIO);
    }
    g_autofree char *path = backlog_sandbox_path(sync->cache->backlog, node);
    if (node->flushed || node->unlinked || !path)
        return finish(query, 0);
    if (needs_call(*query)) {
        Command *command = command_new("flush_file", remote_flush, NULL);
        command_add(command, path);
        command_addf(command, "%" G_GUINT64_FORMAT, node->attr.inode);
        return start(sync, query, command);
    }
    const Query *asked = *query;
    if (!asked->answer)
        return asked->ended ? finish(query, asked->error) : MUST_WAIT;
    if (!g_str_equal(asked->answer, "ok"))
        return finish(query, -text_errno(asked->answer));
    node->flushed = sync->last_settled < asked->tick;
    return finish(query, 0);
}

int query_start_is(Sync *sync, Query **query, const Node *file, guint64 length, const char *md5)
{
    g_autofree char *path = backlog_sandbox_path(sync->cache->backlog, file);
    if (!path)
        return finish(query, -ESTALE);
    if (needs_call(*query)) {
        Command *command = command_new("sum_start", remote_read, NULL);
        command_add(command, path);
        command_addf(command, "%" G_GUINT64_FORMAT, length);
        return start(sync, query, command);
    }
    const Query *asked = *query;
    if (!asked->answer)
        return asked->ended ? finish(query, asked->error) : MUST_WAIT;
    return finish(query, g_str_has_prefix(asked->answer, md5) ? 0 : -ESTALE);
}
