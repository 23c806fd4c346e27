#include "tests/sim/game.h"

#include "fs/base/clock.h"
#include "tests/sim/contest.h"
#include "tests/sim/sequence.h"
#include "tests/sim/tally.h"

#include <errno.h>
#include <string.h>

#define OPERATIONS_A_ROUND 250

static const Mishaps MISHAPS = {.lose_call = 0.03, .lose_reply = 0.03, .repeat = 0.03};

static bool on_pause(PausePoint point, gpointer data)
{
    Game *game = data;
    World *world = game->world;
    if (point == PAUSE_BETWEEN) {
        sequence_check(game->sequence);
        contest_check(game->contest);
        tally_check(game->tally);
    }
    if (game->is_calm)
        return true;
    if (point == PAUSE_BETWEEN && world_chance(world, 0.08))
        contest_play_theirs(game->contest);
    if (point == PAUSE_BETWEEN && world_chance(world, 0.04))
        tally_play_theirs(game->tally);
    bool kills = world_chance(world, 0.003);
    if (kills)
        world_note(world, "  kill the executor at %c", point);
    return !kills;
}

/* Once the sandbox has relented, only these have no cure. */
static bool may_stay_held(const Change *change)
{
    return change->error == ENOENT || change->error == ESTALE ||
           strstr(change->cause, "may have been applied") ||
           strstr(change->cause, "the start of") || strstr(change->cause, "lost the lock");
}

static void judge(Game *game)
{
    World *world = game->world;
    world_note(world, "judge");
    game->is_calm = true;
    world->mishaps = (Mishaps){0};
    sequence_finish(game->sequence);
    tally_finish(game->tally);
    contest_relent(game->contest);
    world_sync(world);
    for (const GList *item = backlog_first(world->mount.cache->backlog); item; item = item->next) {
        const Change *change = item->data;
        if (!change->error)
            continue;
        world_note(world, "held: %s %s: %s", change_kind_name(change->kind), change->path,
                   change->cause);
        if (change->state == CHANGE_HELD && !may_stay_held(change))
            game_fail(game, g_strdup_printf("%s stays held: %s", change->path, change->cause));
    }
    sequence_check(game->sequence);
    world_salvage(world);
    int result = world_sync(world);
    if (result || backlog_first(world->mount.cache->backlog))
        game_fail(game, g_strdup_printf("changes stay unsent: %s", g_strerror(-result)));
    tally_judge(game->tally);
    contest_judge(game->contest);
    sequence_judge(game->sequence);
    world_wait(world, world->options.ttl);
}

/* The greater the `lag`, the longer calls take, and so the more changes a batch holds. */
static void play_turn(Game *game, guint lag)
{
    World *world = game->world;
    guint roll = game_roll(game, 1000);
    if (roll < 360) {
        sequence_play(game->sequence);
    } else if (roll < 720) {
        contest_play_ours(game->contest);
    } else if (roll < 810) {
        tally_play_ours(game->tally);
    } else if (roll < 845) {
        tally_play_theirs(game->tally);
    } else if (roll < 855) {
        world_note(world, "lapse");
        tally_note_lapse(game->tally);
        sandbox_kill_holders(world->sandbox);
    } else if (roll < 995) {
        contest_play_theirs(game->contest);
    } else if (roll < 999) {
        sequence_forget_files(game->sequence);
        tally_note_crash(game->tally);
        world_crash(world);
    } else {
        sequence_suspend(game->sequence);
        tally_note_lapse(game->tally);
        world_wipe(world);
    }
    if (!game_roll(game, 4))
        world_wait(world, game_roll(game, 60) ? 10 * MILLISECOND : SECOND);
    for (guint steps = game_roll(game, lag) ? 0 : game_roll(game, 4); steps; steps--)
        world_step(world);
}

char *game_play(GameRules rules, GString *trace)
{
    Game game = {world_new(rules.seed, rules.uses_helper, rules.seed % 2)};
    World *world = game.world;
    game.sequence = sequence_new(&game);
    game.contest = contest_new(&game);
    game.tally = tally_new(&game, rules.uses_helper);
    world->sandbox->on_pause = on_pause;
    world->sandbox->data = &game;
    if (rules.planted)
        sandbox_define(world->sandbox, rules.planted);
    for (guint played = 0; played < rules.operations && !game.violation;) {
        game.is_calm = false;
        world->mishaps = MISHAPS;
        guint lag = 4U << (2 * game_roll(&game, 3));
        do
            play_turn(&game, lag);
        while (++played % OPERATIONS_A_ROUND && played < rules.operations && !game.violation);
        if (!game.violation)
            judge(&game);
    }
    g_string_append(trace, world->trace->str);
    sequence_free(game.sequence);
    tally_free(game.tally);
    contest_free(game.contest);
    world_free(world);
    return game.violation;
}
