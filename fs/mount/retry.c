#include "fs/mount/retry.h"
#include "fs/base/clock.h"

/* Some are never repeated, such as calls on a descriptor. */
#define MOST_RETRIES 256

typedef struct {
    pid_t caller;
    gint64 since;
    guint64 found;     /* the last file or symlink that its lookups found */
    guint64 missed_in; /* the last directory in which they found nothing */
} Retry;

static GList *find(const Mount *mount, pid_t caller)
{
    GList *item = mount->retries.head;
    while (item && ((const Retry *)item->data)->caller != caller)
        item = item->next;
    return item;
}

static void forget(Mount *mount, GList *item)
{
    g_free(item->data);
    g_queue_delete_link(&mount->retries, item);
}

void retry_expect(Mount *mount, pid_t caller)
{
    GList *earlier = find(mount, caller);
    if (earlier || mount->retries.length >= MOST_RETRIES)
        forget(mount, earlier ? earlier : mount->retries.tail);
    g_queue_push_head(&mount->retries, g_memdup2(&(Retry){caller, clock_now()}, sizeof(Retry)));
}

gint64 retry_since(const Mount *mount, pid_t caller)
{
    const GList *item = find(mount, caller);
    return item ? ((const Retry *)item->data)->since : 0;
}

void retry_note_lookup(Mount *mount, pid_t caller, const Node *parent, const Entry *found)
{
    GList *item = find(mount, caller);
    if (!item)
        return;
    Retry *retry = item->data;
    if (!found) {
        retry->missed_in = parent->id;
    } else if (!found->node->directory) {
        retry->found = found->node->id;
        tree_set_home(found);
    }
}

bool retry_is_last(Mount *mount, pid_t caller, const Node *node)
{
    GList *item = find(mount, caller);
    if (!item)
        return false;
    const Retry *retry = item->data;
    bool is_last = node->id == retry->found || node->id == retry->missed_in;
    /* The path goes on through a symlink. */
    if (!node->target)
        forget(mount, item);
    return is_last;
}
