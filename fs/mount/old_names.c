#include "fs/mount/old_names.h"
#include "fs/base/clock.h"

#define MEMORY (MOUNT_KERNEL_MEMORY + MOUNT_KERNEL_TICK)

/* The nearest of `node` and its folders that the request may have reached by an old name. */
static const Node *find_moved(const Request *request, const Node *node)
{
    for (; node && node->names; node = node->names->parent) {
        gint64 since = MAX(node->left_at, node->directory ? node->directory->passed_at : 0);
        if (node->left_at > request->repeated_at && request->began_at < since + MEMORY)
            return node;
    }
    return NULL;
}

bool old_names_mislead(const Request *request)
{
    return find_moved(request, request->node) || find_moved(request, request->other);
}

void old_names_note_delay(const Request *lookup)
{
    const Node *moved = find_moved(lookup, lookup->node);
    if (moved && moved->directory)
        moved->directory->passed_at = clock_now();
}
