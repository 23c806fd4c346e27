#include "fs/locks/claim.h"

#include "cache/tree/programs.h"
#include "cache/write/draft.h"
#include "cache/write/open_state.h"
#include "fs/base/clock.h"
#include "fs/helper/format.h"
#include "fs/push/barrier.h"

#include <errno.h>

/* A program that locks in a loop would never let the sandbox in. So after this long, its next lock
 * waits until the release has been answered, which leaves a gap of one round trip. */
#define LONGEST_TURN (2 * SECOND)
/* Each takes one of the CLI's processes. Further files are asked for again and again instead. */
#define MOST_WAITING_CALLS 2
#define POLL_INTERVAL SECOND
/* The shell cannot take an fcntl lock, and runs a batch whenever the helper has gone missing. */
#define MOST_TRIES 3
/* How well the sandbox's clock is known, in seconds. */
#define CLOCK_DOUBT 5

/* A step that is in the queue. */
typedef struct {
    LockOp *op;
    guint64 number;
    Barrier barrier;
    gint64 sent_at;
    struct timespec sent_time;
} Queued;

typedef struct {
    int error;
    LockMode mode; /* the stronger one is refused too */
    guint64 tick;
    gint64 at;
    bool must_poll; /* a waiting call has failed */
} Refusal;

struct Claim {
    ClaimOwner *owner;
    Node *file;
    bool is_flock;
    LockMode mode; /* that has been granted */
    Lock *lock;    /* NULL also for a read lock that no executor could take, and that is local */
    Queued asking, release;
    Refusal refusal;
    guint tries;
    guint64 taken_tick;
    gint64 taken_at, turn_began_at;
    Lock *awaited; /* by the waiting call that is under way */
    LockMode awaited_mode;
    Lock *reserved; /* that such a call has taken */
};

static Cache *cache_of(const Claim *claim)
{
    return claim->owner->session->cache;
}

Claim *claim_new(ClaimOwner *owner, Node *file, bool is_flock)
{
    return g_memdup2(&(Claim){owner, file, is_flock}, sizeof(Claim));
}

void claim_free(Claim *claim)
{
    g_clear_pointer(&claim->lock, lock_unref);
    g_clear_pointer(&claim->reserved, lock_unref);
    g_clear_pointer(&claim->asking.op, lock_op_unref);
    g_clear_pointer(&claim->release.op, lock_op_unref);
    g_free(claim);
}

bool claim_is_idle(const Claim *claim)
{
    return !claim->mode && !claim->asking.op && !claim->release.op && !claim->awaited &&
           !claim->reserved;
}

Lock *claim_lock(const Claim *claim)
{
    return claim->lock;
}

bool claim_may_hold(const Claim *claim)
{
    return claim->lock ? claim->lock->is_held : claim->asking.op || claim->release.op;
}

gint64 claim_taken_at(const Claim *claim)
{
    return claim->taken_at;
}

static bool is_offline(const Claim *claim)
{
    return session_is_offline(claim->owner->session);
}

static guint lapse_seconds(const Claim *claim)
{
    return (guint)((claim->owner->session->carrier->timeout + SECOND - 1) / SECOND);
}

/* The path that the file has once the changes so far are applied. */
static char *path_of(const Claim *claim, const Lock *lock)
{
    char *path = tree_entry_path(cache_of(claim)->tree, tree_visible_name(claim->file));
    return path ? path : g_strdup(lock ? lock->path : "");
}

static Lock *new_lock(const Claim *claim)
{
    g_autofree char *path = path_of(claim, NULL);
    return backlog_new_lock(cache_of(claim)->backlog, claim->is_flock, path);
}

/* The step has no `op` if the journal is failing. */
static Queued enqueue(const Claim *claim, LockOp model)
{
    Cache *cache = cache_of(claim);
    model.node_id = claim->file->id;
    model.seconds = lapse_seconds(claim);
    g_autofree char *path = path_of(claim, model.lock);
    Queued step = {lock_op_new(&model), .barrier.after = journal_next_number(cache->journal),
                   .sent_at = clock_now(), .sent_time = cache_time(cache)};
    Revision revision = revision_begin(cache->backlog);
    step.barrier.asked_at = step.number = revision_add_lock(&revision, step.op, path)->number;
    if (revision_commit(&revision) != 0)
        g_clear_pointer(&step.op, lock_op_unref);
    push_soon(claim->owner->pusher);
    return step;
}

/* For a step that nobody waits for. If it cannot be queued, the lock lapses by itself. */
static void enqueue_and_forget(const Claim *claim, LockOp model)
{
    Queued step = enqueue(claim, model);
    g_clear_pointer(&step.op, lock_op_unref);
}

static void drop_reservation(Claim *claim)
{
    if (claim->reserved)
        enqueue_and_forget(claim, (LockOp){claim->reserved, LOCK_RELEASE});
    g_clear_pointer(&claim->reserved, lock_unref);
}

/* The program has just made the file, with O_CREAT. If the sandbox has made one too, ours must not
 * replace it, or the two sides would lock different files. */
static void share_creation(const Node *file)
{
    Change *draft = file->open ? file->open->draft : NULL;
    if (draft && !draft->stored && change_creates(draft) && !draft->victim && !file->attr.size &&
        !(draft->flags & CHANGE_EXCLUSIVE))
        draft->flags |= CHANGE_APPENDS;
}

static int ask(Claim *claim, const ClaimWish *wish)
{
    Cache *cache = cache_of(claim);
    share_creation(claim->file);
    int result = draft_finish(cache, claim->file);
    if (result)
        return result;
    if (claim->reserved && claim->reserved->mode != wish->mode)
        drop_reservation(claim);
    Lock *lock = claim->lock       ? lock_ref(claim->lock)
                 : claim->reserved ? g_steal_pointer(&claim->reserved)
                                   : new_lock(claim);
    bool is_empty = !claim->file->attr.size;
    claim->asking = enqueue(claim, (LockOp){lock, claim->lock ? LOCK_CONFIRM : LOCK_TAKE,
                                            wish->mode, .is_forced = wish->is_writable,
                                            .follows_name = wish->follows_name || is_empty,
                                            .creates = is_empty && !claim->lock});
    lock_unref(lock);
    if (!claim->asking.op)
        return -ENOLCK;
    /* So that the scan which trails the step looks at it. */
    if (claim->file->names)
        tree_mark_used(cache->tree, claim->file->names->parent, clock_now());
    claim->asking.barrier.file = claim->file->id;
    claim->asking.barrier.sid = wish->sid;
    barrier_begin(claim->owner->pusher, &claim->asking.barrier);
    return MUST_WAIT;
}

static void note_refusal(Claim *claim, LockMode mode, int error)
{
    claim->refusal = (Refusal){error == ENOENT ? ESTALE : error, mode,
                               tree_tick(cache_of(claim)->tree), clock_now()};
}

static void note_grant(Claim *claim, const Queued *step)
{
    const LockOp *op = step->op;
    claim->mode = op->mode;
    claim->refusal = (Refusal){0};
    claim->tries = 0;
    if (op->action == LOCK_TAKE || !op->answer.was_held) {
        claim->taken_at = clock_now();
        claim->taken_tick = op->answered_tick;
    }
    if (!claim->turn_began_at)
        claim->turn_began_at = clock_now();
    op->lock->renewed_at = step->sent_at;
    op->lock->renewed = step->sent_time;
    renewal_note_use(claim->owner->renewal);
}

static bool has_helper(const Claim *claim)
{
    return executor_helper_sum(claim->owner->session->executor) != NULL;
}

/* Whether the step may have failed only because of something that is over. */
static bool is_worth_repeating(Claim *claim, const LockOp *op, int error)
{
    g_autofree char *path = path_of(claim, op->lock);
    bool was_renamed = error == ENOENT && !g_str_equal(path, op->lock->path);
    return (was_renamed || (error == ENOLCK && has_helper(claim))) && ++claim->tries < MOST_TRIES;
}

static void take_first_answer(Claim *claim, const Queued *step, int error)
{
    const LockOp *op = step->op;
    /* Reading under a lock that holds only here can do the file no harm. */
    bool stays_local =
        error == ENOLCK && !has_helper(claim) && !claim->is_flock && op->mode == LOCK_MODE_SHARED;
    if (!error)
        claim->lock = lock_ref(op->lock);
    else if (error == ESTALE || op->answer.was_held || !op->is_answered)
        enqueue_and_forget(claim, (LockOp){op->lock, LOCK_RELEASE});
    if (!error || stays_local)
        note_grant(claim, step);
    else if (!is_worth_repeating(claim, op, error))
        note_refusal(claim, op->mode, error);
}

static void take_confirmation(Claim *claim, const Queued *step, int error)
{
    const LockOp *op = step->op;
    Lock *lock = op->lock;
    if (lock != claim->lock || lock->is_lost)
        return;
    /* Our own changes may have made the step's guard out of date. */
    if (error && (is_worth_repeating(claim, op, error) ||
                  (error == ESTALE && lock->followed_at > step->number)))
        return;
    if (error) {
        lock->is_lost = !lock->is_held && (op->mode == claim->mode || error == ESTALE);
        note_refusal(claim, op->mode, error);
        return;
    }
    if (!op->answer.was_held) {
        lock->lapsed_until = cache_time(cache_of(claim));
        lock->lapsed_until.tv_sec += CLOCK_DOUBT;
    }
    note_grant(claim, step);
}

static void advance_asking(Claim *claim)
{
    Pusher *pusher = claim->owner->pusher;
    const LockOp *op = claim->asking.op;
    int result = op->is_answered ? 0 : barrier_check(pusher, &claim->asking.barrier, NULL);
    if (result == MUST_WAIT)
        return;
    Queued step = claim->asking;
    claim->asking.op = NULL;
    if (!op->is_answered)
        barrier_take_back(pusher, &step.barrier);
    int error = op->is_answered ? op->answer.error : result ? -result : ENOLCK;
    (op->action == LOCK_TAKE ? take_first_answer : take_confirmation)(claim, &step, error);
    lock_op_unref(step.op);
}

void claim_advance(Claim *claim)
{
    if (claim->release.op && !backlog_find(cache_of(claim)->backlog, claim->release.number)) {
        g_clear_pointer(&claim->release.op, lock_op_unref);
        if (!claim->mode && !claim->asking.op)
            claim->turn_began_at = 0;
    }
    if (claim->asking.op)
        advance_asking(claim);
    const Lock *lock = claim->lock;
    bool is_missing = lock ? !lock->is_held && !lock->is_lost && lock->version.mode
                           : claim->mode == LOCK_MODE_EXCLUSIVE && !claim->refusal.error;
    if (is_missing && !claim->asking.op && !is_offline(claim) &&
        renewal_is_active(claim->owner->renewal))
        ask(claim, &(ClaimWish){claim->mode});
}

int claim_check(Claim *claim)
{
    const Lock *lock = claim->lock;
    if (lock && lock->is_lost)
        return -EIO;
    if (!lock || !lock->version.mode || is_offline(claim) ||
        renewal_is_current(claim->owner->renewal, lock))
        return 0;
    renewal_note_use(claim->owner->renewal);
    return carrier_health(claim->owner->session->carrier).state == CONNECTION_GONE ? -EHOSTDOWN
                                                                                   : MUST_WAIT;
}

/* Takes back a release that has not left, if its lock will do. */
static void revive(Claim *claim, LockMode mode)
{
    Backlog *backlog = cache_of(claim)->backlog;
    Change *release = backlog_find(backlog, claim->release.number);
    Lock *lock = claim->release.op->lock;
    LockMode had = claim->release.op->mode;
    bool fits = had == mode || (!claim->is_flock && had < mode);
    bool is_current = is_offline(claim) || renewal_is_current(claim->owner->renewal, lock);
    if (release->state != CHANGE_READY || !fits || !is_current || lock->is_lost ||
        lock->lapsed_until.tv_sec)
        return;
    Revision revision = revision_begin(backlog);
    revision_drop(&revision, release);
    if (revision_commit(&revision) != 0)
        return;
    claim->lock = lock_ref(lock);
    claim->mode = had;
    g_clear_pointer(&claim->release.op, lock_op_unref);
}

static int follow_release(Claim *claim, const ClaimWish *wish)
{
    if (clock_now() - claim->turn_began_at < LONGEST_TURN) {
        revive(claim, wish->mode);
        return 0;
    }
    claim->release.barrier.sid = wish->sid;
    return barrier_check(claim->owner->pusher, &claim->release.barrier, NULL);
}

/* The scan that trailed the step has done this, unless something has outdated it. */
static int need_refresh(const Claim *claim)
{
    const Entry *name = tree_visible_name(claim->file);
    bool waits = name && scanner_need_newer(claim->owner->scanner, name->parent,
                                            claim->taken_tick) == MUST_WAIT;
    return waits ? MUST_WAIT : 0;
}

/* Whether a pending change makes or replaces the file, so that it has nothing of the sandbox's. */
static bool is_sent_whole(const Node *file)
{
    for (const GList *item = file->base ? file->base->changes.head : NULL; item;
         item = item->next) {
        if (change_replaces_all(item->data))
            return true;
    }
    return false;
}

static bool has_log_in_sandbox(const Node *database)
{
    g_autofree char *name = programs_log_of(database->names->name);
    const Node *log = tree_child(database->names->parent, name);
    return log && (log->base ? log->base->exists && log->base->attr.size : log->attr.size);
}

/* Has the sandbox take the lock before the changes that follow, when those arrive. It is like a
 * lock that has lapsed: if the file has changed there meanwhile, all of those changes are held. */
static int queue_late_lock(Claim *claim, LockMode mode)
{
    Cache *cache = cache_of(claim);
    const Node *file = claim->file;
    int result = draft_finish(cache, claim->file);
    g_autofree char *path = backlog_sandbox_path(cache->backlog, file);
    if (result || !path || is_sent_whole(file))
        return result;
    Lock *lock = claim->lock = backlog_new_lock(cache->backlog, claim->is_flock, path);
    lock->mode = mode;
    lock->version = file->base ? file->base->attr : file->attr;
    lock->renewed = cache_time(cache);
    lock->expects_no_log = !claim->is_flock && !has_log_in_sandbox(file);
    enqueue_and_forget(claim, (LockOp){lock, LOCK_CONFIRM, mode});
    return 0;
}

/* One lock serves transaction after transaction, since its release cannot leave. */
static int grant_offline(Claim *claim, LockMode mode)
{
    LockOp *unanswered = g_steal_pointer(&claim->asking.op);
    if (unanswered && unanswered->action == LOCK_TAKE)
        enqueue_and_forget(claim, (LockOp){unanswered->lock, LOCK_RELEASE});
    if (unanswered)
        lock_op_unref(unanswered);
    int result = claim_check(claim);
    if (result || claim->mode >= mode)
        return result;
    claim->refusal = (Refusal){0};
    claim_release(claim);
    if (claim->release.op && claim->release.op->mode >= mode)
        revive(claim, claim->release.op->mode);
    if (!claim->lock && (claim->is_flock || has_helper(claim)))
        result = queue_late_lock(claim, mode);
    claim->mode = result ? LOCK_MODE_NONE : MAX(mode, claim->mode);
    return result;
}

int claim_need(Claim *claim, const ClaimWish *wish)
{
    claim_advance(claim);
    bool needs_helper = !claim->is_flock && wish->mode == LOCK_MODE_EXCLUSIVE;
    if (is_offline(claim))
        return needs_helper && !has_helper(claim) ? -ENOLCK : grant_offline(claim, wish->mode);
    if (claim->asking.op)
        return MUST_WAIT;
    /* The kernel, too, drops a shared flock before it tries for an exclusive one. */
    if (claim->is_flock && claim->mode && claim->mode < wish->mode)
        claim_release(claim);
    int result = claim->release.op && !claim->mode ? follow_release(claim, wish) : 0;
    if (!result)
        result = claim_check(claim);
    if (result || claim->mode >= wish->mode)
        return result ? result : need_refresh(claim);
    const Refusal *refusal = &claim->refusal;
    if (refusal->tick > wish->tick && wish->mode >= refusal->mode)
        return -refusal->error;
    if (needs_helper && !has_helper(claim))
        return -ENOLCK;
    return ask(claim, wish);
}

static void on_awaited(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Claim *claim = data;
    Lock *lock = g_steal_pointer(&claim->awaited);
    claim->owner->waiting_calls--;
    gsize size = 0;
    const char *text = reply ? g_bytes_get_data(reply, &size) : NULL;
    g_autofree char *answer = g_strndup(size ? text : "", MIN(size, 8));
    bool is_taken = g_str_equal(answer, "0");
    if (is_taken)
        claim->refusal = (Refusal){0};
    else if (g_ascii_strtoll(answer, NULL, 10) != EAGAIN)
        claim->refusal.must_poll = true;
    /* One that has a mode was only made stronger. */
    if (is_taken && !lock->mode) {
        drop_reservation(claim);
        claim->reserved = lock_ref(lock);
        lock->mode = claim->awaited_mode;
    }
    lock_unref(lock);
    session_wake(claim->owner->session);
}

void claim_await(Claim *claim, const ClaimWish *wish)
{
    ClaimOwner *owner = claim->owner;
    renewal_note_use(owner->renewal);
    if (claim->awaited)
        return;
    if (owner->waiting_calls >= MOST_WAITING_CALLS || claim->refusal.must_poll) {
        if (clock_now() - claim->refusal.at > POLL_INTERVAL)
            claim->refusal = (Refusal){0};
        return;
    }
    owner->waiting_calls++;
    claim->awaited = claim->lock ? lock_ref(claim->lock) : new_lock(claim);
    claim->awaited_mode = wish->mode;
    char flags[] = {claim->lock ? '-' : STEP_BY_NAME, claim->is_flock ? STEP_FLOCK : '-',
                    wish->mode == LOCK_MODE_EXCLUSIVE ? STEP_EXCLUSIVE : '-',
                    wish->is_writable ? STEP_FORCED : '-', '\0'};
    Call *call = call_new("await_lock", CALL_BACKGROUND | CALL_PATIENT);
    call_add(call, has_helper(claim) ? executor_helper_sum(owner->session->executor) : "");
    call_add_number(call, claim->awaited->token);
    call_add_all(call, (const char *[]){flags, claim->awaited->path, NULL});
    call_add_number(call, lapse_seconds(claim));
    call_add_number(call, (guint64)MAX(renewal_interval(owner->renewal) / SECOND, 1));
    carrier_call(owner->session->carrier, call, on_awaited, claim);
}

LockOp *claim_test(Claim *claim, const ClaimWish *wish, Range range)
{
    bool is_ours = claim->lock && renewal_is_current(claim->owner->renewal, claim->lock);
    if ((is_ours && claim->mode >= wish->mode) || !has_helper(claim) || is_offline(claim))
        return NULL;
    Lock *lock = claim->lock ? lock_ref(claim->lock) : new_lock(claim);
    Queued step = enqueue(claim, (LockOp){lock, LOCK_TEST, wish->mode, .range = range});
    lock_unref(lock);
    step.barrier.sid = wish->sid;
    barrier_begin(claim->owner->pusher, &step.barrier);
    return step.op;
}

/* A write is complete when the lock that it was made under is given up. */
static void finish_drafts(const Claim *claim)
{
    Cache *cache = cache_of(claim);
    for (const GList *item = cache->open_files.head; item; item = item->next) {
        const OpenFile *file = item->data;
        if (file->spill_to ? file->node == claim->file
                           : file->draft && g_slist_find(file->draft->locks, claim->lock))
            draft_finish(cache, file->node);
    }
}

void claim_share(Claim *claim)
{
    if (!claim->lock || claim->mode != LOCK_MODE_EXCLUSIVE || claim->asking.op)
        return;
    finish_drafts(claim);
    enqueue_and_forget(claim, (LockOp){claim->lock, LOCK_SHARE, LOCK_MODE_SHARED});
    claim->mode = LOCK_MODE_SHARED;
}

void claim_release(Claim *claim)
{
    LockMode mode = claim->mode;
    drop_reservation(claim);
    claim->mode = LOCK_MODE_NONE;
    if (!claim->lock)
        return;
    finish_drafts(claim);
    g_clear_pointer(&claim->release.op, lock_op_unref);
    claim->release = enqueue(claim, (LockOp){claim->lock, LOCK_RELEASE, mode});
    g_clear_pointer(&claim->lock, lock_unref);
}
