#include "fs/pull/locks.h"

#include "cache/tree/programs.h"
#include "fs/pull/records.h"

#include <string.h>

#define MOST_LOCKS 65536

void locks_take(Pull *pull, const char *record, guint64 tick)
{
    if (tick < pull->locks_tick)
        return;
    pull->locks_tick = tick;
    g_hash_table_remove_all(pull->locked);
    for (guint64 inode;
         g_hash_table_size(pull->locked) < MOST_LOCKS && record_number(&record, &inode);)
        g_hash_table_add(pull->locked, g_memdup2(&inode, sizeof inode));
}

static bool is_locked(const Pull *pull, const Node *directory, const char *name)
{
    const Node *file = tree_child(directory, name);
    return file && S_ISREG(file->attr.mode) &&
           g_hash_table_contains(pull->locked, &file->attr.inode);
}

bool locks_forbid(const Pull *pull, const Node *directory, const char *name, bool appends)
{
    if (!g_hash_table_size(pull->locked))
        return false;
    g_autofree char *database = programs_database_of(name);
    if (database && is_locked(pull, directory, database))
        return true;
    return !appends && is_locked(pull, directory, name);
}
