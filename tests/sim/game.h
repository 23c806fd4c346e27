/* One seeded run of the simulation. A local program and a program in the sandbox take random turns,
 * the second also between any two steps of an executor, while calls fail and the daemon crashes.
 *
 * Files are made of lines of one length, each with a token that occurs nowhere else. */
#pragma once

#include "tests/sim/kernel.h"

#define GAME_LINE 16

typedef struct Sequence Sequence;
typedef struct Contest Contest;
typedef struct Tally Tally;

typedef struct {
    World *world;
    Sequence *sequence;
    Contest *contest;
    Tally *tally;
    guint tokens;
    bool is_calm; /* the program in the sandbox rests, and nothing is killed */
    char *violation;
} Game;

typedef struct {
    guint32 seed;
    guint operations;
    bool uses_helper;
    const char *planted; /* shell that breaks the sandbox's side on purpose, or NULL */
} GameRules;

/* Returns the first promise that was broken, or NULL. Appends the events to `trace`. */
char *game_play(GameRules rules, GString *trace);

static inline guint game_roll(const Game *game, guint count)
{
    return (guint)g_rand_int_range(game->world->random, 0, (gint32)count);
}

/* `count` lines with a new token. Its first letter says how they are written: by a save (S), an
 * append (A) or a patch (P). */
static inline char *game_lines(Game *game, char how, guint count)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%c%-*u\n", how, GAME_LINE - 2, ++game->tokens);
    while (text->len < (gsize)count * GAME_LINE)
        g_string_append_len(text, text->str, (gssize)MIN(text->len, count * GAME_LINE - text->len));
    return g_string_free(text, FALSE);
}

/* Takes over `violation`. */
static inline void game_fail(Game *game, char *violation)
{
    world_note(game->world, "BROKEN: %s", violation);
    if (game->violation)
        g_free(violation);
    else
        game->violation = violation;
}
