/* What must hold of the cache between any two events. A breach is a GLib warning. */
#pragma once

#include "cache/cache.h"

/* Takes time in proportion to the cache. */
void invariants_check(const Cache *cache);
