/* Checks the order. Only the local program changes the folder `ordered`, and it does the same to a
 * plain folder. Whenever the sandbox looks, it must see a state that the plain folder has been in,
 * and never an earlier one than before. */
#pragma once

#include "tests/sim/game.h"

Sequence *sequence_new(Game *game);
void sequence_free(Sequence *sequence);

/* The local program makes one change. */
void sequence_play(Sequence *sequence);

/* The daemon is about to crash. */
void sequence_forget_files(Sequence *sequence);
/* Changes may be held from now on, and the order does not apply to those. */
void sequence_suspend(Sequence *sequence);

void sequence_check(Sequence *sequence);
/* Closes what is open. */
void sequence_finish(Sequence *sequence);
/* All is sent, so the sandbox must have the last state. The check then starts afresh. */
void sequence_judge(Sequence *sequence);
