#include "cache/tree/programs.h"

#include <glib.h>
#include <string.h>

bool programs_is_lock(const char *name)
{
    return g_str_has_suffix(name, ".lock");
}

bool programs_is_backup(const char *name)
{
    return g_str_has_suffix(name, "~");
}

bool programs_ends_save(const char *from, const char *to)
{
    return strstr(from, to) && !g_str_equal(from, to);
}

char *programs_database_of(const char *name)
{
    const char *suffix = strrchr(name, '-');
    bool is_log =
        suffix && g_strv_contains((const char *[]){"-wal", "-shm", "-journal", NULL}, suffix);
    return is_log ? g_strndup(name, (gsize)(suffix - name)) : NULL;
}
