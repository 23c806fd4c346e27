/* Plays seeded games of the simulation. docs/internals/developing.md says how to play more, and
 * replay one.
 */
#include "tests/sim/game.h"

#include <stdio.h>
#include <string.h>

#define SHOWN_TRACE (16 << 10)
#define PLANTED_SEEDS 20

static guint from_environment(const char *name, guint otherwise)
{
    return g_getenv(name) ? (guint)g_ascii_strtoull(g_getenv(name), NULL, 10) : otherwise;
}

static void test_no_promise_is_broken(gconstpointer uses_helper)
{
    guint first = from_environment("ISLOFS_SIM_SEED", 1);
    guint games = from_environment("ISLOFS_SIM_GAMES", uses_helper ? 3 : 2);
    guint operations = from_environment("ISLOFS_SIM_OPERATIONS", uses_helper ? 1000 : 500);
    for (guint seed = first; seed < first + games; seed++) {
        g_autoptr(GString) trace = g_string_new(NULL);
        g_autofree char *violation = game_play((GameRules){seed, operations, uses_helper}, trace);
        if (g_getenv("ISLOFS_SIM_VERBOSE"))
            fputs(trace->str, stderr);
        else if (violation)
            fputs(trace->str + trace->len - MIN(trace->len, SHOWN_TRACE), stderr);
        if (violation) {
            g_test_message("seed %u: %s", seed, violation);
            g_test_fail();
        }
    }
}

static void test_a_seed_replays_its_game(void)
{
    g_autoptr(GString) first = g_string_new(NULL);
    g_autoptr(GString) second = g_string_new(NULL);
    GameRules rules = {from_environment("ISLOFS_SIM_SEED", 7),
                       from_environment("ISLOFS_SIM_OPERATIONS", 500), true};
    g_free(game_play(rules, first));
    g_free(game_play(rules, second));
    g_assert_nonnull(strstr(first->str, "run apply"));
    g_auto(GStrv) one = g_strsplit(first->str, "\n", -1);
    g_auto(GStrv) other = g_strsplit(second->str, "\n", -1);
    for (guint i = 0; one[i] || other[i]; i++)
        g_assert_cmpstr(one[i], ==, other[i]);
}

typedef struct {
    const char *name, *shell, *symptom;
} Fault;

/* Each breaks one safeguard of the shell executor. */
static const Fault FAULTS[] = {
    {"batches-that-do-not-wait", "await_earlier() { ending=whole; }", "order"},
    {"no-conflict-copies", "replace_and_keep() { move_over \"$1\"; }", "is lost"},
    {"writers-that-are-not-noticed", "has_writer() { false; }", "is lost"},
    {"patches-without-guards",
     "eval \"real_$(declare -f passes_guards)\"\n"
     "passes_guards() { [[ $operation == write && $flags != *a* && $keep != 0 && $found == f* ]] ||"
     " real_passes_guards; }",
     "nobody wrote"},
    {"changes-that-do-without-their-locks", "relock() { was_held=1; }", "under the lock"},
    {"ledgers-that-are-forgotten", "has_ended() { : >\"$ledger\"; false; }", ""},
};

static void test_a_planted_fault_is_caught(gconstpointer data)
{
    const Fault *fault = data;
    for (guint seed = 1; seed <= PLANTED_SEEDS; seed++) {
        g_autoptr(GString) trace = g_string_new(NULL);
        g_autofree char *violation = game_play((GameRules){seed, 500, false, fault->shell}, trace);
        if (violation && strstr(violation, fault->symptom)) {
            g_test_message("seed %u: %s", seed, violation);
            return;
        }
    }
    g_test_fail();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    world_prepare_process();
    g_test_add_data_func("/sim/helper", GINT_TO_POINTER(true), test_no_promise_is_broken);
    g_test_add_data_func("/sim/shell", GINT_TO_POINTER(false), test_no_promise_is_broken);
    g_test_add_func("/sim/a-seed-replays-its-game", test_a_seed_replays_its_game);
    for (const Fault *fault = FAULTS; fault < FAULTS + G_N_ELEMENTS(FAULTS); fault++) {
        g_autofree char *name = g_strconcat("/planted/", fault->name, NULL);
        g_test_add_data_func(name, fault, test_a_planted_fault_is_caught);
    }
    return g_test_run();
}
