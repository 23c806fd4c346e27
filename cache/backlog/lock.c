#include "cache/backlog/lock.h"

Lock *lock_new(GQueue *all, guint64 token, bool is_flock, const char *path)
{
    Lock *lock = g_new(Lock, 1);
    *lock = (Lock){token,           is_flock,   .path = g_strdup(path),
                   .references = 1, .all = all, .listed.data = lock};
    g_queue_push_tail_link(all, &lock->listed);
    return lock;
}

Lock *lock_ref(Lock *lock)
{
    lock->references++;
    return lock;
}

void lock_unref(Lock *lock)
{
    if (--lock->references)
        return;
    g_queue_unlink(lock->all, &lock->listed);
    g_free(lock->path);
    g_free(lock);
}

void lock_note_lapse(Lock *lock)
{
    lock->is_held = false;
    if (!lock->lapsed_until.tv_sec)
        lock->lapsed_from = lock->renewed;
    lock->lapsed_until = (struct timespec){G_MAXLONG};
}

bool lock_has_missed(const Lock *lock, struct timespec ctime)
{
    return time_is_later(ctime, lock->lapsed_from) && time_is_later(lock->lapsed_until, ctime);
}

LockOp *lock_op_new(const LockOp *model)
{
    lock_ref(model->lock);
    return g_rc_box_dup(sizeof *model, (LockOp *)model);
}

LockOp *lock_op_ref(LockOp *op)
{
    return g_rc_box_acquire(op);
}

static void lock_op_clear(gpointer op)
{
    lock_unref(((LockOp *)op)->lock);
}

void lock_op_unref(LockOp *op)
{
    g_rc_box_release_full(op, lock_op_clear);
}

bool lock_op_refreshes(const LockOp *op)
{
    return op->action == LOCK_TAKE || (op->action == LOCK_CONFIRM && !op->lock->is_held);
}
