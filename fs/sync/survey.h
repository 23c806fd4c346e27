/* One call's worth of looking at directories: what to ask of scan.sh, and taking in its answer. */
#pragma once

#include "fs/sync/sync.h"

typedef struct Survey Survey;

/* `budget` is how many entries may come that were not asked for. */
Survey *survey_new(Sync *sync, guint budget);
void survey_free(Survey *survey);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Survey, survey_free)

guint64 survey_tick(const Survey *survey);

/* Asks for a directory, or what changed in it. Returns false if the command has no room left. */
bool survey_add(Survey *survey, Node *directory, bool awaited);

/* Offers an unlisted directory, to be listed if the budget allows. */
bool survey_guess(Survey *survey, Node *directory);

bool survey_has(const Survey *survey, const Node *directory);

/* Gives up the later half of the directories, for a command that is too long. False if only one is
 * left. */
bool survey_halve(Survey *survey);

/* The arguments of `scan`. */
GStrv survey_arguments(const Survey *survey);

/* Those of the first look at a sandbox, made before there is a cache. Its answer is for a survey
 * that holds just the root. */
GStrv survey_first_arguments(guint budget);

/* For one that looked at the end of a command, however long that ran. */
void survey_restart(Survey *survey);

/* Lets others wait for this survey, until it is freed. */
void survey_announce(Survey *survey);

/* Merges the answer, as that of a call which began at `tick`. Fails awaited directories that it
 * could not list. */
void survey_take(Survey *survey, GBytes *reply, guint64 tick);

void survey_fail(Survey *survey, int error);
