#include "cache/tree/programs.h"

#include <string.h>

bool programs_is_lock(const char *name)
{
    return g_str_has_suffix(name, ".lock");
}

bool programs_is_git_lock(const Entry *entry)
{
    if (!programs_is_lock(entry->name))
        return false;
    while ((entry = entry->parent->names) && !g_str_equal(entry->name, ".git"))
        continue;
    return entry != NULL;
}

char *programs_order_scope(const char *path)
{
    const char *repository = programs_is_lock(path) ? strstr(path, "/.git/") : NULL;
    return repository ? g_strndup(path, (gsize)(repository - path) + strlen("/.git"))
                      : g_strdup(path);
}

bool programs_is_backup(const char *name)
{
    return g_str_has_suffix(name, "~");
}

bool programs_ends_save(const char *from, const char *to)
{
    return strstr(from, to) && !g_str_equal(from, to);
}

bool programs_is_set_apart(const Entry *entry)
{
    const Entry *above = entry->parent->names;
    return g_str_equal(entry->name, ".git") || g_str_equal(entry->name, "node_modules") ||
           (g_str_equal(entry->name, "objects") && above && g_str_equal(above->name, ".git"));
}

char *programs_database_of(const char *name)
{
    const char *suffix = strrchr(name, '-');
    bool is_log =
        suffix && g_strv_contains((const char *[]){"-wal", "-shm", "-journal", NULL}, suffix);
    return is_log ? g_strndup(name, (gsize)(suffix - name)) : NULL;
}
