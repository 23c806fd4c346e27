/* islofs --sync, --unmount and --salvage. */
#pragma once

#include "fs/cli/options.h"

bool command_fetch(const Options *options, GError **error);
bool command_sync(const Options *options, GError **error);
bool command_unmount(const Options *options, GError **error);
bool command_salvage(const Options *options, GError **error);
