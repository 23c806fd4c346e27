/* islofs --status: gathers the state of mounts and journals, and prints it. */
#pragma once

#include "fs/cli/options.h"

/* Sets `needs_attention` unless it fails. */
bool report_status(const Options *options, bool *needs_attention, GError **error);

/* Prints one line for each mount. Returns whether any needs attention. */
bool report_list(void);
