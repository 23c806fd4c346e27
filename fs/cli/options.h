/* The command line of islofs. */
#pragma once

#include "fs/mount/settings.h"

/* Prints the help and exits, if that is asked for. */
bool options_parse(Options *options, char **argv, GError **error);
void options_clear(Options *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Options, options_clear)

/* Such as 512k, 1.5G, 64MiB or a count of bytes. */
bool options_parse_size(const char *text, guint64 *bytes);
