/* The variables that a command is given in the sandbox. */
#pragma once

#include "fs/exec/path_map.h"

/* Each as NAME=VALUE. `given` are those of -e, and come last. Before them come those that git has
 * set in `environment`, if it runs us as a hook. `root` is the mounted directory in the sandbox. */
GPtrArray *variables_choose(const PathMap *map, const char *root, GStrv environment,
                            const GPtrArray *given);
