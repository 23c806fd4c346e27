/* `islofs --run`: finds or makes a mount, runs a local command in a view of it, and lets it go. */
#pragma once

#include "fs/mount/settings.h"

/* Returns the exit status. If a signal has ended the command, it ends this process too. */
int run_in_view(const Options *options, GError **error);
