/* The command line of islofs. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    ACTION_MOUNT,
    ACTION_SYNC,
    ACTION_UNMOUNT,
    ACTION_STATUS,
    ACTION_SALVAGE,
    ACTION_CHECK,
    ACTION_VERSION,
} Action;

typedef struct {
    Action action;
    bool foreground, json;
    char *sandbox, *directory;
    char *mountpoint; /* resolved; NULL for a status of all mounts */
    char *salvage_folder;
    char *cli; /* absolute */
    gint64 ttl, timeout;
    guint64 cache_size, attr_cache_size;
    guint32 uid, gid; /* to show */
    bool sync, create, inline_bytes, unsafe_links, nonempty, debug;
    GString *fuse; /* the options for libfuse, each after a comma */
} Options;

/* Prints the help and exits, if that is asked for. */
bool options_parse(Options *options, char **argv, GError **error);
void options_clear(Options *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Options, options_clear)

/* Such as 512k, 1.5G, 64MiB or a count of bytes. */
bool options_parse_size(const char *text, guint64 *bytes);
