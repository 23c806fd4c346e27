/* The command line of islofs-exec. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    const char *mountpoint, *directory; /* may be NULL */
    GPtrArray *variables;               /* NAME=VALUE */
    double time_limit;                  /* seconds; 0 for none */
    bool no_input, no_sync;
    const char *script; /* -c; otherwise there is `command` */
    char **command;
    const char *notice; /* --help or --version: print this, and run nothing */
} ExecOptions;

/* The result points into `argv`. */
ExecOptions *exec_options_parse(int argc, char **argv, GError **error);
void exec_options_free(ExecOptions *options);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ExecOptions, exec_options_free)
