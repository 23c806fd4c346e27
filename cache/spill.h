/* Sends a whole file that is too large to keep back: in pieces under a hidden name, which is then
 * renamed into place. Functions return a negative errno. */
#pragma once

#include "cache/open_file.h"

bool spill_is_possible(const OpenFile *file);

/* Makes the file's draft its first piece. */
int spill_start(Cache *cache, OpenFile *file);

int spill_finish(Cache *cache, OpenFile *file);

/* Removes the pieces. The sandbox keeps the file that it had. */
void spill_abandon(Cache *cache, OpenFile *file);

/* Only lets go of the destination. */
void spill_end(Cache *cache, OpenFile *file);
