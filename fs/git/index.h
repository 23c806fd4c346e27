/* Keeps a git index that local git has only refreshed. Its stat data is right only on this side, so
 * it stays here, and is shown for as long as the sandbox's index is the version that it came from.
 */
#pragma once

#include "cache/cache.h"

/* Whether two indexes differ at most in what they remember of each file's stat. */
bool git_index_is_same(GBytes *one, GBytes *other);
/* `index` has no pending changes, and `bytes` have its size. */
void git_index_keep(Cache *cache, Node *index, GBytes *bytes);
/* Makes the bytes that are kept for this version of `index`, if any, its cached ones. */
void git_index_show(Cache *cache, Node *index);
