#include "fs/locks/locks.h"

#include "cache/tree/programs.h"
#include "cache/write/open_state.h"
#include "fs/base/clock.h"
#include "fs/base/lineage.h"
#include "fs/locks/claim.h"

#include <errno.h>

/* Each is a process in the sandbox, and a descriptor in the helper. */
#define MOST_FILES 512
/* The kernel follows a chain of waiters this far when it looks for a deadlock. */
#define MOST_DEADLOCK_STEPS 10
#define LINEAGE_MEMORY SECOND

struct LockedFile {
    Node *node;
    bool is_flock;
    GArray *table;
    Claim *claim;
    guint requests;
};

struct Locks {
    ClaimOwner owner;
    GQueue files;
    GQueue requests; /* that have not been answered */
    guint wake_timer;
    /* Of the thread that was asked about last, since it is likely to write again. */
    GArray *lineage;
    pid_t thread;
    gint64 lineage_at;
};

static void add_locks(Change *change, pid_t thread, gpointer data);

Locks *locks_new(Session *session, Scanner *scanner, Pusher *pusher, gint64 linger)
{
    Backlog *backlog = session->cache->backlog;
    Locks *locks = g_new(Locks, 1);
    *locks = (Locks){
        {session, scanner, pusher, renewal_new(session, pusher, backlog_locks(backlog), linger)}};
    backlog_set_observer(backlog, (LockObserver){add_locks, locks});
    return locks;
}

void locks_stop(Locks *locks)
{
    renewal_stop(locks->owner.renewal);
    g_clear_handle_id(&locks->wake_timer, g_source_remove);
}

static void free_file(Locks *locks, LockedFile *file)
{
    g_queue_remove(&locks->files, file);
    claim_free(file->claim);
    g_array_unref(file->table);
    tree_release(locks->owner.session->cache->tree, file->node);
    g_free(file);
}

void locks_free(Locks *locks)
{
    backlog_set_observer(locks->owner.session->cache->backlog, (LockObserver){0});
    while (locks->files.head)
        free_file(locks, locks->files.head->data);
    renewal_free(locks->owner.renewal);
    g_clear_pointer(&locks->lineage, g_array_unref);
    g_free(locks);
}

void locks_note_use(Locks *locks)
{
    renewal_note_use(locks->owner.renewal);
}

static LockedFile *find_file(const Locks *locks, const Node *node, bool is_flock)
{
    for (const GList *item = locks->files.head; item; item = item->next) {
        LockedFile *file = item->data;
        if (file->node == node && file->is_flock == is_flock)
            return file;
    }
    return NULL;
}

/* Releases a lock that was granted to a caller who has left. */
static void tidy(Locks *locks, LockedFile *file)
{
    if (file->table->len || file->requests)
        return;
    claim_release(file->claim);
    if (claim_is_idle(file->claim))
        free_file(locks, file);
}

void locks_advance(Locks *locks)
{
    for (const GList *item = locks->files.head, *next; item; item = next) {
        LockedFile *file = item->data;
        next = item->next;
        claim_advance(file->claim);
        tidy(locks, file);
    }
}

static gboolean on_wake_timer(gpointer data)
{
    Locks *locks = data;
    locks->wake_timer = 0;
    session_wake(locks->owner.session);
    return G_SOURCE_REMOVE;
}

/* Call when locks have left the table, or have become weaker. */
static void note_unlock(Locks *locks, LockedFile *file)
{
    if (!file->table->len)
        claim_release(file->claim);
    if (file->requests && !locks->wake_timer)
        locks->wake_timer = clock_after(0, on_wake_timer, locks);
    tidy(locks, file);
}

void locks_release_all(Locks *locks)
{
    for (const GList *item = locks->files.head; item; item = item->next)
        g_array_set_size(((LockedFile *)item->data)->table, 0);
    locks_advance(locks);
}

static bool is_lost(const LockedFile *file)
{
    return claim_lock(file->claim) && claim_lock(file->claim)->is_lost;
}

int locks_unlock(Locks *locks, const Node *node, bool is_flock, const LocalLock *lock)
{
    LockedFile *file = find_file(locks, node, is_flock);
    if (!file || !table_mode(file->table, &lock->owner))
        return 0;
    int result = is_lost(file) ? -EIO : 0;
    table_set(file->table, lock);
    note_unlock(locks, file);
    return result;
}

bool locks_is_last_write(const Locks *locks, const Node *node, bool is_flock, const LocalLock *lock)
{
    const LockedFile *file = find_file(locks, node, is_flock);
    if (!file || !claim_lock(file->claim) || claim_lock(file->claim)->mode != LOCK_MODE_EXCLUSIVE)
        return false;
    g_autoptr(GArray) after = g_array_copy(file->table);
    table_set(after, lock);
    return !after->len;
}

void locks_close(Locks *locks, const Node *node, const void *handle)
{
    for (int is_flock = 0; is_flock <= 1; is_flock++) {
        LockedFile *file = find_file(locks, node, is_flock);
        guint count = file ? file->table->len : 0;
        if (count)
            table_close(file->table, handle);
        if (count && file->table->len < count)
            note_unlock(locks, file);
    }
}

/* The others only await their release, which offline may take long. */
static guint count_in_use(const Locks *locks)
{
    guint count = 0;
    for (const GList *item = locks->files.head; item; item = item->next) {
        const LockedFile *file = item->data;
        count += file->table->len || file->requests;
    }
    return count;
}

static int begin_request(Locks *locks, Node *node, LockRequest *request)
{
    if (request->file)
        return 0;
    LockedFile *file = find_file(locks, node, request->is_flock);
    if (!file && count_in_use(locks) >= MOST_FILES)
        return -ENOLCK;
    if (!file) {
        file = g_new(LockedFile, 1);
        *file = (LockedFile){tree_hold(node), request->is_flock, table_new(),
                             claim_new(&locks->owner, node, request->is_flock)};
        g_queue_push_tail(&locks->files, file);
    }
    file->requests++;
    request->file = file;
    request->tick = tree_tick(locks->owner.session->cache->tree);
    g_queue_push_tail(&locks->requests, request);
    return 0;
}

void locks_end_request(Locks *locks, LockRequest *request)
{
    g_clear_pointer(&request->test, lock_op_unref);
    if (!request->file)
        return;
    g_queue_remove(&locks->requests, request);
    request->file->requests--;
    tidy(locks, g_steal_pointer(&request->file));
}

static const LockRequest *find_waiter(const Locks *locks, guint64 owner)
{
    for (const GList *item = locks->requests.head; item; item = item->next) {
        const LockRequest *request = item->data;
        if (request->lock.owner == owner && request->blocked == BLOCKED_HERE && !request->is_flock)
            return request;
    }
    return NULL;
}

static int wait_for_local(Locks *locks, LockRequest *request, guint64 blocker)
{
    if (!request->waits)
        return -EAGAIN;
    guint64 owner = blocker;
    const LockRequest *waiter = NULL;
    for (int steps = 0;
         !request->is_flock && steps < MOST_DEADLOCK_STEPS && (waiter = find_waiter(locks, owner));
         steps++) {
        owner = waiter->blocker;
        if (owner == request->lock.owner)
            return -EDEADLK;
    }
    request->blocked = BLOCKED_HERE;
    request->blocker = blocker;
    request->tick = tree_tick(locks->owner.session->cache->tree);
    return MUST_WAIT;
}

static const Entry *shared_memory_name(const LockRequest *request)
{
    const Entry *name = tree_visible_name(request->file->node);
    return name && !request->is_flock && programs_is_shared_memory(name->name) ? name : NULL;
}

/* Nobody in the sandbox can lock a file that has no name there. An empty one that the sandbox has
 * removed was a lock file, and its program will find that out as it would on a local disk.
 *
 * SQLite opens the -shm file for reading only while the sandbox has the database open. If it finds
 * no lock on that, it reads the log by itself, and trusts nothing that the two sides would share.
 */
static bool is_local(const Locks *locks, const LockRequest *request)
{
    const Node *node = request->file->node;
    bool is_gone = !tree_is_attached(locks->owner.session->cache->tree, node) && !node->attr.size;
    return node->is_local || node->unlinked || is_gone ||
           (shared_memory_name(request) && !request->is_writable);
}

static ClaimWish wish_of(const LockRequest *request)
{
    bool shares_memory = request->shares_memory || shared_memory_name(request);
    return (ClaimWish){shares_memory ? LOCK_MODE_EXCLUSIVE : request->lock.mode, request->tick,
                       request->lock.sid, request->is_writable, request->follows_name};
}

static int need_claim(LockRequest *request, Claim *claim, const ClaimWish *wish)
{
    int result = claim_need(claim, wish);
    request->is_refused_there = result == -EAGAIN && wish->mode == LOCK_MODE_EXCLUSIVE;
    if (result != -EAGAIN || !request->waits)
        return result;
    request->blocked = BLOCKED_IN_SANDBOX;
    claim_await(claim, wish);
    return MUST_WAIT;
}

/* Memory cannot be shared with the sandbox, so its programs must stay out of the database. With the
 * database itself locked, they are told so at once. */
static int need_database(const Locks *locks, LockRequest *request, const ClaimWish *wish)
{
    const Entry *name = shared_memory_name(request);
    g_autofree char *database = name ? programs_database_of(name->name) : NULL;
    const LockedFile *file =
        name ? find_file(locks, tree_child(name->parent, database), false) : NULL;
    return file && file->table->len ? need_claim(request, file->claim, wish) : 0;
}

/* An exclusive flock gives up the shared one in the sandbox, so a request for which that was taken
 * must get it first. */
static bool has_reader_at_hand(const Locks *locks, const LockedFile *file)
{
    for (const GList *item = locks->requests.head; item; item = item->next) {
        const LockRequest *request = item->data;
        if (request->file == file && request->lock.mode == LOCK_MODE_SHARED && !request->blocked)
            return true;
    }
    return false;
}

int locks_prepare(Locks *locks, Node *node, LockRequest *request)
{
    int result = begin_request(locks, node, request);
    if (result)
        return result;
    LockedFile *file = request->file;
    request->blocked = BLOCKED_NOT;
    /* As in the kernel, a shared flock is gone even if the exclusive one is then refused. */
    if (request->is_flock && table_mode(file->table, &request->lock.owner) < request->lock.mode)
        locks_unlock(locks, node, true, &(LocalLock){request->lock.owner, request->lock.range});
    const LocalLock *conflict = table_find_conflict(file->table, &request->lock);
    if (conflict)
        return wait_for_local(locks, request, conflict->owner);
    if (is_local(locks, request))
        return 0;
    if (!claim_lock(file->claim) && !tree_is_attached(locks->owner.session->cache->tree, node))
        return -ESTALE;
    ClaimWish wish = wish_of(request);
    if (request->is_flock && wish.mode == LOCK_MODE_EXCLUSIVE && has_reader_at_hand(locks, file))
        return MUST_WAIT;
    result = need_database(locks, request, &wish);
    if (!result)
        result = need_claim(request, file->claim, &wish);
    request->taken_at = claim_taken_at(file->claim);
    return result;
}

bool locks_is_held_by(const LockRequest *request)
{
    return table_mode(request->file->table, &request->lock.owner) != LOCK_MODE_NONE;
}

bool locks_grant(Locks *locks, LockRequest *request)
{
    LockedFile *file = request->file;
    LockMode former = table_mode(file->table, &request->lock.owner);
    table_set(file->table, &request->lock);
    /* A program that locks ranges may go on to share memory under its read lock, as LMDB does. */
    bool is_whole = request->lock.range.start == 0 && request->lock.range.end == G_MAXUINT64;
    if (is_whole && former > request->lock.mode && wish_of(request).mode == LOCK_MODE_SHARED)
        claim_share(file->claim);
    if (former > request->lock.mode)
        note_unlock(locks, file);
    return former == LOCK_MODE_NONE;
}

int locks_test(Locks *locks, Node *node, LockRequest *request, LocalLock *conflict)
{
    int result = begin_request(locks, node, request);
    if (result)
        return result;
    const LocalLock *local = table_find_conflict(request->file->table, &request->lock);
    *conflict = local ? *local : (LocalLock){0};
    if (local || is_local(locks, request))
        return 0;
    if (!request->test)
        request->test = claim_test(request->file->claim,
                                   &(ClaimWish){request->lock.mode, .sid = request->lock.sid},
                                   request->lock.range);
    const LockOp *test = request->test;
    if (test && !test->is_answered && !session_is_offline(locks->owner.session))
        return carrier_health(locks->owner.session->carrier).state == CONNECTION_GONE ? -EHOSTDOWN
                                                                                      : MUST_WAIT;
    if (test && test->answer.error == EAGAIN)
        *conflict = (LocalLock){.range = test->answer.conflict, .mode = test->answer.conflict_mode};
    return 0;
}

static bool is_holder(Locks *locks, const LockedFile *file, pid_t thread)
{
    if (thread != locks->thread || clock_now() - locks->lineage_at > LINEAGE_MEMORY)
        g_clear_pointer(&locks->lineage, g_array_unref);
    pid_t sid = lineage_session(thread);
    for (guint i = 0; sid && i < file->table->len; i++) {
        const LocalLock *lock = &g_array_index(file->table, LocalLock, i);
        if (lock->sid != sid)
            continue;
        if (!locks->lineage) {
            locks->lineage = lineage_of(thread);
            locks->thread = thread;
            locks->lineage_at = clock_now();
        }
        /* In `exec 9>f; flock 9`, the process that takes the lock ends at once. */
        if (lineage_has(locks->lineage, lock->process) || lineage_has(locks->lineage, lock->opener))
            return true;
    }
    return false;
}

/* The kernel writes mapped pages back in nobody's name, and a daemon leaves its session. So any
 * change to a file with a write lock counts as its holder's. */
static bool is_under(Locks *locks, const LockedFile *file, pid_t thread, const Node *node)
{
    const Lock *lock = file->table->len ? claim_lock(file->claim) : NULL;
    return lock && ((node == file->node && lock->mode == LOCK_MODE_EXCLUSIVE) ||
                    is_holder(locks, file, thread));
}

static void add_locks(Change *change, pid_t thread, gpointer data)
{
    Locks *locks = data;
    /* A timer or the last close may end a save too. */
    if (!thread && change->node && change->node->open)
        thread = change->node->open->writer;
    for (const GList *item = locks->files.head; item; item = item->next) {
        const LockedFile *file = item->data;
        if (is_under(locks, file, thread, change->node))
            change_add_lock(change, claim_lock(file->claim));
    }
}

int locks_admit_change(Locks *locks, pid_t thread, const Node *node)
{
    int result = 0;
    for (const GList *item = locks->files.head; item && !result; item = item->next) {
        const LockedFile *file = item->data;
        if (!is_under(locks, file, thread, node))
            continue;
        Lock *lock = claim_lock(file->claim);
        result = claim_check(file->claim);
        if (result || !node || !S_ISREG(node->attr.mode) || node == file->node ||
            !lock->lapsed_until.tv_sec || node->base)
            continue;
        /* The program may have read this file before the lapse. */
        lock->is_lost = !node->changed_at.tv_sec && lock_has_missed(lock, node->attr.ctime);
        result = claim_check(file->claim);
    }
    return result;
}

int locks_admit_read(Locks *locks, pid_t thread, const Node *node)
{
    int result = 0;
    for (int is_flock = 0; is_flock <= 1 && !result; is_flock++) {
        const LockedFile *file = find_file(locks, node, is_flock);
        result = file && is_holder(locks, file, thread) ? claim_check(file->claim) : 0;
    }
    return result;
}

bool locks_may_be_ours(const Locks *locks, const Node *node)
{
    const LockedFile *file = find_file(locks, node, false);
    return file && claim_may_hold(file->claim);
}

static const char *describe_state(const Locks *locks, const Lock *lock)
{
    return !lock                                            ? "local"
           : lock->is_lost                                  ? "lost"
           : renewal_is_current(locks->owner.renewal, lock) ? "held"
                                                            : "lapsed";
}

GArray *locks_list(const Locks *locks)
{
    GArray *list = g_array_new(FALSE, FALSE, sizeof(LockSummary));
    for (const GList *item = locks->files.head; item; item = item->next) {
        const LockedFile *file = item->data;
        LockSummary summary = {file->node, file->is_flock, file->table,
                               describe_state(locks, claim_lock(file->claim))};
        if (file->table->len)
            g_array_append_val(list, summary);
    }
    return list;
}
