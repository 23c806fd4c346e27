#include "fs/mount/handlers/request.h"

#include "cache/write/open_file.h"
#include "fs/base/clock.h"
#include "fs/carrier/process.h"
#include "fs/mount/caller.h"
#include "fs/mount/old_names.h"
#include "fs/mount/retry.h"
#include "fs/mount/waits.h"
#include "fs/pull/databases.h"
#include "fs/pull/listings/scanner.h"
#include "fs/push/push.h"

#include <errno.h>

static void on_interrupt(fuse_req_t req, void *data)
{
    ((Request *)data)->interrupted = true;
}

GitCaller request_as_git(Request *request)
{
    request->waits_on_push = true;
    return (GitCaller){request->mount->git_locks, fuse_req_ctx(request->req)->pid, request->req};
}

static void conclude(Request *request, int result)
{
    Tree *tree = request->mount->cache->tree;
    if (result)
        git_locks_give_up(request_as_git(request));
    if (result && request->on_failure)
        request->on_failure(request, result);
    if (result == -ESTALE && (request->is_by_name || request->changes_path) &&
        !request->is_last_try)
        retry_expect(request->mount, fuse_req_ctx(request->req)->pid);
    if (result)
        fuse_reply_err(request->req, -result);
    query_drop(&request->query);
    if (request->lock)
        locks_end_request(request->mount->locks, request->lock);
    g_free(request->lock);
    Node *held[] = {request->node, request->other, request->result};
    for (gsize i = 0; i < G_N_ELEMENTS(held); i++) {
        if (held[i])
            tree_release(tree, held[i]);
    }
    mount_update_busy(request->mount);
}

/* An editor renames its file aside, and syncs its swap file before it writes the new one. A script
 * does each in another process. */
static bool may_be_saving(const Request *request, pid_t caller)
{
    gint64 since = request->began_at - request->mount->renamed_at;
    return !request->barrier.general &&
           (caller == request->mount->renamer ||
            (request->barrier.file && since >= 0 && since < request->mount->successor_wait));
}

/* A save does not count as paused, or over, while its program waits for us. */
static void excuse_callers(Mount *mount)
{
    bool editor_waits = false;
    for (const GList *item = mount->parked.head; item; item = item->next) {
        const Request *request = item->data;
        pid_t caller = fuse_req_ctx(request->req)->pid;
        open_file_excuse(mount->cache, caller);
        editor_waits |= may_be_saving(request, caller);
    }
    push_set_editor_waiting(mount->pusher, editor_waits);
}

static void park(const Request *request)
{
    Request *parked = g_memdup2(request, sizeof *request);
    parked->name = g_strdup(request->name);
    parked->other_name = g_strdup(request->other_name);
    parked->bytes = request->bytes ? g_memdup2(request->bytes, request->size) : NULL;
    g_queue_push_tail(&request->mount->parked, parked);
    fuse_req_interrupt_func(parked->req, on_interrupt, parked);
    excuse_callers(request->mount);
    request->mount->on_wait(request->mount->on_wait_data);
}

static void unpark(Request *request, int result)
{
    conclude(request, result);
    g_free((char *)request->name);
    g_free((char *)request->other_name);
    g_free((char *)request->bytes);
    g_free(request);
}

static Node *hold_by_id(Tree *tree, fuse_ino_t id)
{
    Node *node = id ? tree_find(tree, id) : NULL;
    return node ? tree_hold(node) : NULL;
}

static int judge_wait(const Request *request)
{
    WaitKind kind = request->lock && request->lock->blocked == BLOCKED_HERE ? WAIT_FOR_LOCAL_LOCK
                    : request->waits_on_push                                ? WAIT_FOR_BATCH
                                                                            : WAIT_FOR_DATA;
    return waits_judge(request->mount, request->began_at, kind);
}

/* With `then`, the change is made already. */
static int run_handler(Request *request)
{
    bool is_misled = request->changes_path && !request->then &&
                     (old_names_mislead(request->node, request->began_at, request->repeated_at) ||
                      old_names_mislead(request->other, request->began_at, request->repeated_at));
    if (is_misled)
        return -ESTALE;
    Backlog *backlog = request->mount->cache->backlog;
    backlog_set_caller(backlog, request->mount->caller = fuse_req_ctx(request->req)->pid);
    int result = request->handler(request);
    backlog_set_caller(backlog, request->mount->caller = 0);
    return result;
}

void request_run(Request *request)
{
    Mount *mount = request->mount = fuse_req_userdata(request->req);
    Tree *tree = mount->cache->tree;
    request->tick = tree_tick(tree);
    request->began_at = clock_now();
    request->is_poll = mount->is_poll;
    if (!request->is_poll)
        locks_note_use(mount->locks);
    if (!request->is_poll && mount->options->offline && session_is_offline(mount->session))
        outage_keep_probing(mount->outage);
    request->node = hold_by_id(tree, request->id);
    request->other = hold_by_id(tree, request->other_id);
    /* For a node that was evicted, the kernel looks the name up again. */
    bool is_known = request->node && (request->other || !request->other_id);
    request->repeated_at = retry_since(mount, fuse_req_ctx(request->req)->pid);
    bool ends_retry = is_known && (request->is_by_name || request->changes_path);
    request->is_last_try = ends_retry &&
                           retry_is_last(mount, fuse_req_ctx(request->req)->pid,
                                         request->other ? request->other : request->node) &&
                           request->is_by_name;
    /* A call that waited on this mount would wait on itself. */
    int result = process_is_ours(fuse_req_ctx(request->req)->pid) ? -EACCES
                 : is_known                                       ? run_handler(request)
                                                                  : -ESTALE;
    if (result == MUST_WAIT)
        result = judge_wait(request);
    if (result == MUST_WAIT)
        park(request);
    else
        conclude(request, result);
}

/* Whether it waits for another program's lock, which may take any time. */
static bool is_blocked(const Request *request)
{
    return request->lock && request->lock->blocked != BLOCKED_NOT;
}

void request_run_parked(Mount *mount)
{
    locks_advance(mount->locks);
    for (GList *item = mount->parked.head, *next; item; item = next) {
        Request *request = item->data;
        next = item->next;
        request->has_waited = true;
        int result = run_handler(request);
        /* The kernel also interrupts for timers and for stop and continue. Programs do not expect
         * EINTR from a file for those, except from a wait for another program's lock. */
        if (result == MUST_WAIT && request->interrupted &&
            (is_blocked(request) || caller_is_ending(fuse_req_ctx(request->req)->pid)))
            result = -EINTR;
        if (result == MUST_WAIT)
            result = judge_wait(request);
        if (result != MUST_WAIT) {
            g_queue_delete_link(&mount->parked, item);
            unpark(request, result);
        }
    }
    excuse_callers(mount);
}

void request_fail_parked(Mount *mount, int error)
{
    for (Request *request; (request = g_queue_pop_head(&mount->parked));)
        unpark(request, error);
    excuse_callers(mount);
}

bool request_allows(const Request *request, const Node *node, guint32 wanted)
{
    return attr_allows_as(&node->attr, wanted, fuse_req_ctx(request->req)->uid == 0);
}

int request_need_listing(Request *request, Node *directory, guint32 rights)
{
    if (!directory->directory)
        return -ENOTDIR;
    if (!tree_is_attached(request->mount->cache->tree, directory))
        return directory->unlinked ? -ENOENT : -ESTALE;
    request->waits_on_push = false;
    if (request->is_poll && directory->directory->fresh.listed && mount_is_resting(request->mount))
        return request_allows(request, directory, rights) ? 0 : -EACCES;
    push_note_use(request->mount->pusher);
    int result = directory->directory->fresh.listed && request->is_last_try
                     ? 0
                     : scanner_need(request->mount->scanner, directory, request->tick);
    return result ? result : request_allows(request, directory, rights) ? 0 : -EACCES;
}

static int look_above(Request *request)
{
    int result = 0;
    for (const Node *node = request->node; node->names; node = node->names->parent) {
        if (scanner_need(request->mount->scanner, node->names->parent, request->tick) == MUST_WAIT)
            result = MUST_WAIT;
    }
    if (result)
        return result;
    request->handler = request->then;
    return request->handler(request);
}

int request_follow_file(Request *request)
{
    if (request->has_followed)
        return -ESTALE;
    request->has_followed = true;
    request->then = request->handler;
    request->handler = look_above;
    return look_above(request);
}

int request_need_attributes(Request *request, Node *node)
{
    Tree *tree = request->mount->cache->tree;
    if (node->unlinked || (node->base && node->names))
        return 0;
    bool is_root = node == tree_root(tree);
    Entry *name = tree_visible_name(node);
    /* A file that was replaced after its lookup stays as it was then. */
    if (!is_root && (!name || !tree_is_attached(tree, node)))
        return node->directory ? -ESTALE : 0;
    int result = request_need_listing(request, is_root ? node : name->parent, 0);
    /* A root that cannot be listed has still been seen, and an open file outlives its directory. */
    bool is_harmless = is_root ? result == -EACCES || result == -EFBIG
                               : node->open && (result == -ESTALE || result == -EACCES);
    return is_harmless ? 0 : result;
}

bool request_is_replaced(const Request *request, const Node *node)
{
    return !node->unlinked && !tree_is_attached(request->mount->cache->tree, node);
}

/* The kernel may have come by a working directory, or a name that it remembers. The sandbox has to
 * go by the path. */
static bool is_reachable(const Request *request, const Node *node)
{
    for (; node && node->names; node = node->names->parent) {
        if (!request_allows(request, node->names->parent, X_OK))
            return false;
    }
    return true;
}

int request_check_database(Request *request, Node *directory, const char *name)
{
    Mount *mount = request->mount;
    const Node *locked = databases_find_locked(mount->session, directory, name);
    if (!locked || locks_may_be_ours(mount->locks, locked))
        return 0;
    request->waits_on_push = false;
    int result = scanner_need_newer(mount->scanner, directory, request->tick);
    return result ? result : -EACCES;
}

int request_check_database_file(Request *request)
{
    const Entry *name = tree_visible_name(request->node);
    return name ? request_check_database(request, name->parent, name->name) : 0;
}

int request_check_locks(Request *request)
{
    int result =
        locks_admit_read(request->mount->locks, fuse_req_ctx(request->req)->pid, request->node);
    request->waits_on_push |= result == MUST_WAIT;
    return result;
}

/* The file that the request would write, replace or remove, or NULL. */
static const Node *find_target(const Request *request)
{
    if (request->other && request->other_name)
        return tree_child(request->other, request->other_name);
    return request->name ? tree_child(request->node, request->name) : request->node;
}

int request_admit(Request *request, Node *file, guint64 bytes)
{
    Mount *mount = request->mount;
    if (!file && !request->file.fh &&
        (!is_reachable(request, request->node) || !is_reachable(request, request->other)))
        return -EACCES;
    request->waits_on_push = true;
    int result =
        locks_admit_change(mount->locks, fuse_req_ctx(request->req)->pid, find_target(request));
    if (!result)
        result = push_admit(mount->pusher, file, bytes, request->tick);
    if (!result) {
        mount_set_busy(mount, true);
        request->barrier.after = journal_next_number(mount->cache->journal);
    }
    return result;
}

static int check_barrier(Request *request)
{
    Mount *mount = request->mount;
    const Change *refused = NULL;
    int result = session_is_offline(mount->session)
                     ? barrier_keep_locally(mount->pusher, &request->barrier)
                     : barrier_check(mount->pusher, &request->barrier, &refused);
    if (refused && request->takes_back)
        barrier_take_back(mount->pusher, &request->barrier);
    if (result)
        return result;
    request->handler = request->then;
    return request->then(request);
}

int request_await_barrier(Request *request, Handler then)
{
    request->then = then;
    request->handler = check_barrier;
    request->waits_on_push = true;
    /* The barrier starts a batch before this request is parked. */
    if (may_be_saving(request, fuse_req_ctx(request->req)->pid))
        push_set_editor_waiting(request->mount->pusher, true);
    int result = session_is_offline(request->mount->session)
                     ? 0
                     : barrier_begin(request->mount->pusher, &request->barrier);
    excuse_callers(request->mount);
    return result ? result : check_barrier(request);
}

int request_confirm(Request *request, Handler then)
{
    push_soon(request->mount->pusher);
    if (!request->mount->options->sync && !request->must_confirm)
        return then(request);
    request->takes_back = true;
    request->barrier.file = request->result ? request->result->id : 0;
    return request_await_barrier(request, then);
}

int request_reply_flushed(Request *request)
{
    Session *session = request->mount->session;
    int result =
        session_is_offline(session) ? 0 : query_flush(session, &request->query, request->node);
    return result ? result : request_reply_ok(request);
}

int request_reply_ok(Request *request)
{
    fuse_reply_err(request->req, 0);
    return 0;
}

guint64 request_add_handle(Mount *mount, gpointer handle, GDestroyNotify destroy)
{
    g_hash_table_insert(mount->handles, handle, (gpointer)destroy);
    return (guintptr)handle;
}

gpointer request_handle(const struct fuse_file_info *file)
{
    return (gpointer)(guintptr)file->fh;
}

void request_remove_handle(Mount *mount, gpointer handle)
{
    GDestroyNotify destroy = (GDestroyNotify)g_hash_table_lookup(mount->handles, handle);
    g_hash_table_remove(mount->handles, handle);
    destroy(handle);
}
