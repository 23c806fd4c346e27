/* Shows the changes that an earlier mount left, and that are still unsent, in a new tree. */
#pragma once

#include "cache/cache.h"

/* Call before anything is listed. New files and removals are shown. Changes to files that only the
 * sandbox has, such as appends, stay pending unseen. */
void restore_pending(Cache *cache);
