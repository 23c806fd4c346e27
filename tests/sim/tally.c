#include "tests/sim/tally.h"

#include "tests/sim/kernel.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>

#define TOP "locked"

typedef enum {
    STAGE_FREE,
    STAGE_LOCKED,
    STAGE_READ,
    STAGE_WRITTEN,
} Stage;

typedef struct {
    const char *name, *lock;
    bool is_flock;
    Stage stage;     /* of the local program */
    bool has_lapsed; /* since that took its lock */
    KernelFile file; /* the one that it has locked */
    GString *read;   /* by it */
    GString *owed;   /* the lines that it has written */
    GString *seen;   /* what the sandbox had at the last check */
    int theirs;      /* the descriptor on which the sandbox has the lock, or -1 */
} Count;

struct Tally {
    Game *game;
    Count counts[2];
    time_t mtime;
};

static char *in_sandbox(const Tally *tally, const char *name)
{
    return g_build_filename(tally->game->world->sandbox->root, name, NULL);
}

Tally *tally_new(Game *game, bool has_fcntl)
{
    Tally *tally = g_new(Tally, 1);
    *tally = (Tally){game, {{TOP "/db", TOP "/db", !has_fcntl}, {TOP "/n", TOP "/n.lock", true}}};
    g_free(sandbox_run(game->world->sandbox, "mkdir " TOP "; cd " TOP "; touch db n n.lock"));
    for (Count *count = tally->counts; count < tally->counts + 2; count++) {
        count->read = g_string_new(NULL);
        count->owed = g_string_new(NULL);
        count->seen = g_string_new(NULL);
        count->theirs = -1;
    }
    return tally;
}

void tally_free(Tally *tally)
{
    for (Count *count = tally->counts; count < tally->counts + 2; count++) {
        g_string_free(count->read, TRUE);
        g_string_free(count->owed, TRUE);
        g_string_free(count->seen, TRUE);
        if (count->theirs >= 0)
            close(count->theirs);
    }
    g_free(tally);
}

static bool is_locked_itself(const Count *count)
{
    return g_str_equal(count->name, count->lock);
}

static int take_ours(Tally *tally, Count *count)
{
    World *world = tally->game->world;
    int flags = O_RDWR | (!is_locked_itself(count) && game_roll(tally->game, 2) ? O_TRUNC : 0);
    int result = kernel_open(world, count->lock, flags, &count->file);
    if (result)
        return result;
    /* A release that has not left is taken back, and its lock may have lapsed already. */
    count->has_lapsed &= backlog_locks(world->mount.cache->backlog)->length > 0;
    result = kernel_lock(world, &count->file, count->is_flock, true);
    if (result)
        kernel_close(world, &count->file);
    else if (count->theirs >= 0 && !count->has_lapsed)
        game_fail(tally->game, g_strdup_printf("both sides have the lock on %s", count->lock));
    return result;
}

static int read_ours(Tally *tally, Count *count)
{
    World *world = tally->game->world;
    g_string_truncate(count->read, 0);
    return is_locked_itself(count) ? kernel_read(world, &count->file, count->read)
                                   : kernel_read_file(world, count->name, count->read);
}

static int write_ours(Tally *tally, Count *count)
{
    World *world = tally->game->world;
    g_autofree char *line = game_lines(tally->game, 'L', 1);
    g_autofree char *text = g_strconcat(count->read->str, line, NULL);
    world_note(world, "    %.7s", line);
    int result = is_locked_itself(count)
                     ? kernel_write(world, &count->file, line, (off_t)count->read->len)
                     : kernel_write_file(world, count->name, O_TRUNC, text, 0);
    /* A child's close journals the line, and leaves its parent's fcntl lock alone. */
    KernelFile childs = count->file;
    childs.info.lock_owner++;
    if (!result && is_locked_itself(count))
        result = game_roll(tally->game, 3) ? kernel_flush(world, &childs)
                                           : kernel_fsync(world, &count->file);
    if (!result)
        g_string_append(count->owed, line);
    return result;
}

static int release_ours(Tally *tally, Count *count)
{
    World *world = tally->game->world;
    if (game_roll(tally->game, 2))
        kernel_lock(world, &count->file, count->is_flock, false);
    return kernel_close(world, &count->file);
}

/* A file cannot be read while a patch that does not fit it is waiting. And once the helper has been
 * killed too often, nothing can take an fcntl lock. */
static bool may_fail(const World *world, int error)
{
    return error == EAGAIN || error == EIO ||
           (error == ESTALE && backlog_first(world->mount.cache->backlog)) ||
           (error == ENOLCK && executor_why_shell(world->mount.session->executor));
}

/* The sandbox's shell stands for a process of its own, so the other players are not its children.
 */
static void play_ours(Tally *tally, Count *count)
{
    static int (*const STEPS[])(Tally *, Count *) = {take_ours, read_ours, write_ours,
                                                     release_ours};
    static const char *const NAMES[] = {"lock", "read", "write", "unlock"};
    World *world = tally->game->world;
    pid_t process = world->process;
    world->process = world->sandbox->pid;
    world_note(world, "ours: %s %s", NAMES[count->stage], count->name);
    int error = -STEPS[count->stage](tally, count);
    world->process = process;
    if (error)
        world_note(world, "    %s", g_strerror(error));
    if (error && !may_fail(world, error))
        game_fail(tally->game, g_strdup_printf("a call under the lock gave %s", g_strerror(error)));
    bool is_over = count->stage == STAGE_WRITTEN || (error && count->stage == STAGE_FREE);
    count->stage = is_over ? STAGE_FREE : error ? STAGE_WRITTEN : count->stage + 1;
}

/* One lock at a time, or the loss of one would hold the changes under the other. */
void tally_play_ours(Tally *tally)
{
    Count *counts = tally->counts;
    play_ours(tally, counts[0].stage   ? counts
                     : counts[1].stage ? counts + 1
                                       : counts + game_roll(tally->game, 2));
}

static char *read_theirs(const Tally *tally, const Count *count)
{
    g_autofree char *path = in_sandbox(tally, count->name);
    char *text = NULL;
    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    return text;
}

/* Each write gets another mtime, however coarse the clock of this machine's kernel is. */
static void write_theirs(Tally *tally, const Count *count)
{
    g_autofree char *path = in_sandbox(tally, count->name);
    g_autofree char *line = game_lines(tally->game, 'L', 1);
    world_note(tally->game->world, "theirs: write %s %.7s", count->name, line);
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    g_assert_cmpint(write(fd, line, GAME_LINE), ==, GAME_LINE);
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {++tally->mtime}});
    close(fd);
    tally_check(tally);
}

static void release_theirs(Count *count)
{
    if (count->theirs >= 0)
        close(count->theirs);
    count->theirs = -1;
}

void tally_play_theirs(Tally *tally)
{
    Count *count = &tally->counts[game_roll(tally->game, 2)];
    if (count->theirs < 0) {
        g_autofree char *path = in_sandbox(tally, count->lock);
        count->theirs = open(path, O_RDWR | O_CLOEXEC);
        if (count->is_flock
                ? flock(count->theirs, LOCK_EX | LOCK_NB)
                : fcntl(count->theirs, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK})) {
            release_theirs(count);
            return;
        }
        if (count->stage && !count->has_lapsed)
            game_fail(tally->game, g_strdup_printf("both sides have the lock on %s", count->lock));
    }
    if (game_roll(tally->game, 4))
        write_theirs(tally, count);
    if (game_roll(tally->game, 4))
        release_theirs(count);
}

void tally_note_lapse(Tally *tally)
{
    tally->counts[0].has_lapsed = tally->counts[1].has_lapsed = true;
}

void tally_note_crash(Tally *tally)
{
    tally->counts[0].stage = tally->counts[1].stage = STAGE_FREE;
}

void tally_check(Tally *tally)
{
    for (Count *count = tally->counts; count < tally->counts + 2; count++) {
        g_autofree char *text = read_theirs(tally, count);
        if (!g_str_has_prefix(text, count->seen->str))
            game_fail(tally->game,
                      g_strdup_printf("%s has lost a line under the lock", count->name));
        g_string_assign(count->seen, text);
    }
}

void tally_finish(Tally *tally)
{
    for (Count *count = tally->counts; count < tally->counts + 2; count++) {
        release_theirs(count);
        while (count->stage)
            play_ours(tally, count);
    }
}

void tally_judge(Tally *tally)
{
    const Sandbox *sandbox = tally->game->world->sandbox;
    g_autofree char *names = sandbox_run(sandbox, "ls " TOP);
    g_autofree char *salvaged =
        sandbox_run(sandbox, "cat ../salvage/" TOP "/* 2>/dev/null | tr -d '\\0'");
    if (!g_str_equal(names, "db\nn\nn.lock\n"))
        game_fail(tally->game, g_strdup_printf("there is a conflict under the lock:\n%s", names));
    tally_check(tally);
    for (Count *count = tally->counts; count < tally->counts + 2; count++) {
        for (gsize at = 0; at < count->owed->len; at += GAME_LINE) {
            g_autofree char *line = g_strndup(count->owed->str + at, GAME_LINE);
            if (!strstr(count->seen->str, line) && !strstr(salvaged, line))
                game_fail(tally->game, g_strdup_printf("%.7s is lost under the lock", line));
        }
        g_string_truncate(count->owed, 0);
        g_autofree char *path = in_sandbox(tally, count->lock);
        int fd = open(path, O_RDWR | O_CLOEXEC);
        if (flock(fd, LOCK_EX | LOCK_NB) ||
            fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}))
            game_fail(tally->game,
                      g_strdup_printf("the lock on %s has outlived its holder", count->lock));
        close(fd);
    }
}
