#include "fs/mount/handlers/handle.h"

void handle_free(gpointer handle)
{
    read_pass_clear(&((Handle *)handle)->pass);
    g_free(handle);
}

/* The mount's table also has those of directories. */
static Handle *next_handle(GHashTableIter *handles)
{
    for (gpointer key, destroy; g_hash_table_iter_next(handles, &key, &destroy);) {
        if (destroy == (gpointer)handle_free)
            return key;
    }
    return NULL;
}

void handle_assume_unseen_reads(GHashTable *handles, const Node *file)
{
    GHashTableIter all;
    g_hash_table_iter_init(&all, handles);
    for (Handle *handle; (handle = next_handle(&all));) {
        if (handle->node != file || !handle->has_pages)
            continue;
        handle->has_pages = false;
        handle->was_shown = true;
        read_pass_assume_read(&handle->pass, file);
    }
}

void handle_forget_reads(GHashTable *handles, const Handle *locked, pid_t thread)
{
    GHashTableIter all;
    g_hash_table_iter_init(&all, handles);
    for (Handle *handle; (handle = next_handle(&all));) {
        if (handle == locked || handle->opener == thread) {
            handle->edits = handle->node->edits;
            handle->has_pages = false;
            read_pass_clear(&handle->pass);
        }
    }
}
