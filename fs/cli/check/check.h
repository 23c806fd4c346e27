/* islofs --check: tries each assumption that islofs makes of the CLI and the sandbox. */
#pragma once

#include "fs/carrier/connection.h"

/* Prints a table of the results. Returns the exit status. `config` has no scratch directory. */
int check_run(const ConnectionConfig *config, bool no_helper);
