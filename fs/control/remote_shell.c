#include "fs/control/remote_shell.h"

#include <glib.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FOLDER "/" REMOTE_SHELL_SCRATCH "/bin"
#define LOCAL_SHELL "ISLOFS_LOCAL_SHELL"

static const char *variable_or(const char *name, const char *fallback)
{
    const char *value = g_getenv(name);
    return value && *value ? value : fallback;
}

const char *remote_shell_local(void)
{
    return variable_or("SHELL", "/bin/sh");
}

void remote_shell_announce(const char *path)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *search = g_strconcat(folder, ":", variable_or("PATH", "/usr/bin:/bin"), NULL);
    g_setenv("PATH", search, TRUE);
    g_setenv(LOCAL_SHELL, remote_shell_local(), TRUE);
    g_setenv("SHELL", path, TRUE);
}

static bool is_remote(const char *path)
{
    return g_str_has_suffix(path, FOLDER "/bash");
}

/* Returns whether it was on it. */
static bool take_off_path(void)
{
    g_auto(GStrv) folders = g_strsplit(variable_or("PATH", ""), ":", -1);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (char **folder = folders; *folder; folder++) {
        if (!g_str_has_suffix(*folder, FOLDER))
            g_strv_builder_add(builder, *folder);
    }
    g_auto(GStrv) kept = g_strv_builder_end(builder);
    g_autofree char *search = g_strjoinv(":", kept);
    return g_strv_length(kept) < g_strv_length(folders) && g_setenv("PATH", search, TRUE);
}

static bool has_command_string(char **argv)
{
    for (char **word = argv + 1; *word && (**word == '-' || **word == '+'); word++) {
        if (g_regex_match_simple("^-[a-zA-Z]*c", *word, G_REGEX_RAW, 0))
            return true;
        /* As in `-euo pipefail`. */
        word += word[1] && g_regex_match_simple("^([-+][a-zA-Z]*[oO]|--rcfile|--init-file)$", *word,
                                                G_REGEX_RAW, 0);
    }
    return false;
}

/* ssh runs ProxyCommand and `Match exec` through $SHELL, and the islo CLI is that command. */
static bool parent_needs_local_shell(void)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/comm", getppid());
    g_autofree char *name = NULL;
    return g_file_get_contents(path, &name, NULL, NULL) &&
           g_strv_contains((const char *[]){"ssh\n", "islo\n", NULL}, name);
}

static _Noreturn void become(const char *shell, char **argv, char **environment)
{
    argv[0] = g_strdup(shell);
    execvpe(shell, argv, environment);
    perror(shell);
    _exit(EXIT_FAILURE);
}

void remote_shell_withdraw(char **argv)
{
    g_auto(GStrv) given = g_get_environ();
    bool is_by_name = take_off_path() && g_str_equal(argv[0], "bash");
    /* `#!/usr/bin/env bash` starts a local script, which may be the one that starts the agent. */
    if (is_by_name && (!has_command_string(argv) || parent_needs_local_shell()))
        become("bash", argv, given);
    if (is_remote(remote_shell_local()))
        g_setenv("SHELL", variable_or(LOCAL_SHELL, "/bin/sh"), TRUE);
    if (is_remote(argv[0]) && parent_needs_local_shell())
        become(remote_shell_local(), argv, environ);
}
