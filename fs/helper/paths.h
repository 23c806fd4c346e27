/* Paths as values, and the hidden folders in which our own files wait in the workspace. */
#pragma once

#include <limits.h>
#include <stdio.h>

/* Longer than any path that the kernel takes, so that one which is cut here fails there. */
typedef struct {
    char text[PATH_MAX + 2];
} Path;

/* cache/tree/paths.c and fs/remote/apply/stage.sh have the same name. */
#define HIDDEN_INSIDE "/.git/own"

Path path_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
Path path_folder(const char *path);

/* A name that reaches an open file, even one that has no other. */
Path path_of_descriptor(int fd);

/* Makes TOP/.git/own, which git leaves alone: `git add` does not look into anything called .git,
 * and `git clean` spares a folder that looks like a repository. Returns an errno. */
int path_make_hidden(const char *top);

/* Removes the hidden folder that `path` is in. */
void path_remove_hidden(const char *path);

void path_remove_tree(const char *path);
