/* Sends a file that is too large to keep back until it is closed.
 *
 * While the program is still writing, finished pieces leave for a hidden name in the sandbox.
 * Closing the file queues a rename to its real name, and only that has a place in the order. So the
 * sandbox never sees half of the file, and the journal never has to hold all of it. */
#pragma once

#include "cache/write/open_state.h"

bool spill_is_possible(const Cache *cache, const OpenFile *file);

/* Makes the file's draft its first piece. */
int spill_start(Cache *cache, OpenFile *file);

int spill_finish(Cache *cache, OpenFile *file);

/* Removes the pieces. The sandbox keeps the file that it had. */
void spill_abandon(Cache *cache, OpenFile *file);

/* Only lets go of the destination. */
void spill_end(Cache *cache, OpenFile *file);

/* Whether the journal has all of the file, and so can send it again if the sandbox loses pieces. */
bool spill_is_backed(const Node *node);
/* Whether it is a piece of such a file, which a held change keeps from its name. Wherever each
 * piece is, they can be salvaged only together. */
bool spill_is_blocked_piece(const Change *change);
/* Lets go of delivered pieces that are of no more use, or hold more than may be unsent. */
void spill_release_spare_pieces(Cache *cache);
/* Gives up a finished spill that the sandbox has refused. The sandbox keeps the file that it had.
 */
void spill_discard(Cache *cache, Node *node);
/* Adds the removal of the pieces under the path `hidden`. */
void spill_add_cleanup(Revision *revision, const char *hidden);
