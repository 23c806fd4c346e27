#include "tests/sim/contest.h"

#include "cache/store/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <string.h>

#define TOP "shared"
/* A server in the sandbox keeps this open for appending. The local program only empties it. */
#define LOG TOP "/log"
#define LARGE_LINES 20000

static const char *const FOLDERS[] = {TOP, TOP "/d", TOP "/e", TOP "/d/s"};

struct Contest {
    Game *game;
    GHashTable *owed;     /* tokens */
    GHashTable *versions; /* hashes of what one side wrote */
    GHashTable *checked;  /* files, by inode and ctime */
    int log, held;        /* the sandbox's descriptors: on the log, and on any other file or -1 */
    time_t mtime;
};

static gpointer token_at(const char *line)
{
    return GUINT_TO_POINTER(strtoul(line + 1, NULL, 10));
}

static void owe(Contest *contest, const char *text)
{
    g_hash_table_add(contest->owed, token_at(text));
}

static void excuse(Contest *contest, const char *text, gsize size)
{
    for (const char *line = text; line + GAME_LINE <= text + size; line += GAME_LINE)
        g_hash_table_remove(contest->owed, token_at(line));
}

static gpointer version_of(const char *text, gsize size)
{
    guint64 hash = size % GAME_LINE + 1;
    for (const char *line = text; line + GAME_LINE <= text + size; line += GAME_LINE) {
        if (line[0] != 'A')
            hash = hash * 1000003 + GPOINTER_TO_UINT(token_at(line));
    }
    return GSIZE_TO_POINTER(hash);
}

static void allow_version(Contest *contest, const GString *text)
{
    g_hash_table_add(contest->versions, version_of(text->str, text->len));
}

static char *in_sandbox(const Contest *contest, const char *name)
{
    return g_build_filename(contest->game->world->sandbox->root, name, NULL);
}

static GString *read_theirs(const char *path)
{
    g_autofree char *text = NULL;
    gsize size = 0;
    g_file_get_contents(path, &text, &size, NULL);
    return g_string_new_len(text, (gssize)size);
}

Contest *contest_new(Game *game)
{
    Contest *contest = g_new(Contest, 1);
    *contest = (Contest){game, g_hash_table_new(NULL, NULL), g_hash_table_new(NULL, NULL),
                         g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL), .held = -1};
    g_free(sandbox_run(game->world->sandbox, "mkdir -p " TOP "/d/s " TOP "/e"));
    g_autofree char *log = in_sandbox(contest, LOG);
    contest->log = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    g_hash_table_add(contest->versions, version_of("", 0));
    return contest;
}

void contest_free(Contest *contest)
{
    close(contest->log);
    if (contest->held >= 0)
        close(contest->held);
    g_hash_table_destroy(contest->owed);
    g_hash_table_destroy(contest->versions);
    g_hash_table_destroy(contest->checked);
    g_free(contest);
}

static const char *choose_folder(const Game *game, guint first)
{
    return FOLDERS[first + game_roll(game, G_N_ELEMENTS(FOLDERS) - first)];
}

static char *choose_name(const Game *game)
{
    const char *folder = choose_folder(game, 0);
    return g_strdup_printf("%s/%c", folder, 'a' + game_roll(game, 2));
}

static char *new_version(Contest *contest, bool may_be_large)
{
    Game *game = contest->game;
    bool is_large = may_be_large && !game_roll(game, 25);
    char *text = game_lines(game, 'S', is_large ? LARGE_LINES : 1 + game_roll(game, 3));
    g_hash_table_add(contest->versions, version_of(text, strlen(text)));
    world_note(game->world, "    %.7s%s", text, is_large ? " large" : "");
    return text;
}

/* Writes one line over `text`, and returns where. */
static gsize patch_text(Contest *contest, GString *text, const char *line)
{
    gsize offset = (gsize)game_roll(contest->game, (guint)(text->len / GAME_LINE)) * GAME_LINE;
    excuse(contest, text->str + offset, GAME_LINE);
    memcpy(text->str + offset, line, GAME_LINE);
    allow_version(contest, text);
    world_note(contest->game->world, "    %.7s at %zu", line, offset);
    return offset;
}

static int look_before_destroying(Contest *contest, const char *name)
{
    g_autoptr(GString) text = g_string_new(NULL);
    int result = kernel_read_file(contest->game->world, name, text);
    if (!result)
        excuse(contest, text->str, text->len);
    return result == -ENOENT ? 0 : result;
}

/* The sandbox may get the text, and destroy it, before the call returns. */
static int write_ours(Contest *contest, const char *name, int flags, const char *text)
{
    owe(contest, text);
    int result = kernel_write_file(contest->game->world, name, O_CREAT | flags, text, 0);
    if (result)
        excuse(contest, text, GAME_LINE);
    return result;
}

static int our_append(Contest *contest, const char *name, const char *other)
{
    g_autofree char *text = game_lines(contest->game, 'A', 1);
    world_note(contest->game->world, "    %.7s", text);
    return write_ours(contest, name, O_APPEND, text);
}

static int our_save(Contest *contest, const char *name, const char *other)
{
    /* In a closed folder, or with hard links, a large save is written in place, piece by piece.
     * A stat after the read would count as having seen a later version. */
    struct stat status;
    bool may_be_large = !strchr(name + sizeof TOP, '/') && !g_str_equal(name, LOG) &&
                        (kernel_stat(contest->game->world, name, &status) || status.st_nlink == 1);
    int result = look_before_destroying(contest, name);
    if (result)
        return result;
    g_autofree char *text = new_version(contest, may_be_large);
    return write_ours(contest, name, O_TRUNC, text);
}

static int our_truncation(Contest *contest, const char *name, const char *other)
{
    return our_save(contest, LOG, NULL);
}

static int our_move(Contest *contest, const char *name, const char *other)
{
    int result = g_str_equal(name, other) ? -ENOENT : look_before_destroying(contest, other);
    return result ? result : kernel_rename(contest->game->world, name, other);
}

static int our_replacement(Contest *contest, const char *name, const char *other)
{
    g_autofree char *temporary = g_strconcat(name, ".new", NULL);
    int result = our_save(contest, temporary, NULL);
    return result ? result : our_move(contest, temporary, name);
}

static int our_removal(Contest *contest, const char *name, const char *other)
{
    int result = look_before_destroying(contest, name);
    return result ? result : kernel_unlink(contest->game->world, name);
}

static int our_editor_save(Contest *contest, const char *name, const char *other)
{
    g_autofree char *backup = g_strconcat(name, "~", NULL);
    int result = our_move(contest, name, backup);
    if (!result)
        result = our_save(contest, name, NULL);
    return result || game_roll(contest->game, 2) ? result : our_removal(contest, backup, NULL);
}

static int our_patch(Contest *contest, const char *name, const char *other)
{
    World *world = contest->game->world;
    KernelFile file;
    int result = kernel_open(world, name, O_RDWR, &file);
    if (result)
        return result;
    g_autoptr(GString) text = g_string_new(NULL);
    g_autofree char *line = game_lines(contest->game, 'P', 1);
    result = kernel_read(world, &file, text);
    bool writes = !result && text->len;
    owe(contest, line);
    /* If the sandbox has cut the file short meanwhile, the line may be all that is left of it. */
    g_hash_table_add(contest->versions, version_of(line, GAME_LINE));
    if (writes)
        result = kernel_write(world, &file, line, (off_t)patch_text(contest, text, line));
    if (writes && !result && !game_roll(contest->game, 4))
        kernel_fsync(world, &file);
    int closing = kernel_close(world, &file);
    if (!writes || result || closing)
        excuse(contest, line, GAME_LINE);
    return result ? result : closing;
}

static int our_folder_change(Contest *contest, const char *name, const char *other)
{
    World *world = contest->game->world;
    const char *folder = choose_folder(contest->game, 1);
    world_note(world, "    %s", folder);
    return game_roll(contest->game, 3) ? kernel_mkdir(world, folder) : kernel_rmdir(world, folder);
}

static int our_chmod(Contest *contest, const char *name, const char *other)
{
    return kernel_chmod(contest->game->world, name, game_roll(contest->game, 2) ? 0600 : 0644);
}

typedef struct {
    const char *name;
    guint weight;
    int (*play)(Contest *contest, const char *name, const char *other);
} Move;

static int play(Contest *contest, const char *side, const Move *moves)
{
    guint total = 0;
    for (const Move *move = moves; move->name; move++)
        total += move->weight;
    for (guint roll = game_roll(contest->game, total); roll >= moves->weight; moves++)
        roll -= moves->weight;
    g_autofree char *name = choose_name(contest->game);
    g_autofree char *other = choose_name(contest->game);
    world_note(contest->game->world, "%s: %s %s %s", side, moves->name, name, other);
    return moves->play(contest, name, other);
}

void contest_play_ours(Contest *contest)
{
    static const Move MOVES[] = {
        {"append", 6, our_append},
        {"save", 4, our_save},
        {"replace", 3, our_replacement},
        {"edit", 2, our_editor_save},
        {"patch", 3, our_patch},
        {"move", 2, our_move},
        {"remove", 2, our_removal},
        {"truncate the log", 1, our_truncation},
        {"folder", 2, our_folder_change},
        {"chmod", 1, our_chmod},
        {NULL},
    };
    int error = -play(contest, "ours", MOVES);
    if (error)
        world_note(contest->game->world, "    %s", g_strerror(error));
    if (error && error != ENOENT && error != EACCES && error != ESTALE && error != EEXIST &&
        error != ENOTEMPTY && error != EIO)
        game_fail(contest->game, g_strdup_printf("a call gave %s", g_strerror(error)));
}

/* Each write gets another mtime, however coarse the clock of this machine's kernel is. */
static void write_theirs(Contest *contest, int fd, const char *text, off_t offset)
{
    struct stat status;
    if (fd < 0)
        return;
    g_assert_cmpint(pwrite(fd, text, strlen(text), offset), ==, (gssize)strlen(text));
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {++contest->mtime}});
    /* What goes to a file that has lost its name is lost on a local disk too. */
    if (fstat(fd, &status) == 0 && (status.st_nlink || fd == contest->log))
        owe(contest, text);
}

static void write_theirs_to(Contest *contest, const char *name, int flags, const char *text,
                            off_t offset)
{
    g_autofree char *path = in_sandbox(contest, name);
    int fd = open(path, O_WRONLY | flags, 0644);
    write_theirs(contest, fd, text, offset);
    if (fd >= 0)
        close(fd);
}

static void excuse_file(Contest *contest, const char *path)
{
    g_autoptr(GString) text = read_theirs(path);
    excuse(contest, text->str, text->len);
}

static int their_append(Contest *contest, const char *name, const char *other)
{
    g_autofree char *text = game_lines(contest->game, 'A', 1);
    world_note(contest->game->world, "    %.7s", text);
    guint where = game_roll(contest->game, 4);
    if (where < 2)
        write_theirs(contest, where ? contest->log : contest->held, text, 0);
    else
        write_theirs_to(contest, name, O_CREAT | O_APPEND, text, 0);
    return 0;
}

static int their_save(Contest *contest, const char *name, const char *other)
{
    g_autofree char *path = in_sandbox(contest, name);
    g_autofree char *text = new_version(contest, true);
    excuse_file(contest, path);
    write_theirs_to(contest, name, O_CREAT | O_TRUNC, text, 0);
    return 0;
}

static int their_removal(Contest *contest, const char *name, const char *other)
{
    g_autofree char *path = in_sandbox(contest, name);
    g_autoptr(GString) text = read_theirs(path);
    if (unlink(path) == 0)
        excuse(contest, text->str, text->len);
    return 0;
}

static int their_replacement(Contest *contest, const char *name, const char *other)
{
    their_removal(contest, name, NULL);
    return their_save(contest, name, NULL);
}

static int their_patch(Contest *contest, const char *name, const char *other)
{
    g_autofree char *path = in_sandbox(contest, name);
    g_autoptr(GString) text = read_theirs(path);
    g_autofree char *line = game_lines(contest->game, 'P', 1);
    if (text->len)
        write_theirs_to(contest, name, 0, line, (off_t)patch_text(contest, text, line));
    return 0;
}

static int their_move(Contest *contest, const char *name, const char *other)
{
    g_autofree char *from = in_sandbox(contest, name);
    g_autofree char *to = in_sandbox(contest, other);
    g_autoptr(GString) text = read_theirs(to);
    if (!g_str_equal(name, other) && rename(from, to) == 0)
        excuse(contest, text->str, text->len);
    return 0;
}

static int their_holding(Contest *contest, const char *name, const char *other)
{
    g_autofree char *path = in_sandbox(contest, name);
    if (contest->held >= 0)
        close(contest->held);
    contest->held = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    return 0;
}

typedef void (*Visit)(Contest *contest, const char *path, const struct stat *status);

/* Visits the regular files below a folder, but for those that the mount hides. */
static void walk(Contest *contest, const char *folder, Visit visit)
{
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        struct stat status;
        if (tree_is_hidden_name(name) || lstat(path, &status) != 0)
            continue;
        if (S_ISDIR(status.st_mode))
            walk(contest, path, visit);
        else if (S_ISREG(status.st_mode))
            visit(contest, path, &status);
    }
}

static void visit_to_excuse(Contest *contest, const char *path, const struct stat *status)
{
    excuse_file(contest, path);
}

static int their_folder_change(Contest *contest, const char *name, const char *other)
{
    const char *folder = choose_folder(contest->game, 1);
    g_autofree char *path = in_sandbox(contest, folder);
    guint roll = game_roll(contest->game, 8);
    world_note(contest->game->world, "    %s %s",
               !roll       ? "remove"
               : roll == 1 ? "close"
                           : "open",
               folder);
    if (!roll) {
        contest_relent(contest);
        walk(contest, path, visit_to_excuse);
        disk_remove_tree(path);
    } else if (g_mkdir(path, 0755) != 0) {
        chmod(path, roll == 1 ? 0555 : 0755);
    }
    return 0;
}

/* As `git clean -ffdx` does. */
static int their_cleaning(Contest *contest, const char *name, const char *other)
{
    const char *root = contest->game->world->sandbox->root;
    g_autoptr(GDir) listing = g_dir_open(root, 0, NULL);
    for (const char *entry; (entry = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(root, entry, NULL);
        if (tree_is_hidden_name(entry))
            disk_remove_tree(path);
    }
    return 0;
}

void contest_play_theirs(Contest *contest)
{
    static const Move MOVES[] = {
        {"append", 8, their_append},       {"save", 3, their_save},
        {"replace", 3, their_replacement}, {"patch", 2, their_patch},
        {"move", 1, their_move},           {"remove", 1, their_removal},
        {"hold open", 1, their_holding},   {"folder", 3, their_folder_change},
        {"clean", 1, their_cleaning},      {NULL},
    };
    play(contest, "theirs", MOVES);
}

static void visit_to_check(Contest *contest, const char *path, const struct stat *status)
{
    if (!g_hash_table_add(contest->checked,
                          g_strdup_printf("%lu %ld %ld.%ld", status->st_ino, status->st_size,
                                          status->st_mtim.tv_sec, status->st_mtim.tv_nsec)))
        return;
    g_autoptr(GString) text = read_theirs(path);
    const char *name = strstr(path, TOP);
    if (!g_hash_table_contains(contest->versions, version_of(text->str, text->len)))
        game_fail(contest->game, g_strdup_printf("%s holds a version that nobody wrote:\n%.200s",
                                                 name, text->str));
    g_autoptr(GHashTable) appended = g_hash_table_new(NULL, NULL);
    for (const char *line = text->str; line < text->str + text->len; line += GAME_LINE) {
        if (line[0] == 'A' && !g_hash_table_add(appended, token_at(line)))
            game_fail(contest->game, g_strdup_printf("%s has %.7s twice", name, line));
    }
}

void contest_check(Contest *contest)
{
    g_autofree char *top = in_sandbox(contest, TOP);
    walk(contest, top, visit_to_check);
}

void contest_relent(Contest *contest)
{
    for (gsize i = 0; i < G_N_ELEMENTS(FOLDERS); i++) {
        g_autofree char *path = in_sandbox(contest, FOLDERS[i]);
        chmod(path, 0755);
    }
}

static void visit_to_compare(Contest *contest, const char *path, const struct stat *status)
{
    const char *name = strstr(path, TOP);
    g_autoptr(GString) theirs = read_theirs(path);
    g_autoptr(GString) shown = g_string_new(NULL);
    int result = strstr(name, ".conflict-") || strstr(name, ".salvaged-")
                     ? unlink(path) + 1
                     : kernel_read_file(contest->game->world, name, shown);
    if (result < 0 || (!result && !g_string_equal(theirs, shown)))
        game_fail(contest->game, g_strdup_printf("the mount does not show %s as it is: %s", name,
                                                 g_strerror(-result)));
}

void contest_judge(Contest *contest)
{
    World *world = contest->game->world;
    g_autofree char *top = in_sandbox(contest, TOP);
    g_autofree char *salvage = g_build_filename(world->sandbox->folder, "salvage", NULL);
    contest_check(contest);
    walk(contest, world->sandbox->root, visit_to_excuse);
    walk(contest, salvage, visit_to_excuse);
    disk_remove_tree(salvage);
    GHashTableIter tokens;
    g_hash_table_iter_init(&tokens, contest->owed);
    for (gpointer token; g_hash_table_iter_next(&tokens, &token, NULL);)
        game_fail(contest->game, g_strdup_printf("write %u is lost", GPOINTER_TO_UINT(token)));
    g_hash_table_remove_all(contest->owed);
    g_hash_table_remove_all(contest->checked);
    world_wait(world, world->options.ttl);
    walk(contest, top, visit_to_compare);
}
