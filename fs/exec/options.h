/* The command line of islofs-exec. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    const char *mountpoint, *directory; /* may be NULL */
    GPtrArray *variables;               /* NAME=VALUE */
    GStrv environment; /* as it was, before the paths into the mount are taken out */
    double time_limit; /* seconds; 0 for none */
    bool no_input, no_sync, wants_script;
    bool has_terminal;  /* the command is to get one */
    const char *script; /* of -c, or NULL */
    char **command;     /* empty for a shell; with `script`, its $0 and arguments */
    const char *notice; /* --help or --version: print this, and run nothing */
} ExecOptions;

/* The result points into `argv`. Under another name than its own, all of `argv` is the command. */
ExecOptions *exec_options_parse(int argc, char **argv, bool is_at_terminal, GError **error);
void exec_options_free(ExecOptions *options);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ExecOptions, exec_options_free)
