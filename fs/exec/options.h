/* The command line of islofs-exec. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    const char *mountpoint, *directory; /* may be NULL */
    GPtrArray *variables;               /* NAME=VALUE */
    GStrv environment; /* as it was, before the paths into the mount are taken out */
    double time_limit; /* seconds; 0 for none */
    bool no_input, no_sync;
    bool has_terminal;  /* the command is to get one */
    const char *script; /* -c; otherwise there is `command`, which is empty for a shell */
    char **command;
    const char *notice; /* --help or --version: print this, and run nothing */
} ExecOptions;

/* The result points into `argv`. */
ExecOptions *exec_options_parse(int argc, char **argv, bool is_at_terminal, GError **error);
void exec_options_free(ExecOptions *options);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ExecOptions, exec_options_free)
