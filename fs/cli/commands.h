/* The commands that act on a mount, such as --sync, --unmount and --salvage. */
#pragma once

#include "fs/cli/options.h"

bool command_fetch(const Options *options, GError **error);
/* `request` is "sync", "offline" or "online". */
bool command_ask(const char *mountpoint, const char *request, GError **error);
bool command_unmount(const char *mountpoint, GError **error);
bool command_salvage(const Options *options, GError **error);
