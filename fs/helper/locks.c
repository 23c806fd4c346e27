#include "fs/helper/locks.h"

#include "fs/helper/detached/holder.h"
#include "fs/helper/in_place.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

/* A lock that this batch has used. Its descriptor keeps it from lapsing in the middle. */
struct Borrowed {
    long long token;
    int fd;
    bool has_holder;
    Borrowed *next;
};

typedef struct {
    bool was_held;
    int error;
    struct flock conflict;
} Answer;

static Borrowed *borrow(Run *run)
{
    Borrowed *lock = run->locks;
    while (lock && lock->token != run->step.size)
        lock = lock->next;
    if (lock)
        return lock;
    lock = malloc(sizeof *lock);
    if (!lock)
        exit(EXIT_FAILURE);
    *lock = (Borrowed){run->step.size, .next = run->locks};
    lock->has_holder = holder_borrow(run->ledger.work, lock->token, &lock->fd);
    return run->locks = lock;
}

static void release(const Run *run, Borrowed *lock)
{
    if (lock->fd >= 0)
        close(lock->fd);
    holder_stop(run->ledger.work, lock->token);
    lock->fd = -1;
    lock->has_holder = false;
}

/* A write lock of fcntl's needs a descriptor that may write, and a read lock may become one. */
static int open_file(const Step *step)
{
    int flags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    struct stat status;
    if (step_has(step, STEP_CREATES))
        close(open(step->path, flags | O_CREAT | O_EXCL, 0644));
    if (lstat(step->path, &status) != 0)
        return -1;
    errno = ENOENT;
    if (!S_ISREG(status.st_mode))
        return -1;
    int fd = step_has(step, STEP_FLOCK)
                 ? -1
                 : in_place_open(step, step->path, flags | O_RDWR, status.st_mode);
    fd = fd >= 0 ? fd : open(step->path, flags | O_RDONLY);
    return fd >= 0 ? fd : open(step->path, flags | O_WRONLY);
}

static int set_lock(int fd, const Step *step, bool waits)
{
    bool is_exclusive = step_has(step, STEP_EXCLUSIVE);
    struct flock whole = {.l_type = is_exclusive ? F_WRLCK : F_RDLCK};
    int result = step_has(step, STEP_FLOCK)
                     ? flock(fd, (is_exclusive ? LOCK_EX : LOCK_SH) | (waits ? 0 : LOCK_NB))
                     : fcntl(fd, waits ? F_OFD_SETLKW : F_OFD_SETLK, &whole);
    return !result                             ? 0
           : errno == EINTR || errno == EACCES ? EAGAIN
           : errno == EBADF                    ? EACCES
                                               : errno;
}

static bool has_path(int fd, const char *path)
{
    struct stat open;
    struct stat named;
    return fstat(fd, &open) == 0 && lstat(path, &named) == 0 && open.st_ino == named.st_ino &&
           open.st_dev == named.st_dev;
}

/* The guard matters only for a lock that has lapsed. Any source must be missing or empty. */
static bool passes_guard(int fd, const Step *step)
{
    Look file = look_at_open(fd, step->path);
    struct stat source;
    return look_passes(&file, step->guard) &&
           (lstat(step->source, &source) != 0 || !source.st_size);
}

static Answer take(Run *run, bool waits)
{
    const Step *step = &run->step;
    Borrowed *lock = borrow(run);
    if (step_has(step, STEP_BY_NAME) && lock->fd >= 0 && !has_path(lock->fd, step->path))
        release(run, lock);
    Answer answer = {lock->has_holder};
    /* The shell has taken it, in the mode that is asked for. */
    if (lock->has_holder && lock->fd < 0)
        return answer;
    if (lock->fd < 0)
        lock->fd = open_file(step);
    answer.error = lock->fd < 0 ? errno : set_lock(lock->fd, step, waits);
    if (!answer.error && !lock->has_holder && !passes_guard(lock->fd, step))
        answer.error = ESTALE;
    if (!answer.error && !lock->has_holder)
        answer.error = holder_start(run->ledger.work, lock->token, lock->fd, (int)step->keep);
    lock->has_holder |= !answer.error;
    if (!lock->has_holder)
        release(run, lock);
    return answer;
}

static Answer step_lock(Run *run)
{
    return take(run, false);
}

static Answer step_relock(Run *run)
{
    const Step *step = &run->step;
    Borrowed *lock = borrow(run);
    if (lock->has_holder)
        return (Answer){true};
    if (lock->fd < 0)
        lock->fd = open_file(step);
    bool is_taken =
        lock->fd >= 0 && !set_lock(lock->fd, step, false) && passes_guard(lock->fd, step);
    return (Answer){false, is_taken ? 0 : ENOLCK};
}

static Answer step_testlock(Run *run)
{
    const Step *step = &run->step;
    const Borrowed *lock = borrow(run);
    int fd = lock->fd >= 0 ? dup(lock->fd) : open(step->path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
    struct flock asked = {.l_type = step_has(step, STEP_EXCLUSIVE) ? F_WRLCK : F_RDLCK};
    const char *ranges = step->ranges;
    payload_next_range(&ranges, &asked.l_start, &asked.l_len);
    bool is_found = fcntl(fd, F_OFD_GETLK, &asked) == 0 && asked.l_type != F_UNLCK;
    close(fd);
    return (Answer){lock->has_holder, is_found ? EAGAIN : 0, asked};
}

static Answer step_share(Run *run)
{
    const Borrowed *lock = borrow(run);
    return (Answer){lock->has_holder, set_lock(lock->fd, &run->step, false)};
}

static Answer step_unlock(Run *run)
{
    release(run, borrow(run));
    return (Answer){0};
}

typedef Answer (*Operation)(Run *run);

static Operation find_operation(const Step *step)
{
    static const struct {
        const char *name;
        Operation perform;
    } OPERATIONS[] = {{"lock", step_lock},
                      {"relock", step_relock},
                      {"testlock", step_testlock},
                      {"share", step_share},
                      {"unlock", step_unlock}};
    for (size_t i = 0; i < sizeof OPERATIONS / sizeof *OPERATIONS; i++) {
        if (strcmp(OPERATIONS[i].name, step->operation) == 0)
            return OPERATIONS[i].perform;
    }
    return NULL;
}

bool locks_is_step(const Step *step)
{
    return find_operation(step) != NULL;
}

bool locks_run_step(Run *run)
{
    const Step *step = &run->step;
    Operation perform = find_operation(step);
    ledger_note(&run->ledger, "B %s " GUARD_ABSENT, step->label);
    Answer answer = perform(run);
    ledger_note(&run->ledger, "U %lld %d %d %d %lld %lld", (long long)step->size, answer.was_held,
                answer.error, answer.conflict.l_type == F_WRLCK ? 2 : 1,
                (long long)answer.conflict.l_start, (long long)answer.conflict.l_len);
    if (perform == step_relock && answer.error) {
        ledger_note(&run->ledger, "C %d", answer.error);
        return false;
    }
    Look file = look_at_open(dup(borrow(run)->fd), perform == step_lock ? step->path : "");
    ledger_note(&run->ledger, "R %s", file.text);
    look_close(&file);
    return true;
}

static void on_alarm(int number)
{
}

int locks_await(Run *run, unsigned seconds)
{
    /* A lock that was to be made stronger has lapsed. Only a step can tell the daemon that. */
    if (!step_has(&run->step, STEP_BY_NAME) && !borrow(run)->has_holder)
        return ENOLCK;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    alarm(seconds);
    return take(run, true).error;
}

void locks_end(Run *run)
{
    for (Borrowed *next; run->locks; run->locks = next) {
        next = run->locks->next;
        close(run->locks->fd);
        free(run->locks);
    }
}
