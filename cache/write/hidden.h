/* The temporary name that an open file may have in the sandbox. Functions return a negative errno.
 */
#pragma once

#include "cache/write/open_state.h"

/* Reserves the name, and journals its removal in case the mount dies. */
int hidden_begin(Cache *cache, OpenFile *file);

/* Gives up the name, for a file that has been renamed away from it. */
void hidden_end(Cache *cache, OpenFile *file);

void hidden_remove(Cache *cache, OpenFile *file);

/* Call before an open file loses its last name: keeps its uncached bytes within reach. */
int hidden_shelter(Cache *cache, Node *node);
