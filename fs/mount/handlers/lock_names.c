#include "fs/mount/handlers/lock_names.h"

#include "cache/tree/programs.h"
#include "fs/base/clock.h"
#include "fs/git/layout.h"

/* An older name is more likely to be an ordinary file than a lock. */
#define YOUNG_SECONDS 60
/* For --status. Files that only look like locks would pile up. */
#define MOST_LISTED 50

/* Nothing in the sandbox can be using a folder that has not even been sent. */
static bool is_unsent(const Node *directory)
{
    const Change *first = directory->base ? g_queue_peek_head(&directory->base->changes) : NULL;
    return first && first->kind == CHANGE_MKDIR && first->state == CHANGE_READY;
}

ChangeFlags lock_names_flags(const Request *request)
{
    return programs_is_lock(request->name) && !is_unsent(request->node) ? CHANGE_EXCLUSIVE : 0;
}

int lock_names_confirm(Request *request, Handler then)
{
    Mount *mount = request->mount;
    request->result->own_lock = true;
    request->must_confirm = true;
    shown_forget_process(mount->cache->shown, fuse_req_ctx(request->req)->pid);
    g_queue_push_head(
        &mount->lock_names,
        tree_entry_path(mount->cache->tree, tree_entry(request->node, request->name)));
    if (mount->lock_names.length > MOST_LISTED)
        g_free(g_queue_pop_tail(&mount->lock_names));
    return request_confirm(request, then);
}

int lock_names_await_kernel(Request *request)
{
    if (!request->locked_at)
        request->locked_at = clock_now();
    return mount_kernel_is_behind(request->mount, request->locked_at) ? MUST_WAIT : 0;
}

/* The kernel refuses to make a name that it has found, so this cannot be left to the change. Every
 * path through a folder looks its name up, so a plain word such as "lock" does not count. */
bool lock_names_may_linger(const Mount *mount, const Entry *entry)
{
    const Node *node = entry->node;
    if (!programs_is_surely_lock(entry->name) || node->own_lock || node->changed_at.tv_sec ||
        entry->pins || (node->directory && !strpbrk(entry->name, ".-_")))
        return false;
    return cache_time(mount->cache).tv_sec - node->attr.ctime.tv_sec < YOUNG_SECONDS ||
           git_directory(entry->parent);
}

static bool is_own(const Tree *tree, const char *path)
{
    g_auto(GStrv) names = g_strsplit(change_shown_path(path), "/", -1);
    const Node *node = tree_root(tree);
    for (char **name = names; *name && node; name++)
        node = node->directory ? tree_child(node, *name) : NULL;
    return node && node->own_lock;
}

GPtrArray *lock_names_list(Mount *mount)
{
    GPtrArray *paths = g_ptr_array_new();
    for (const GList *item = mount->lock_names.tail; item; item = item->prev) {
        if (is_own(mount->cache->tree, item->data) &&
            !g_ptr_array_find_with_equal_func(paths, item->data, g_str_equal, NULL))
            g_ptr_array_add(paths, item->data);
    }
    return paths;
}
