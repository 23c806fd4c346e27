/* Folds a new change together with unsent ones, so that the sandbox sees whole saves and no
 * temporary files. Each function only plans; the revision's commit carries it out.
 *
 * Folding must not alter the order in which the sandbox sees things. After `echo 1 > f; touch done;
 * echo 2 > f`, dropping the first save would show `done` beside the old f. So a change is folded
 * only into the one that directly follows it, or if it is held. The exception is a file that the
 * sandbox has never had: if that is removed or renamed, it need not appear under its first name. */
#pragma once

#include "cache/backlog/backlog.h"

/* Whether `change` may be altered or dropped for the sake of `next`, or of a new last change if
 * that is NULL. `revision` may be NULL. */
bool fold_is_allowed(const Revision *revision, const Change *change, const Change *next);

/* The node under `entry` is about to lose that name, to another file if it `is_replaced`. Drops the
 * changes which that makes pointless, and returns a reference to what the sandbox will then have
 * there, or NULL for nothing. */
Base *fold_removal(Revision *revision, Entry *entry, bool is_replaced);

/* A file is about to take the free name `entry`, last touched by the change numbered `vacated_by`.
 * If that is unsent, it is rewritten so that the name is never missing in the sandbox. Returns a
 * reference to what the file must then replace, or NULL. `draft` is the file's, or NULL. */
Base *fold_vacancy(Revision *revision, Entry *entry, guint64 vacated_by, const Change *draft);

/* Makes a copy of each backup among `changes` whose successor has been given up. */
void fold_orphaned_backups(const GPtrArray *changes);

/* The unsent change that is all the sandbox needs in order to have `node` anywhere, or NULL. */
Change *fold_sole_creation(const Node *node);

/* Adds a copy of `creation` at `entry`. The caller drops the original. */
Change *fold_move_creation(Revision *revision, Change *creation, Entry *entry);

/* `put` has all of its file's bytes. Drops the unsent writes before it. */
void fold_rewrite(Revision *revision, Change *put);

/* Drops the unsent patch before `patch`, if `patch` rewrites all its bytes. */
void fold_patch(Revision *revision, Change *patch);

/* Call on a change that a removal makes needless. The version that it would have kept as a conflict
 * copy, the removal must keep. */
void fold_pass_on_unseen(const Change *dropped);
