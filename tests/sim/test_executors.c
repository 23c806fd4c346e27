/* The contract that both executors must keep, at moments that only a pause can reach: between two
 * steps, between a step's guard and its work, and between its work and its record. */
#include "fs/base/clock.h"
#include "tests/sim/kernel.h"

#include <fcntl.h>
#include <string.h>

#define CLEANING "rm -rf .islofs-*"

typedef struct {
    World *world;
    PausePoint point; /* or zero for any */
    guint passes;     /* how many such pauses go by first */
    const char *script;
    bool kills, cleans_next, has_struck;
} Stage;

typedef struct {
    const char *name, *seed;
    void (*play)(World *world);
    const char *result; /* what `f` holds afterwards, if ours is the last word */
} Ours;

static void succeed(int result)
{
    g_assert_cmpint(result, ==, 0);
}

static bool on_pause(PausePoint point, gpointer data)
{
    Stage *stage = data;
    if (stage->has_struck && stage->cleans_next)
        g_free(sandbox_run(stage->world->sandbox, CLEANING));
    stage->cleans_next &= !stage->has_struck;
    if (stage->has_struck || (stage->point && point != stage->point) || stage->passes--)
        return true;
    stage->has_struck = true;
    g_free(sandbox_run(stage->world->sandbox, stage->script));
    return !stage->kills;
}

/* Seeds a sandbox, and makes the local changes. Those leave in one batch, at the next wait. */
static void begin(Stage *stage, bool uses_helper, const char *seed, void (*play)(World *world))
{
    World *world = stage->world = world_new(1, uses_helper, false);
    g_free(sandbox_run(world->sandbox, seed));
    world_set_ttl(world, 600 * SECOND);
    g_autoptr(GString) text = g_string_new(NULL);
    succeed(kernel_read_file(world, "f", text));
    world->sandbox->on_pause = on_pause;
    world->sandbox->data = stage;
    play(world);
}

/* Each file's path and lines, with the dates taken out of the names of conflict copies. */
static char *finish(Stage *stage)
{
    int result = world_sync(stage->world);
    if (g_getenv("ISLOFS_SIM_VERBOSE"))
        g_printerr("%s", stage->world->trace->str);
    succeed(result);
    char *files = sandbox_run(stage->world->sandbox,
                              "{ grep -r ''; find . -mindepth 1 -printf '%P %y %m %n\\n'; } |"
                              " sed 's/conflict-[0-9-]*/conflict/' | sort");
    world_free(stage->world);
    return files;
}

static void save(World *world)
{
    succeed(kernel_write_file(world, "f", O_TRUNC, "mine\n", 0));
}

static void append(World *world)
{
    succeed(kernel_write_file(world, "f", O_APPEND, "mine\n", 0));
}

static void patch(World *world)
{
    succeed(kernel_write_file(world, "f", 0, "O", 0));
}

static void remove_file(World *world)
{
    succeed(kernel_unlink(world, "f"));
}

static void move_over(World *world)
{
    succeed(kernel_rename(world, "g", "f"));
}

static const Ours OURS[] = {
    {"save", "echo old > f", save, "f:mine\n"},
    {"save in place", "echo old > f; ln f twin", save, "f:mine\n"},
    {"append", "echo old > f", append, "f:mine\n"},
    {"patch", "echo old > f", patch, "f:Old\n"},
    {"remove", "echo old > f", remove_file, ""},
    {"move over", "echo old > f; echo mine > g", move_over, "f:mine\n"},
};

static void check_race(bool uses_helper, const Ours *ours, Stage stage)
{
    g_test_message("%s; at %c: %s", ours->name, stage.point, stage.script);
    begin(&stage, uses_helper, ours->seed, ours->play);
    g_autofree char *files = finish(&stage);
    g_assert_true(stage.has_struck);
    if (!strstr(files, ":theirs\n") || !strstr(files, ours->result) || strstr(files, ".islofs"))
        g_error("a version is lost, or litter is left:\n%s", files);
}

static void test_a_write_at_the_last_moment_is_kept(gconstpointer uses_helper)
{
    static const char *const THEIRS[] = {"echo theirs >> f", "echo theirs > t; mv t f"};
    for (const Ours *ours = OURS; ours < OURS + G_N_ELEMENTS(OURS); ours++) {
        for (guint i = 0; i < G_N_ELEMENTS(THEIRS); i++) {
            Stage stage = {.point = PAUSE_GUARDED, .script = THEIRS[i]};
            check_race(uses_helper, ours, stage);
            stage.cleans_next = true;
            check_race(uses_helper, ours, stage);
            stage.point = PAUSE_BETWEEN;
            check_race(uses_helper, ours, stage);
        }
    }
}

static void move_and_save(World *world)
{
    succeed(kernel_rename(world, "f", "g"));
    succeed(kernel_mkdir(world, "d"));
    succeed(kernel_write_file(world, "g", O_TRUNC, "mine\n", 0));
}

static void test_a_file_of_the_same_size_between_two_steps_is_kept(gconstpointer uses_helper)
{
    Stage stage = {.point = PAUSE_BETWEEN, .passes = 1, .script = "echo new > t; mv t g"};
    begin(&stage, uses_helper, "echo old > f", move_and_save);
    g_autofree char *files = finish(&stage);
    g_assert_nonnull(strstr(files, "g.conflict:new\ng:mine\n"));
}

static void test_a_copy_of_one_version_does_not_stand_for_the_next(gconstpointer uses_helper)
{
    Stage stage = {.point = PAUSE_GUARDED, .script = "echo second > t; mv t f", .kills = true};
    begin(&stage, uses_helper, "echo old > f", save);
    g_free(sandbox_run(stage.world->sandbox, "echo first > f; ln f twin"));
    int result = world_sync(stage.world);
    g_autofree char *found = sandbox_run(stage.world->sandbox, "grep -rh '' | sort -u");
    g_assert_cmpstr(found, ==, result ? "first\nsecond\n" : "first\nmine\nsecond\n");
    g_assert_cmpuint(backlog_totals(stage.world->mount.cache->backlog).held, ==, result != 0);
    world_free(stage.world);
}

/* A change of each kind, most of which give another result if they are applied twice. */
static void change_everything(World *world)
{
    append(world);
    succeed(kernel_rename(world, "a", "t"));
    succeed(kernel_rename(world, "b", "a"));
    succeed(kernel_rename(world, "t", "b"));
    succeed(kernel_write_file(world, "d/x", O_TRUNC, "new\n", 0));
    succeed(kernel_rename(world, "d", "e"));
    succeed(kernel_unlink(world, "gone"));
    succeed(kernel_rmdir(world, "empty"));
    succeed(kernel_mkdir(world, "m"));
    succeed(kernel_write_file(world, "m/made", O_CREAT, "made\n", 0));
    succeed(kernel_link(world, "m/made", "hard"));
    succeed(kernel_symlink(world, "a", "link"));
    succeed(kernel_chmod(world, "a", 0600));
    succeed(kernel_write_file(world, "patched", 0, "P", 0));
}

static const char SEED[] = "mkdir d empty; for f in f a b d/x gone patched; do echo $f > $f; done";

/* Strikes at each pause in turn. The result must be that of a batch that nothing disturbed. */
static void strike_everywhere(bool uses_helper, Stage strike)
{
    Stage stage = {.has_struck = true};
    begin(&stage, uses_helper, SEED, change_everything);
    g_autofree char *expected = finish(&stage);
    g_assert_nonnull(strstr(expected, "a:b\n"));
    for (; stage.has_struck; strike.passes++) {
        g_test_message("after %u pauses", strike.passes);
        stage = strike;
        begin(&stage, uses_helper, SEED, change_everything);
        g_autofree char *files = finish(&stage);
        g_assert_cmpstr(files, ==, expected);
    }
    g_assert_cmpuint(strike.passes, >, 40);
}

static void test_a_batch_killed_anywhere_is_finished_once(gconstpointer uses_helper)
{
    strike_everywhere(uses_helper, (Stage){.script = "true", .kills = true});
}

static void test_a_batch_survives_a_cleaning_anywhere(gconstpointer uses_helper)
{
    strike_everywhere(uses_helper, (Stage){.script = CLEANING});
}

/* Kills the whole call when as many tools have run as the file ../left says. Job control gives each
 * call a process group. */
static const char COUNTDOWN[] =
    "set -m\n"
    "for tool in chmod cp dd ln mkdir mv rm rmdir tar touch truncate; do\n"
    "    eval \"$tool() { command $tool \\\"\\$@\\\"; count \\$?; }\"\n"
    "done\n"
    "count() {\n"
    "    local left\n"
    "    read -r left <\"$root/../left\" && echo $((left - 1)) >\"$root/../left\"\n"
    "    [[ $left == 1 ]] && kill -KILL 0\n"
    "    return \"$1\"\n"
    "}\n";

/* One step of the shell executor may take several tools, with no pause between them. */
static void test_a_batch_killed_after_any_tool_is_finished_once(void)
{
    Stage stage = {.has_struck = true};
    begin(&stage, false, SEED, change_everything);
    g_autofree char *expected = finish(&stage);
    guint tools = 1;
    for (bool was_killed = true; was_killed; tools++) {
        g_test_message("after %u tools", tools);
        begin(&stage, false, SEED, change_everything);
        g_autofree char *setting = g_strdup_printf("echo %u > ../left", tools);
        g_free(sandbox_run(stage.world->sandbox, setting));
        sandbox_define(stage.world->sandbox, COUNTDOWN);
        succeed(world_sync(stage.world));
        was_killed = stage.world->health.failed_at != 0;
        g_autofree char *files = finish(&stage);
        g_assert_cmpstr(files, ==, expected);
    }
    g_assert_cmpuint(tools, >, 15);
}

static void add_test(const char *name, GTestDataFunc test)
{
    g_autofree char *helper = g_strconcat("/helper/", name, NULL);
    g_autofree char *shell = g_strconcat("/shell/", name, NULL);
    g_test_add_data_func(helper, GINT_TO_POINTER(true), test);
    g_test_add_data_func(shell, GINT_TO_POINTER(false), test);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    world_prepare_process();
    add_test("a-write-at-the-last-moment-is-kept", test_a_write_at_the_last_moment_is_kept);
    add_test("a-file-of-the-same-size-between-two-steps-is-kept",
             test_a_file_of_the_same_size_between_two_steps_is_kept);
    add_test("a-copy-of-one-version-does-not-stand-for-the-next",
             test_a_copy_of_one_version_does_not_stand_for_the_next);
    add_test("a-batch-killed-anywhere-is-finished-once",
             test_a_batch_killed_anywhere_is_finished_once);
    add_test("a-batch-survives-a-cleaning-anywhere", test_a_batch_survives_a_cleaning_anywhere);
    g_test_add_func("/shell/a-batch-killed-after-any-tool-is-finished-once",
                    test_a_batch_killed_after_any_tool_is_finished_once);
    return g_test_run();
}
