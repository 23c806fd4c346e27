#include "fs/pull/databases.h"

#include "cache/tree/programs.h"
#include "fs/pull/records.h"

#include <string.h>

#define MOST_LOCKS 65536

void databases_take_locks(Session *session, const char *record, guint64 tick)
{
    if (tick < session->locks_tick)
        return;
    session->locks_tick = tick;
    g_hash_table_remove_all(session->locked);
    for (guint64 inode;
         g_hash_table_size(session->locked) < MOST_LOCKS && record_number(&record, &inode);)
        g_hash_table_add(session->locked, g_memdup2(&inode, sizeof inode));
}

const Node *databases_find_locked(const Session *session, const Node *directory, const char *name)
{
    if (!g_hash_table_size(session->locked))
        return NULL;
    g_autofree char *shared_memory = programs_shared_memory_of(name);
    const Node *file = tree_child(directory, shared_memory);
    return file && g_hash_table_contains(session->locked, &file->attr.inode) ? file : NULL;
}
