#include "fs/mount/handlers/view.h"

#include "cache/tree/programs.h"
#include "cache/write/inodes.h"
#include "cache/write/open_state.h"
#include "fs/base/clock.h"
#include "fs/mount/handlers/pointers.h"
#include "fs/mount/handlers/symlinks.h"
#include "fs/pull/listings/scanner.h"

#include <string.h>

#define PREFERRED_IO (128 << 10)
/* A directory's size in the sandbox moves when our changes arrive, and tar would see it change. */
#define DIRECTORY_BYTES 4096

/* The sandbox's count lacks what is unsent, and has our hidden folders. But it is the newer one if
 * the directory has changed there since its listing. */
static nlink_t directory_links(const Node *node)
{
    const Freshness *fresh = &node->directory->fresh;
    bool is_current =
        node->changed_at.tv_sec || time_equal(fresh->listed_as.ctime, node->attr.ctime);
    return fresh->listed && is_current ? 2 + node->directory->subdirectories : node->attr.links;
}

struct stat view_stat(Mount *mount, Node *node)
{
    const Attr *attr = &node->attr;
    g_autofree char *target = node->target ? symlinks_target(mount, node) : NULL;
    g_autoptr(GString) pointer = pointers_shown(mount, node);
    guint64 size = target ? strlen(target) : pointer ? pointer->len : attr->size;
    if (node->directory)
        size = DIRECTORY_BYTES;
    bool is_named = node == tree_root(mount->cache->tree) || tree_visible_name(node);
    return (struct stat){
        .st_ino = inodes_shown(mount->cache->journal, node),
        .st_mode = attr->mode,
        .st_nlink = node->directory          ? (is_named ? directory_links(node) : 0)
                    : is_named || node->open ? attr->links
                                             : 0,
        .st_uid = mount->options->uid,
        .st_gid = mount->options->gid,
        .st_size = (off_t)size,
        .st_blksize = PREFERRED_IO,
        .st_blocks = (blkcnt_t)(size / 512 + (size % 512 != 0)),
        .st_atim = attr->mtime,
        .st_mtim = attr->mtime,
        .st_ctim = node_ctime(node),
    };
}

/* Whatever makes the daemon want to see each use of a name keeps that from the kernel's cache. */
static bool may_lend(Mount *mount, Node *node, const Entry *name)
{
    return mount->kernel && name && !mount_is_replaying(mount) && !pointers_is_one(node) &&
           !(node->open && node->open->first_generation != node->generation) &&
           !programs_is_surely_lock(name->name) &&
           !shown_has_unseen_writes(mount->cache->shown, node);
}

static double timeout_for(Mount *mount, Node *node)
{
    Entry *name = tree_visible_name(node);
    if (may_lend(mount, node, name) && kernel_cache_lend(mount->kernel, name))
        return KERNEL_CACHE_SECONDS;
    const Node *directory = name ? name->parent : node;
    gint64 left = directory->directory ? scanner_time_left(mount->scanner, directory) : 0;
    if (session_is_offline(mount->session))
        left = MOUNT_KERNEL_MEMORY;
    left = mount_is_replaying(mount) ? 0 : CLAMP(left, 0, MOUNT_KERNEL_MEMORY);
    if (left)
        mount->kernel_expiry = MAX(mount->kernel_expiry, clock_now() + left + MOUNT_KERNEL_TICK);
    return (double)left / SECOND;
}

/* Each read of a file that has changed under its readers must then ask, for their read passes'
 * sake. */
static double attributes_timeout(const Node *node, double timeout)
{
    return node->open && node->open->first_generation != node->generation ? 0 : timeout;
}

struct fuse_entry_param view_entry(Mount *mount, Node *node)
{
    double timeout = timeout_for(mount, node);
    /* A stat must then ask, which tells it from the lookup of a call that destroys the file. */
    bool is_unseen = shown_has_unseen_writes(mount->cache->shown, node);
    return (struct fuse_entry_param){
        .ino = node->id,
        .attr = view_stat(mount, node),
        .attr_timeout = is_unseen || pointers_is_one(node) ? 0 : attributes_timeout(node, timeout),
        /* Only a lookup tells by which of its names a file is opened. */
        .entry_timeout = node->attr.links > 1 && !node->directory ? 0 : timeout,
    };
}

int view_reply_entry(Request *request)
{
    struct fuse_entry_param entry = view_entry(request->mount, request->result);
    request->result->lookups += fuse_reply_entry(request->req, &entry) == 0;
    return 0;
}

int view_reply_attributes(Request *request)
{
    struct stat status = view_stat(request->mount, request->node);
    fuse_reply_attr(request->req, &status,
                    attributes_timeout(request->node, timeout_for(request->mount, request->node)));
    return 0;
}
