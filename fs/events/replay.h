/* The differences that are yet to be raised as events, and the replayer that takes them in turn. */
#pragma once

#include "fs/mount/mount.h"

typedef struct Replay Replay;

Replay *replay_new(Mount *mount, dev_t device);
void replay_free(Replay *replay);

/* Takes over the names in `difference`, unless too many are waiting. */
void replay_add(Replay *replay, Difference *difference);

/* Ends the replayer if it has nothing to do, and nobody watches. */
void replay_rest(Replay *replay);

/* Answers a message of the kernel's if it is the replayer's. Returns whether it was. */
bool replay_answer(Replay *replay, const void *message);
