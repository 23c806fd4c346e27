/* Reading and setting attributes, and the figures of the filesystem. */
#include "fs/mount/handlers/operations.h"

#include "cache/write/edit.h"
#include "cache/write/open_file.h"
#include "cache/write/open_state.h"
#include "fs/mount/handlers/pointers.h"
#include "fs/mount/handlers/view.h"
#include "fs/push/push.h"

#include <errno.h>

static void note_stat(const Request *request)
{
    Node *node = request->node;
    pid_t caller = fuse_req_ctx(request->req)->pid;
    shown_note_file(request->mount->cache->shown, node, caller);
    if (node->open) {
        node->open->informed = caller;
        node->open->informed_edits = node->edits;
    }
}

/* The kernel then looks the name up again. An fstat cannot be told from a stat, so an open file is
 * spared. */
static bool comes_by_lost_name(const Request *request)
{
    Node *node = request->node;
    bool is_lost = node->was_in_kernel && !node->open && request_is_replaced(request, node) &&
                   kernel_cache_was_telling(request->mount->kernel, request->began_at);
    node->was_in_kernel &= !is_lost;
    return is_lost;
}

static int handle_getattr(Request *request)
{
    int result = request->node->directory && mount_is_waking(request->mount)
                     ? MUST_WAIT
                     : request_need_attributes(request, request->node);
    if (!result && comes_by_lost_name(request))
        result = -ESTALE;
    if (!result)
        result = pointers_need(request);
    if (!result && request->is_stat)
        note_stat(request);
    else if (!result && S_ISREG(request->node->attr.mode))
        result = files_check_end(request);
    return result ? result : view_reply_attributes(request);
}

/* With `file`, the kernel asks for itself in the course of a read, and no program sees the answer.
 */
static void on_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    request_run(
        &(Request){req, handle_getattr, id, .is_stat = !file, .file.fh = file ? file->fh : 0});
}

/* On the last try, the change counts as made just before the file was replaced. A writer may still
 * bring the file back, and so must not be told that. */
static bool comes_too_late(const Request *request)
{
    const Node *node = request->node;
    return request->is_last_try && request_is_replaced(request, node) &&
           !(node->open && node->open->writers);
}

/* No call could enter the mounted directory afterwards, not even one that opens it again. */
static bool locks_us_out(const Request *request)
{
    Attr after = request->node->attr;
    after.mode = S_IFDIR | request->mode;
    return request->id == FUSE_ROOT_ID && !attr_allows(&after, X_OK);
}

static int check_setattr(const Request *request, ChangeFlags which)
{
    const Node *node = request->node;
    bool to_now = request->to_set & FUSE_SET_ATTR_MTIME_NOW;
    bool needs_name = which || ((request->to_set & FUSE_SET_ATTR_SIZE) && !request->file.fh);
    if (needs_name && request_is_replaced(request, node) && !comes_too_late(request))
        return -ESTALE;
    if ((which & CHANGE_SETS_MODE) && node->target)
        return -EOPNOTSUPP;
    if ((which & CHANGE_SETS_MODE) && locks_us_out(request))
        return -EPERM;
    if (which && !attr_owned(&node->attr)) {
        if ((which & CHANGE_SETS_MODE) || !to_now)
            return -EPERM;
        if (!attr_allows(&node->attr, W_OK))
            return -EACCES;
    }
    if (!(request->to_set & FUSE_SET_ATTR_SIZE))
        return 0;
    if (!S_ISREG(node->attr.mode))
        return node->directory ? -EISDIR : -EINVAL;
    return request->file.fh || request_allows(request, node, W_OK) ? 0 : -EACCES;
}

/* Owners and access times are accepted and ignored. */
static int handle_setattr(Request *request)
{
    Cache *cache = request->mount->cache;
    bool resizes = request->to_set & FUSE_SET_ATTR_SIZE;
    bool to_now = request->to_set & FUSE_SET_ATTR_MTIME_NOW;
    ChangeFlags which = request->to_set & FUSE_SET_ATTR_MODE ? CHANGE_SETS_MODE : 0;
    if ((request->to_set & FUSE_SET_ATTR_MTIME) && !(resizes && to_now))
        which |= CHANGE_SETS_MTIME;

    int result = request->file.fh ? 0 : request_need_attributes(request, request->node);
    if (!result)
        result = check_setattr(request, which);
    if (!result && resizes)
        result = request_check_database_file(request);
    if (!result)
        result = pointers_need(request);
    if (result || comes_too_late(request) || (!which && !resizes))
        return result ? result : view_reply_attributes(request);
    result = request_admit(request, NULL, 0);
    if (!result && resizes)
        result = files_truncate(request, (guint64)request->offset);
    if (!result && which)
        result = edit_set_attributes(cache, request->node, which, request->mode,
                                     to_now ? cache_time(cache) : request->mtime);
    if (result)
        return result;
    /* The kernel checks no modes on the way through names that it has. */
    if ((which & CHANGE_SETS_MODE) && request->node->directory && request->mount->kernel)
        kernel_cache_expire_entries(request->mount->kernel, request->node);
    /* A truncation through a descriptor is part of a save, which ends at the close. */
    if (resizes && request->file.fh && !which) {
        push_soon(request->mount->pusher);
        return view_reply_attributes(request);
    }
    request->result = tree_hold(request->node);
    return request_confirm(request, view_reply_attributes);
}

static void on_setattr(fuse_req_t req, fuse_ino_t id, struct stat *status, int which,
                       struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_setattr, id, .offset = status->st_size, .to_set = which,
                           .mode = status->st_mode, .mtime = status->st_mtim, .is_by_name = true,
                           .changes_path = !file && (which & FUSE_SET_ATTR_SIZE),
                           .file.fh = file && (which & FUSE_SET_ATTR_SIZE) ? file->fh : 0});
}

static int handle_access(Request *request)
{
    int result = request_need_attributes(request, request->node);
    if (!result && !request_allows(request, request->node, request->rights))
        result = -EACCES;
    if (!result && (request->rights & W_OK))
        result = request_check_database_file(request);
    /* This is all that a filesystem hears of chdir. */
    if (request->node->directory && request->rights == X_OK)
        tree_enter(request->mount->cache->tree, request->node);
    return result ? result : request_reply_ok(request);
}

static void on_access(fuse_req_t req, fuse_ino_t id, int rights)
{
    request_run(
        &(Request){req, handle_access, id, .rights = (guint32)rights & (R_OK | W_OK | X_OK)});
}

/* Every look at a directory, and every report of a lease, brings the figures along. */
static int handle_statfs(Request *request)
{
    int result = request_need_listing(request, request->node, 0);
    if (result && result != -EACCES && result != -EFBIG)
        return result;
    fuse_reply_statfs(request->req, &request->mount->session->space);
    return 0;
}

static void on_statfs(fuse_req_t req, fuse_ino_t id)
{
    request_run(&(Request){req, handle_statfs, FUSE_ROOT_ID});
}

void attributes_register(struct fuse_lowlevel_ops *operations)
{
    operations->getattr = on_getattr;
    operations->setattr = on_setattr;
    operations->access = on_access;
    operations->statfs = on_statfs;
}
