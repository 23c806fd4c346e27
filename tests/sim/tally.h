/* Both sides add lines to the same files, each time by reading all of one and writing it again
 * under a lock. One file is locked itself, and another is guarded by a lock file. Locks lapse at
 * any moment. Three things are checked:
 *
 * - The two sides never have a lock at once, unless ours has lapsed.
 * - A file in the sandbox only ever gains lines, and gets no conflict copy.
 * - A line that we have written without an error ends up in its file, or in the salvage. */
#pragma once

#include "tests/sim/game.h"

/* Without `has_fcntl`, all the locks are flock's. */
Tally *tally_new(Game *game, bool has_fcntl);
void tally_free(Tally *tally);

/* Each takes one step: locking, reading, writing or unlocking. */
void tally_play_ours(Tally *tally);
void tally_play_theirs(Tally *tally);
/* Call before our locks lapse, and before the daemon crashes. */
void tally_note_lapse(Tally *tally);
void tally_note_crash(Tally *tally);

void tally_check(Tally *tally);
/* Both sides give up their locks. */
void tally_finish(Tally *tally);
/* All is sent or salvaged. */
void tally_judge(Tally *tally);
