#include "fs/mount/handle.h"

void handle_free(gpointer handle)
{
    read_guard_clear(&((Handle *)handle)->guard);
    g_free(handle);
}

void handle_forget_reads(Mount *mount, const Handle *locked, pid_t thread)
{
    GHashTableIter handles;
    g_hash_table_iter_init(&handles, mount->handles);
    for (gpointer key, destroy; g_hash_table_iter_next(&handles, &key, &destroy);) {
        Handle *handle = destroy == (gpointer)handle_free ? key : NULL;
        if (handle && (handle == locked || handle->opener == thread)) {
            handle->edits = handle->node->edits;
            read_guard_clear(&handle->guard);
        }
    }
    shown_forget_process(mount->cache->shown, thread);
}
