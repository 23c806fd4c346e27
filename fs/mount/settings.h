/* What the command line asks for. */
#pragma once

#include "fs/carrier/sandbox_state.h"

typedef enum {
    ACTION_MOUNT,
    ACTION_SYNC,
    ACTION_UNMOUNT,
    ACTION_OFFLINE,
    ACTION_ONLINE,
    ACTION_LIST,
    ACTION_STATUS,
    ACTION_SALVAGE,
    ACTION_FETCH,
    ACTION_CHECK,
    ACTION_RUN,
    ACTION_VERSION,
} Action;

typedef struct {
    Action action;
    bool foreground, json, remote_shell;
    char *sandbox, *directory;
    char *mountpoint; /* resolved; NULL for a status of all mounts */
    char *salvage_folder;
    char **paths;     /* to fetch, as given; or the resolved mount points of an action that takes
                         several */
    char **command;   /* of --run; NULL for the shell */
    GPtrArray *given; /* the mount options, as they were typed */
    char *cli;        /* absolute; NULL with `via` */
    char *via;
    Way way;
    gint64 ttl, timeout, watch, linger;
    guint64 cache_size, attr_cache_size;
    guint32 uid, gid; /* to show */
    bool sync, create, inline_bytes, unsafe_links, nonempty, offline, no_helper, debug;
    GString *fuse; /* the options for libfuse, each after a comma */
} Options;

static inline ConnectionConfig options_connection(const Options *options)
{
    return (ConnectionConfig){
        options->cli,    options->sandbox,      options->directory, NULL,        options->timeout,
        options->create, options->inline_bytes, options->way,       options->via};
}
