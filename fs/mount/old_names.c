#include "fs/mount/old_names.h"
#include "fs/base/clock.h"

#define MEMORY (MOUNT_KERNEL_MEMORY + MOUNT_KERNEL_TICK)

/* The nearest of `node` and its folders that the request may have reached by an old name. */
static const Node *find_moved(const Node *node, gint64 began_at, gint64 repeated_at)
{
    for (; node && node->names; node = node->names->parent) {
        gint64 since = MAX(node->left_at, node->directory ? node->directory->passed_at : 0);
        if (node->left_at > repeated_at && began_at < since + MEMORY)
            return node;
    }
    return NULL;
}

bool old_names_mislead(const Node *node, gint64 began_at, gint64 repeated_at)
{
    return find_moved(node, began_at, repeated_at) != NULL;
}

void old_names_note_delay(const Node *directory, gint64 began_at, gint64 repeated_at)
{
    const Node *moved = find_moved(directory, began_at, repeated_at);
    if (moved && moved->directory)
        moved->directory->passed_at = clock_now();
}
