/* Folds a new change together with unsent ones, so that the sandbox sees whole saves and no
 * temporary files. Each function only plans; the revision's commit carries it out. */
#pragma once

#include "cache/backlog/backlog.h"

/* The node under `entry` is about to lose that name. Drops the changes which that makes pointless,
 * and returns a reference to what the sandbox will then have there, or NULL for nothing. */
Base *fold_removal(Revision *revision, Entry *entry);

/* A file is about to take the free name `entry`, last touched by the change numbered `vacated_by`.
 * If that is unsent, it is rewritten so that the name is never missing in the sandbox. Returns a
 * reference to what the file must then replace, or NULL. */
Base *fold_vacancy(Revision *revision, Entry *entry, guint64 vacated_by);

/* Makes a copy of each backup among `changes` whose successor has been given up. */
void fold_orphaned_backups(const GPtrArray *changes);

/* The unsent change that is all the sandbox needs in order to have `node` anywhere, or NULL. */
Change *fold_sole_creation(const Node *node);

/* Adds a copy of `creation` at `entry`, and drops the original. */
Change *fold_move_creation(Revision *revision, Change *creation, Entry *entry);

/* `put` has all of its file's bytes. Drops the unsent writes before it. */
void fold_rewrite(Revision *revision, Change *put);

/* Drops the unsent patch before `patch`, if `patch` rewrites all its bytes. */
void fold_patch(Revision *revision, Change *patch);

/* Call on a change that a removal makes needless. The version that it would have kept as a conflict
 * copy, the removal must keep. */
void fold_pass_on_staleness(const Change *dropped);
