#include "tests/sim/sequence.h"

#include "fs/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <string.h>

#define TOP "ordered"
/* The local program keeps this open across other changes. Only what it writes last is checked. */
#define OPEN_NAME "open"
#define LARGE_LINES 20000

static const char *const NAMES[] = {"a", "b", "c", "p/a", "p/b", "q/a", "q/b", "p", "q", OPEN_NAME};
enum {
    FILE_NAMES = 7,
    NAME_COUNT = G_N_ELEMENTS(NAMES)
};

/* The time from when a name appears until it goes again. */
typedef struct {
    bool was_seen; /* by the sandbox */
    bool has_ended;
} Life;

typedef struct {
    char *texts[NAME_COUNT]; /* NULL for a missing name */
    guint lives[NAME_COUNT];
} State;

struct Sequence {
    Game *game;
    char *plain, *theirs;
    GArray *states, *lives;
    guint reached; /* the earliest state that the sandbox may still show */
    bool is_suspended, is_open;
    KernelFile file;
};

static char *describe(const char *top, const char *name)
{
    g_autofree char *path = g_build_filename(top, name, NULL);
    struct stat status;
    if (lstat(path, &status) != 0)
        return NULL;
    g_autofree char *text = S_ISLNK(status.st_mode) ? g_file_read_link(path, NULL) : NULL;
    if (S_ISREG(status.st_mode))
        g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    if (!g_str_equal(name, OPEN_NAME))
        return g_strdup_printf("%o %.7s %zu %x", status.st_mode, text ? text : "",
                               text ? strlen(text) : 0, text ? g_str_hash(text) : 0);
    const char *last = text ? strrchr(text, 'Z') : NULL;
    return g_strndup(last ? last : "", GAME_LINE - 1);
}

static void state_clear(gpointer data)
{
    for (guint i = 0; i < NAME_COUNT; i++)
        g_free(((State *)data)->texts[i]);
}

static State *last_state(const Sequence *sequence)
{
    return &g_array_index(sequence->states, State, sequence->states->len - 1);
}

static Life *life_of(const Sequence *sequence, const State *state, guint name)
{
    return &g_array_index(sequence->lives, Life, state->lives[name]);
}

static void add_state(Sequence *sequence)
{
    State state = {0};
    const State *last = sequence->states->len ? last_state(sequence) : NULL;
    for (guint i = 0; i < NAME_COUNT; i++) {
        state.texts[i] = describe(sequence->plain, NAMES[i]);
        bool had_name = last && last->texts[i];
        state.lives[i] = had_name ? last->lives[i] : sequence->lives->len;
        if (!had_name && state.texts[i])
            g_array_append_val(sequence->lives, (Life){0});
        else if (had_name && !state.texts[i])
            life_of(sequence, last, i)->has_ended = true;
    }
    g_array_append_val(sequence->states, state);
}

static void start_afresh(Sequence *sequence)
{
    g_free(sandbox_run(sequence->game->world->sandbox,
                       "mkdir -p " TOP "; : >>" TOP "/" OPEN_NAME "; rm -rf ../plain " TOP
                       "/*.conflict-* " TOP "/*/*.conflict-*; cp -a " TOP " ../plain"));
    g_array_set_size(sequence->states, 0);
    g_array_set_size(sequence->lives, 0);
    sequence->reached = 0;
    sequence->is_suspended = false;
    add_state(sequence);
    sequence_check(sequence);
}

Sequence *sequence_new(Game *game)
{
    const Sandbox *sandbox = game->world->sandbox;
    Sequence *sequence = g_new(Sequence, 1);
    *sequence = (Sequence){game, g_build_filename(sandbox->folder, "plain", NULL),
                           g_build_filename(sandbox->root, TOP, NULL),
                           g_array_new(FALSE, FALSE, sizeof(State)),
                           g_array_new(FALSE, FALSE, sizeof(Life))};
    g_array_set_clear_func(sequence->states, state_clear);
    start_afresh(sequence);
    return sequence;
}

void sequence_free(Sequence *sequence)
{
    g_array_unref(sequence->states);
    g_array_unref(sequence->lives);
    g_free(sequence->plain);
    g_free(sequence->theirs);
    g_free(sequence);
}

/* A file that is renamed or removed before it is sent may never appear under its first name. */
static bool matches(const Sequence *sequence, const State *state, const State *seen)
{
    for (guint i = 0; i < NAME_COUNT; i++) {
        const Life *life = state->texts[i] ? life_of(sequence, state, i) : NULL;
        bool may_be_missing = life && life->has_ended && !life->was_seen;
        if (g_strcmp0(state->texts[i], seen->texts[i]) != 0 && (seen->texts[i] || !may_be_missing))
            return false;
    }
    return true;
}

static void report(Sequence *sequence, const State *seen, const char *what)
{
    const State *state = &g_array_index(sequence->states, State, sequence->reached);
    GString *text = g_string_new(what);
    for (guint i = 0; i < NAME_COUNT; i++) {
        if (g_strcmp0(state->texts[i], seen->texts[i]) != 0)
            g_string_append_printf(text, "; %s went from [%s] to [%s]", NAMES[i],
                                   state->texts[i] ? state->texts[i] : "",
                                   seen->texts[i] ? seen->texts[i] : "");
    }
    game_fail(sequence->game, g_string_free(text, FALSE));
    sequence->is_suspended = true;
}

static bool holds_change(const Sequence *sequence)
{
    const Backlog *backlog = sequence->game->world->mount.cache->backlog;
    for (const GList *item = backlog_first(backlog); item && backlog_totals(backlog).held;
         item = item->next) {
        const Change *change = item->data;
        if (change->error && (strstr(change->path, TOP) || change_path_is_hidden(change->path)))
            return true;
    }
    return false;
}

static void check_from(Sequence *sequence, guint first, const char *what)
{
    sequence->is_suspended |= holds_change(sequence);
    if (sequence->is_suspended)
        return;
    State seen = {0};
    for (guint i = 0; i < NAME_COUNT; i++)
        seen.texts[i] = describe(sequence->theirs, NAMES[i]);
    guint index = first;
    while (index < sequence->states->len &&
           !matches(sequence, &g_array_index(sequence->states, State, index), &seen))
        index++;
    if (index == sequence->states->len) {
        report(sequence, &seen, what);
    } else {
        sequence->reached = index;
        for (guint i = 0; i < NAME_COUNT; i++) {
            if (seen.texts[i])
                life_of(sequence, &g_array_index(sequence->states, State, index), i)->was_seen =
                    true;
        }
    }
    state_clear(&seen);
}

void sequence_check(Sequence *sequence)
{
    check_from(sequence, sequence->reached, "the sandbox sees changes out of order");
}

void sequence_judge(Sequence *sequence)
{
    check_from(sequence, sequence->states->len - 1, "the sandbox did not get each change once");
    World *world = sequence->game->world;
    g_autofree char *copies = sandbox_run(world->sandbox, "find " TOP " -name '*.conflict-*'");
    if (*copies && !sequence->is_suspended)
        game_fail(sequence->game, g_strdup_printf("a copy without a conflict: %s", copies));
    /* A salvage has changed files behind the local program, which forgets them in this time. */
    if (sequence->is_suspended)
        world_wait(world, 120 * SECOND);
    start_afresh(sequence);
}

void sequence_suspend(Sequence *sequence)
{
    sequence->is_suspended = true;
}

void sequence_forget_files(Sequence *sequence)
{
    sequence->is_open = false;
}

static int write_plain(const char *path, int flags, const char *text)
{
    int fd = open(path, O_WRONLY | O_NOFOLLOW | flags, 0644);
    if (fd < 0)
        return -1;
    g_assert_cmpint(write(fd, text, strlen(text)), ==, (gssize)strlen(text));
    return close(fd);
}

/* The state comes first, since the sandbox may get the change before its system call returns. */
static void confirm(Sequence *sequence, int result)
{
    sequence->is_suspended |= holds_change(sequence) || result == -EIO;
    if (result && !sequence->is_suspended)
        game_fail(sequence->game,
                  g_strdup_printf("a call failed only in the mount: %s", g_strerror(-result)));
}

void sequence_finish(Sequence *sequence)
{
    World *world = sequence->game->world;
    if (!sequence->is_open)
        return;
    g_autofree char *text = game_lines(sequence->game, 'Z', 1);
    g_autofree char *plain = g_build_filename(sequence->plain, OPEN_NAME, NULL);
    write_plain(plain, O_APPEND, text);
    add_state(sequence);
    confirm(sequence, kernel_write(world, &sequence->file, text, 0));
    confirm(sequence, kernel_close(world, &sequence->file));
    sequence->is_open = false;
}

static void use_open_file(Sequence *sequence)
{
    World *world = sequence->game->world;
    world_note(world, "ordered: %s the open file", sequence->is_open ? "close" : "begin");
    if (sequence->is_open) {
        sequence_finish(sequence);
        return;
    }
    g_autofree char *text = game_lines(sequence->game, 'A', 1);
    sequence->is_open =
        kernel_open(world, TOP "/" OPEN_NAME, O_WRONLY | O_APPEND, &sequence->file) == 0;
    if (sequence->is_open)
        confirm(sequence, kernel_write(world, &sequence->file, text, 0));
    if (sequence->is_open && world_chance(world, 0.5))
        confirm(sequence, kernel_flush(world, &sequence->file));
}

typedef enum {
    SAVE,
    APPEND,
    PATCH,
    CHMOD,
    REMOVE,
    RENAME,
    LINK,
    SYMLINK,
    MKDIR,
    RMDIR
} Operation;

typedef struct {
    Operation action;
    const char *text;
    mode_t mode;
} Move;

static const int WRITE_FLAGS[] = {[SAVE] = O_CREAT | O_TRUNC, [APPEND] = O_CREAT | O_APPEND, 0};

/* A file that is renamed and at once made anew keeps its old name until then. */
static int rename_plain(Sequence *sequence, const char *path, const char *other)
{
    struct stat one;
    struct stat two;
    if (lstat(path, &one) != 0 || (lstat(other, &two) == 0 && one.st_ino == two.st_ino))
        return -1;
    g_autofree char *spare = g_build_filename(sequence->plain, "spare", NULL);
    if (S_ISREG(one.st_mode) && link(path, spare) == 0) {
        if (rename(spare, other) != 0)
            return unlink(spare) - 1;
        add_state(sequence);
        return unlink(path);
    }
    return rename(path, other);
}

static int play_plain(Sequence *sequence, Move move, const char *path, const char *other)
{
    switch (move.action) {
    case CHMOD:
        return g_file_test(path, G_FILE_TEST_IS_SYMLINK) ? -1 : chmod(path, move.mode);
    case REMOVE:
        return unlink(path);
    case RENAME:
        return rename_plain(sequence, path, other);
    case LINK:
        return g_file_test(path, G_FILE_TEST_IS_SYMLINK) ? -1 : link(path, other);
    case SYMLINK:
        return symlink(move.text, path);
    case MKDIR:
        return g_mkdir(path, 0755);
    case RMDIR:
        return rmdir(path);
    default:
        return write_plain(path, WRITE_FLAGS[move.action], move.text);
    }
}

static int play_mounted(World *world, Move move, const char *path, const char *other)
{
    switch (move.action) {
    case CHMOD:
        return kernel_chmod(world, path, move.mode);
    case REMOVE:
        return kernel_unlink(world, path);
    case RENAME:
        return kernel_rename(world, path, other);
    case LINK:
        return kernel_link(world, path, other);
    case SYMLINK:
        return kernel_symlink(world, move.text, path);
    case MKDIR:
        return kernel_mkdir(world, path);
    case RMDIR:
        return kernel_rmdir(world, path);
    default:
        return kernel_write_file(world, path, WRITE_FLAGS[move.action], move.text, 0);
    }
}

void sequence_play(Sequence *sequence)
{
    static const Operation ACTIONS[] = {SAVE,   SAVE,  SAVE,    SAVE,   APPEND, APPEND,
                                        PATCH,  CHMOD, REMOVE,  REMOVE, RENAME, RENAME,
                                        RENAME, LINK,  SYMLINK, MKDIR,  RMDIR};
    static const char *const WORDS[] = {"save",   "append", "patch",   "chmod", "remove",
                                        "rename", "link",   "symlink", "mkdir", "rmdir"};
    Game *game = sequence->game;
    if (!game_roll(game, 12)) {
        use_open_file(sequence);
        return;
    }
    Operation action = ACTIONS[game_roll(game, G_N_ELEMENTS(ACTIONS))];
    bool is_on_folders = action >= MKDIR || (action == RENAME && !game_roll(game, 5));
    guint first = is_on_folders ? FILE_NAMES : 0;
    guint count = is_on_folders ? 2 : FILE_NAMES;
    const char *name = NAMES[first + game_roll(game, count)];
    const char *other = NAMES[first + game_roll(game, count)];
    g_autofree char *path = g_build_filename(sequence->plain, name, NULL);
    g_autofree char *other_path = g_build_filename(sequence->plain, other, NULL);
    /* A large save of a file with hard links is written in place, a piece at a time. */
    struct stat status;
    bool is_large = action == SAVE && (lstat(path, &status) != 0 || status.st_nlink == 1) &&
                    !game_roll(game, 40);
    g_autofree char *text = game_lines(game, 'S', is_large ? LARGE_LINES : 1);
    Move move = {action, action == SYMLINK ? g_strchomp(text) : text,
                 game_roll(game, 2) ? 0600 : 0755};
    if (play_plain(sequence, move, path, other_path) != 0)
        return;
    world_note(game->world, "ordered: %s %s %s %.7s%s", WORDS[action], name, other, text,
               is_large ? " large" : "");
    add_state(sequence);
    g_autofree char *mounted = g_build_filename(TOP, name, NULL);
    g_autofree char *other_mounted = g_build_filename(TOP, other, NULL);
    confirm(sequence, play_mounted(game->world, move, mounted, other_mounted));
}
