/* Both sides change the same files, each as a careful program does: it reads what it is about to
 * destroy. Three things are checked:
 *
 * - No write is lost. A token may go only if someone who had seen it replaced or removed it. The
 * rest must end up in the workspace or in the salvage.
 * - No append is applied twice.
 * - Apart from appended lines, every file holds a version that one side wrote. */
#pragma once

#include "tests/sim/game.h"

Contest *contest_new(Game *game);
void contest_free(Contest *contest);

void contest_play_ours(Contest *contest);
void contest_play_theirs(Contest *contest);

void contest_check(Contest *contest);

/* Takes away every cause of a refusal. */
void contest_relent(Contest *contest);
/* All is sent or salvaged. */
void contest_judge(Contest *contest);
