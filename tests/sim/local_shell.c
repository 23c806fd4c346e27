#include "tests/sim/local_shell.h"

#include <errno.h>
#include <fcntl.h>

typedef int (*Command)(World *world, char **words);

static int print(World *world, char **words)
{
    g_autofree char *text = g_strconcat(words[1], g_str_equal(words[0], "echo") ? "\n" : "", NULL);
    int flags = g_str_equal(words[2], ">")    ? O_TRUNC
                : g_str_equal(words[2], ">>") ? O_APPEND
                                              : O_RDWR;
    return kernel_write_file(world, words[3], O_CREAT | flags, text, 0);
}

static int look(World *world, char **words)
{
    return kernel_stat(world, words[1], &(struct stat){0});
}

static int cat(World *world, char **words)
{
    g_autoptr(GString) text = g_string_new(NULL);
    return kernel_read_file(world, words[1], text);
}

static int list(World *world, char **words)
{
    g_auto(GStrv) names = NULL;
    return kernel_list(world, words[1], &names);
}

static int flush(World *world, char **words)
{
    KernelFile file;
    int result = kernel_open(world, words[1], O_RDONLY, &file);
    if (result)
        return result == -EISDIR ? kernel_fsync_directory(world, words[1]) : result;
    result = kernel_fsync(world, &file);
    kernel_close(world, &file);
    return result;
}

static int rename_blindly(World *world, char **words)
{
    return kernel_rename(world, words[1], words[2]);
}

static int move(World *world, char **words)
{
    look(world, words);
    look(world, words + 1);
    return rename_blindly(world, words);
}

static int unlink_blindly(World *world, char **words)
{
    return kernel_unlink(world, words[1]);
}

static int remove_file(World *world, char **words)
{
    look(world, words);
    return unlink_blindly(world, words);
}

static int remove_if_there(World *world, char **words)
{
    int result = remove_file(world, words + 1);
    return result == -ENOENT ? 0 : result;
}

static int link_file(World *world, char **words)
{
    return kernel_link(world, words[1], words[2]);
}

static int link_over(World *world, char **words)
{
    g_autofree char *temporary = g_strconcat(words[3], ".ln", NULL);
    int result = kernel_link(world, words[2], temporary);
    return result ? result : kernel_rename(world, temporary, words[3]);
}

static int make_symlink(World *world, char **words)
{
    return kernel_symlink(world, words[2], words[3]);
}

static int make_directory(World *world, char **words)
{
    return kernel_mkdir(world, words[1]);
}

static int remove_directory(World *world, char **words)
{
    return kernel_rmdir(world, words[1]);
}

static int change_mode(World *world, char **words)
{
    return kernel_chmod(world, words[2], (mode_t)strtol(words[1], NULL, 8));
}

static int empty(World *world, char **words)
{
    return kernel_truncate(world, words[1], 0);
}

static int overwrite(World *world, char **words)
{
    return kernel_write_file(world, words[2], 0, words[1], strtol(words[3], NULL, 10));
}

static const struct {
    const char *pattern;
    Command run;
} COMMANDS[] = {
    {"^(echo|printf) \\S+ (>|>>|1<>) \\S+$", print},
    {"^cat \\S+$", cat},
    {"^ls \\S+$", list},
    {"^stat \\S+$", look},
    {"^sync \\S+$", flush},
    {"^mv \\S+ \\S+$", move},
    {"^rm \\S+$", remove_file},
    {"^rm -f \\S+$", remove_if_there},
    {"^ln \\S+ \\S+$", link_file},
    {"^ln -f \\S+ \\S+$", link_over},
    {"^ln -s \\S+ \\S+$", make_symlink},
    {"^mkdir \\S+$", make_directory},
    {"^rmdir \\S+$", remove_directory},
    {"^chmod [0-7]+ \\S+$", change_mode},
    {"^rename \\S+ \\S+$", rename_blindly},
    {"^unlink \\S+$", unlink_blindly},
    {"^truncate \\S+$", empty},
    {"^overwrite \\S+ \\S+ [0-9]+$", overwrite},
};

static int run_command(World *world, const char *command)
{
    g_auto(GStrv) words = g_strsplit(command, " ", -1);
    for (gsize i = 0; i < G_N_ELEMENTS(COMMANDS); i++) {
        if (g_regex_match_simple(COMMANDS[i].pattern, command, 0, 0))
            return COMMANDS[i].run(world, words);
    }
    g_error("local_shell.h has no such command: %s", command);
}

int local_shell_run(World *world, const char *script)
{
    g_auto(GStrv) commands = g_strsplit(script, ";", -1);
    int result = 0;
    for (char **command = commands; *command && !result; command++)
        result = run_command(world, g_strstrip(*command));
    return result;
}
