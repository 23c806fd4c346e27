#include "cache/backlog/change.h"

#include <string.h>

const char *change_kind_name(ChangeKind kind)
{
    static const char *const NAMES[] = {"put",  "patch", "attr",   "mkdir",  "symlink",
                                        "fifo", "link",  "rename", "unlink", "rmdir"};
    return NAMES[kind];
}

const char *change_shown_path(const char *path)
{
    return g_str_has_prefix(path, "./") ? path + 2 : path;
}

bool change_path_is_within(const char *path, const char *directory)
{
    gsize length = strlen(directory);
    return strncmp(path, directory, length) == 0 && (!path[length] || path[length] == '/');
}

bool change_path_is_hidden(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && tree_is_hidden_name(slash + 1);
}
