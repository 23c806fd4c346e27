/* The steps that scenarios are made of. docs/internals/developing.md lists them. */
#pragma once

#include "tests/sim/world.h"

/* Plays a line such as `here rm f`. Returns what was found instead of what it expects, or NULL. */
char *steps_play(World *world, const char *line);
