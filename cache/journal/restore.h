/* Shows the changes that an earlier mount left, and that are still unsent, in a new tree. */
#pragma once

#include "cache/cache.h"

/* Call before anything is listed. */
void restore_pending(Cache *cache);
