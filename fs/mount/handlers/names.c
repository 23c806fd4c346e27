/* Looking names up, and making, moving and removing them. */
#include "fs/mount/handlers/operations.h"

#include "cache/write/draft.h"
#include "cache/write/edit.h"
#include "cache/write/open_file.h"
#include "fs/base/clock.h"
#include "fs/git/locks.h"
#include "fs/mount/handlers/lock_names.h"
#include "fs/mount/handlers/pointers.h"
#include "fs/mount/handlers/symlinks.h"
#include "fs/mount/handlers/view.h"
#include "fs/mount/old_names.h"
#include "fs/mount/retry.h"
#include "fs/pull/bytes/fetch.h"
#include "fs/pull/listings/scanner.h"
#include "fs/push/push.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Leaves the sandbox room for a staging directory or a conflict copy's suffix. */
#define LONGEST_PATH (PATH_MAX - 64)

static int need_entry(Request *request, Node *parent, const char *name, Entry **entry)
{
    if (strlen(name) > NAME_MAX)
        return -ENAMETOOLONG;
    int result = request_need_listing(request, parent, X_OK);
    *entry = !result && tree_child(parent, name) ? tree_entry(parent, name) : NULL;
    return result;
}

static int check_new_name(Request *request, Node *parent, const char *name)
{
    if (!request_allows(request, parent, W_OK))
        return -EACCES;
    if (tree_is_hidden_name(name))
        return -EINVAL;
    g_autofree char *path = tree_path(request->mount->cache->tree, parent);
    return strlen(path) + strlen(name) < LONGEST_PATH
               ? request_check_database(request, parent, name)
               : -ENAMETOOLONG;
}

int names_check_free(Request *request, Node *parent, const char *name)
{
    Entry *entry = NULL;
    int result = need_entry(request, parent, name, &entry);
    return result ? result : entry ? -EEXIST : check_new_name(request, parent, name);
}

static int handle_lookup(Request *request)
{
    /* At once, since this is how a client tells that the mount is alive. */
    if (tree_is_hidden_name(request->name))
        return -ENOENT;
    Entry *entry = NULL;
    int result = need_entry(request, request->node, request->name, &entry);
    if (entry && entry->node->directory && entry->node->lookups && mount_is_waking(request->mount))
        result = MUST_WAIT;
    else if (entry && lock_names_may_linger(request->mount, entry))
        result = scanner_need_newer(request->mount->scanner, request->node, request->tick);
    if (result)
        return result;
    if (request->has_waited)
        old_names_note_delay(request->node, request->began_at, request->repeated_at);
    retry_note_lookup(request->mount, fuse_req_ctx(request->req)->pid, request->node, entry);
    shown_note_lookup(request->mount->cache->shown, request->node, request->name,
                      fuse_req_ctx(request->req)->pid);
    if (!entry)
        return -ENOENT;
    tree_prefer_name(entry);
    request->result = tree_hold(entry->node);
    return view_reply_entry(request);
}

static void on_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    request_run(&(Request){req, handle_lookup, parent, .name = name});
}

static void on_forget(fuse_req_t req, fuse_ino_t id, uint64_t lookups)
{
    Tree *tree = ((Mount *)fuse_req_userdata(req))->cache->tree;
    Node *node = tree_find(tree, id);
    if (node)
        tree_forget(tree, node, lookups);
    fuse_reply_none(req);
}

/* The caller never got the lock, so it must not stay. */
static void undo_lock(Request *request, int error)
{
    Entry *entry = tree_entry(request->node, request->name);
    if (entry && entry->node == request->result)
        edit_remove(request->mount->cache, entry);
    push_soon(request->mount->pusher);
}

static int reply_locked(Request *request)
{
    int result = lock_names_await_kernel(request);
    return result ? result : view_reply_entry(request);
}

static int confirm_name(Request *request, ChangeFlags flags)
{
    if (!(flags & CHANGE_EXCLUSIVE))
        return request_confirm(request, view_reply_entry);
    request->on_failure = undo_lock;
    return lock_names_confirm(request, reply_locked);
}

static int make_node(Request *request, ChangeFlags flags)
{
    Cache *cache = request->mount->cache;
    Node *node = NULL;
    if (S_ISREG(request->mode)) {
        node = edit_create(cache, request->node, request->name, request->mode, flags, true);
        request->result = tree_hold(node);
        int result = draft_finish(cache, node);
        open_file_release(cache, node, true);
        return result;
    }
    int result = request->other_name ? symlinks_make(request, flags, &node)
                                     : edit_make(cache, request->node, request->name, request->mode,
                                                 NULL, flags, &node);
    if (!result)
        request->result = tree_hold(node);
    return result;
}

static int handle_make(Request *request)
{
    mode_t mode = request->mode;
    int result = names_check_free(request, request->node, request->name);
    if (!result && S_ISSOCK(mode)) {
        request->result =
            tree_hold(edit_make_local(request->mount->cache, request->node, request->name, mode));
        return view_reply_entry(request);
    }
    if (!result && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISFIFO(mode))
        result = -EPERM;
    if (!result)
        result = git_locks_admit(request_as_git(request), request->node, request->name);
    if (!result)
        result = request_admit(request, NULL, 0);
    if (result)
        return result;
    ChangeFlags flags = lock_names_flags(request);
    result = make_node(request, flags);
    return result ? result : confirm_name(request, flags);
}

/* The kernel does not repeat a bind(). */
static void on_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
    request_run(&(Request){req, handle_make, parent, .name = name, .mode = mode,
                           .changes_path = !S_ISSOCK(mode)});
}

static void on_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
    on_mknod(req, parent, name, S_IFDIR | (mode & 07777), 0);
}

static void on_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
    request_run(&(Request){req, handle_make, parent, .name = name, .other_name = target,
                           .mode = S_IFLNK | 0777, .changes_path = true});
}

/* The lookup of the new name comes second, and may find the old one replaced on every try. */
static Node *file_to_link(const Request *request)
{
    Node *file = request->other;
    if (!request->is_last_try || !request_is_replaced(request, file))
        return file;
    const Node *parent = tree_home_directory(request->mount->cache->tree, file);
    Node *successor = parent ? tree_child(parent, file->home->name) : NULL;
    return successor ? successor : file;
}

static int link_file(Request *request, ChangeFlags flags)
{
    Node *file = file_to_link(request);
    int result = git_locks_make_plain(request->mount->git_locks, tree_visible_name(file));
    return result ? result
                  : edit_link(request->mount->cache, file, request->node, request->name, flags);
}

static int handle_link(Request *request)
{
    Node *file = file_to_link(request);
    int result = request_need_attributes(request, file);
    if (!result)
        result = names_check_free(request, request->node, request->name);
    if (result)
        return result;
    if (!tree_visible_name(file) || !tree_is_attached(request->mount->cache->tree, file))
        return file->unlinked || request->is_last_try ? -ENOENT : -ESTALE;
    if (tree_filesystem(file) != tree_filesystem(request->node))
        return -EXDEV;
    if (file->directory || !(attr_owned(&file->attr) || attr_allows(&file->attr, R_OK | W_OK)))
        return -EPERM;
    result = git_locks_take(request_as_git(request), tree_visible_name(file));
    if (!result)
        result = request_admit(request, NULL, 0);
    ChangeFlags flags = lock_names_flags(request);
    if (!result)
        result = link_file(request, flags);
    if (result)
        return result;
    request->result = tree_hold(file);
    return confirm_name(request, flags);
}

static void on_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    request_run(&(Request){req, handle_link, parent, id, .name = name, .is_by_name = true,
                           .changes_path = true});
}

static int check_may_lose_name(Request *request, const Entry *entry)
{
    const Attr *parent = &entry->parent->attr;
    if (!request_allows(request, entry->parent, W_OK))
        return -EACCES;
    if ((parent->mode & S_ISVTX) && !attr_owned(parent) && !attr_owned(&entry->node->attr))
        return -EPERM;
    return entry->node->directory && entry->node->attr.device != parent->device
               ? -EBUSY
               : request_check_database(request, entry->parent, entry->name);
}

static int check_empty(Request *request, Node *directory)
{
    int result = request_need_listing(request, directory, 0);
    /* Only the sandbox can tell whether a directory that it may not read is empty. */
    if (result == -EACCES)
        request->must_confirm = true;
    if (result)
        return result == -EACCES ? 0 : result == -EFBIG ? -ENOTEMPTY : result;
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, directory->directory->entries);
    for (gpointer entry; g_hash_table_iter_next(&entries, NULL, &entry);) {
        if (((const Entry *)entry)->node && !((const Entry *)entry)->hidden)
            return -ENOTEMPTY;
    }
    return 0;
}

static int check_may_remove(Request *request, const Entry *entry, bool as_directory)
{
    int result = check_may_lose_name(request, entry);
    if (result)
        return result;
    if (!entry->node->directory)
        return as_directory ? -ENOTDIR : fetch_rest(request->mount->fetcher, entry->node);
    return as_directory ? check_empty(request, entry->node) : -EISDIR;
}

static int remove_name(Request *request)
{
    Entry *entry = tree_entry(request->node, request->name);
    /* The kernel drops the name by itself, unless the call fails after all. */
    bool was_in_kernel = entry->in_kernel;
    entry->in_kernel &= request->mount->options->sync || request->must_confirm;
    int result = edit_remove(request->mount->cache, entry);
    if (result && was_in_kernel)
        kernel_cache_expire_name(request->mount->kernel, tree_entry(request->node, request->name));
    if (!result)
        git_locks_release(request->mount->git_locks, entry);
    return result;
}

static int handle_remove(Request *request)
{
    Entry *entry = NULL;
    int result = need_entry(request, request->node, request->name, &entry);
    if (result || !entry)
        return result ? result : -ENOENT;
    result = check_may_remove(request, entry, S_ISDIR(request->mode));
    if (!result)
        result = git_locks_admit(request_as_git(request), request->node, request->name);
    if (!result)
        result = request_admit(request, NULL, 0);
    if (!result)
        result = remove_name(request);
    return result ? result : request_confirm(request, request_reply_ok);
}

static void on_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    request_run(&(Request){req, handle_remove, parent, .name = name, .changes_path = true});
}

static void on_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    request_run(&(Request){req, handle_remove, parent, .name = name, .mode = S_IFDIR,
                           .changes_path = true});
}

static bool is_within(const Node *node, const Node *directory)
{
    while (node != directory && node->names)
        node = node->names->parent;
    return node == directory;
}

static int check_rename(Request *request, const Entry *from, const Entry *to)
{
    const Node *node = from->node;
    Node *parent = request->other;
    if (to && (request->rename_flags & RENAME_NOREPLACE))
        return -EEXIST;
    if (from->parent->attr.device != parent->attr.device)
        return -EXDEV;
    if (node->directory && is_within(parent, node))
        return -EINVAL;
    int result = check_may_lose_name(request, from);
    if (!result)
        result = check_new_name(request, parent, request->other_name);
    if (!result && to && (to->node->directory != NULL) != (node->directory != NULL))
        result = check_may_remove(request, to, node->directory != NULL);
    /* Its `..` entry changes. */
    if (!result && node->directory && from->parent != parent &&
        !request_allows(request, node, W_OK))
        result = -EACCES;
    return result || !to ? result : check_may_remove(request, to, node->directory != NULL);
}

static int check_exchange(Request *request, const Entry *one, const Entry *other)
{
    if (one->parent->attr.device != other->parent->attr.device)
        return -EXDEV;
    if (is_within(one->parent, other->node) || is_within(other->parent, one->node))
        return -EINVAL;
    const Entry *both[] = {one, other};
    int result = 0;
    for (gsize i = 0; i < G_N_ELEMENTS(both) && !result; i++) {
        /* The sandbox gets three renames, and would be left halfway if a name had gone. */
        result = scanner_need_newer(request->mount->scanner, both[i]->parent, request->tick);
        if (!result)
            result = check_may_lose_name(request, both[i]);
        if (!result && both[i]->node->directory && one->parent != other->parent &&
            !request_allows(request, both[i]->node, W_OK))
            result = -EACCES;
    }
    return result;
}

static int move_name(Request *request)
{
    Mount *mount = request->mount;
    Entry *from = tree_entry(request->node, request->name);
    int result = git_locks_make_plain(mount->git_locks, from);
    if (!result)
        result =
            git_locks_make_plain(mount->git_locks, tree_entry(request->other, request->other_name));
    if (result)
        return result;
    Entry *to = tree_entry(request->other, request->other_name);
    if (request->rename_flags == RENAME_EXCHANGE) {
        from->in_kernel = to->in_kernel = from->in_kernel || to->in_kernel;
        return edit_exchange(mount->cache, from, to);
    }
    bool is_in_kernel = from->in_kernel;
    mount->renamer = fuse_req_ctx(request->req)->pid;
    mount->renamed_at = clock_now();
    mount->successor_wait = edit_successor_wait(request->other_name);
    push_note_rename(mount->pusher, mount->successor_wait);
    result = edit_rename(mount->cache, from, request->other, request->other_name);
    /* The kernel keeps the new name for as long as it would have kept the old one. */
    if (!result && is_in_kernel)
        kernel_cache_expire_name(mount->kernel, tree_entry(request->other, request->other_name));
    return result ? result : pointers_adopt(mount, tree_child(request->other, request->other_name));
}

static int admit_rename(Request *request, const Entry *to)
{
    int result = git_locks_take(request_as_git(request), to);
    if (!result)
        result = git_locks_admit(request_as_git(request), request->other, request->other_name);
    return result ? result : request_admit(request, NULL, 0);
}

static int handle_rename(Request *request)
{
    bool swaps = request->rename_flags == RENAME_EXCHANGE;
    if (!swaps && (request->rename_flags & ~RENAME_NOREPLACE))
        return -EINVAL;
    Entry *from = NULL;
    Entry *to = NULL;
    int result = need_entry(request, request->node, request->name, &from);
    if (!result)
        result = need_entry(request, request->other, request->other_name, &to);
    if (result || !from || (swaps && !to))
        return result ? result : -ENOENT;
    if (to && to->node == from->node && request->rename_flags != RENAME_NOREPLACE)
        return request_reply_ok(request);
    result = swaps ? check_exchange(request, from, to) : check_rename(request, from, to);
    bool is_done = false;
    if (!result && !swaps)
        result = git_locks_refresh(request_as_git(request).git, from, to, &is_done);
    if (is_done)
        return result ? result : request_reply_ok(request);
    if (!result)
        result = admit_rename(request, to);
    if (!result)
        result = move_name(request);
    return result ? result : request_confirm(request, request_reply_ok);
}

static void on_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned int flags)
{
    request_run(&(Request){req, handle_rename, parent, new_parent, name, new_name,
                           .rename_flags = flags, .changes_path = true});
}

void names_register(struct fuse_lowlevel_ops *operations)
{
    operations->lookup = on_lookup;
    operations->forget = on_forget;
    operations->mknod = on_mknod;
    operations->mkdir = on_mkdir;
    operations->symlink = on_symlink;
    operations->link = on_link;
    operations->unlink = on_unlink;
    operations->rmdir = on_rmdir;
    operations->rename = on_rename;
}
