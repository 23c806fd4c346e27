#include "fs/events/event_responder.h"

#include "fs/mount/handlers/view.h"

#include <errno.h>
#include <linux/fuse.h>
#include <sys/uio.h>

/* Real handles are addresses. A release does not say which process it is for. */
#define REPLAYER_HANDLE 1

bool event_responder_claims(const void *message, pid_t replayer)
{
    const struct fuse_in_header *header = message;
    switch (header->opcode) {
    case FUSE_RELEASE:
        return ((const struct fuse_release_in *)(header + 1))->fh == REPLAYER_HANDLE;
    /* The kernel makes these for itself, in whatever process it happens to run. */
    case FUSE_WRITE:
    case FUSE_RELEASEDIR:
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
    case FUSE_DESTROY:
        return false;
    default:
        return replayer && header->pid == (guint32)replayer;
    }
}

static bool is_changed_here(const Tree *tree, guint64 id, const char *name, guint64 tick)
{
    const Node *parent = name ? tree_find(tree, id) : NULL;
    const Entry *entry = parent ? tree_entry(parent, name) : NULL;
    return entry && (entry->pins || entry->settled > tick);
}

bool event_responder_is_overtaken(const Tree *tree, const Difference *difference)
{
    guint64 tick = difference->merged_at;
    return is_changed_here(tree, difference->parent, difference->name, tick) ||
           is_changed_here(tree, difference->former_parent, difference->former_name, tick);
}

static bool reply(Mount *mount, const struct fuse_in_header *request, int error, void *body,
                  gsize size)
{
    struct fuse_out_header header = {(guint32)(sizeof header + size), -error, request->unique};
    struct iovec parts[] = {{&header, sizeof header}, {body, size}};
    return writev(fuse_session_fd(mount->fuse), parts, G_N_ELEMENTS(parts)) >= 0;
}

static struct fuse_attr describe(Mount *mount, guint64 id, guint32 mode)
{
    Node *node = tree_find(mount->cache->tree, id);
    struct stat status = node ? view_stat(mount, node)
                              : (struct stat){.st_ino = id,
                                              .st_mode = mode,
                                              .st_uid = mount->options->uid,
                                              .st_gid = mount->options->gid};
    return (struct fuse_attr){
        .ino = status.st_ino,
        .size = (guint64)status.st_size,
        .blocks = (guint64)status.st_blocks,
        .atime = (guint64)status.st_atim.tv_sec,
        .mtime = (guint64)status.st_mtim.tv_sec,
        .ctime = (guint64)status.st_ctim.tv_sec,
        .atimensec = (guint32)status.st_atim.tv_nsec,
        .mtimensec = (guint32)status.st_mtim.tv_nsec,
        .ctimensec = (guint32)status.st_ctim.tv_nsec,
        .mode = status.st_mode,
        .nlink = (guint32)MAX(status.st_nlink, 1),
        .uid = status.st_uid,
        .gid = status.st_gid,
        .blksize = (guint32)status.st_blksize,
    };
}

/* Every timeout is zero, so that no other process gets these answers. */
static void reply_entry(Mount *mount, const struct fuse_in_header *request, const Sight *sight)
{
    if (!sight || !sight->node) {
        reply(mount, request, ENOENT, NULL, 0);
        return;
    }
    struct fuse_entry_out entry = {sight->node, .attr = describe(mount, sight->node, sight->mode)};
    Node *node = tree_find(mount->cache->tree, sight->node);
    if (reply(mount, request, 0, &entry, sizeof entry) && node)
        node->lookups++;
}

static const Sight *find_name(const EventResponder *responder, guint64 parent, const char *name)
{
    for (guint i = 0; i < responder->sights->len; i++) {
        const Sight *sight = &g_array_index(responder->sights, Sight, i);
        if (sight->parent == parent && g_str_equal(sight->name, name))
            return sight;
    }
    return NULL;
}

static void reply_attributes(const EventResponder *responder, Mount *mount,
                             const struct fuse_in_header *request)
{
    guint32 mode = 0;
    for (guint i = 0; i < responder->sights->len; i++) {
        const Sight *sight = &g_array_index(responder->sights, Sight, i);
        mode = sight->node == request->nodeid ? sight->mode : mode;
    }
    struct fuse_attr_out answer = {.attr = describe(mount, request->nodeid, mode)};
    /* The kernel would take a file of no type for a broken one. */
    bool is_known = answer.attr.mode != 0;
    reply(mount, request, is_known ? 0 : ENOENT, &answer, is_known ? sizeof answer : 0);
}

static void reply_changed(EventResponder *responder, Mount *mount,
                          const struct fuse_in_header *request, bool with_entry)
{
    const Difference *difference = responder->difference;
    if (!difference || event_responder_is_overtaken(mount->cache->tree, difference)) {
        reply(mount, request, ECANCELED, NULL, 0);
        return;
    }
    Sight *target = &g_array_index(responder->sights, Sight, responder->target);
    target->node = difference->kind == DIFFERENCE_REMOVED ? 0 : difference->node;
    target->mode = difference->attr.mode;
    if (with_entry)
        reply_entry(mount, request, target);
    else
        reply(mount, request, 0, NULL, 0);
}

void event_responder_answer(EventResponder *responder, Mount *mount, const void *message)
{
    const struct fuse_in_header *request = message;
    struct fuse_open_out opened = {REPLAYER_HANDLE, FOPEN_KEEP_CACHE};
    switch (request->opcode) {
    case FUSE_LOOKUP:
        reply_entry(mount, request,
                    find_name(responder, request->nodeid, (const char *)(request + 1)));
        break;
    case FUSE_GETATTR:
    case FUSE_SETATTR:
        reply_attributes(responder, mount, request);
        break;
    case FUSE_MKNOD:
    case FUSE_MKDIR:
    case FUSE_SYMLINK:
        reply_changed(responder, mount, request, true);
        break;
    case FUSE_UNLINK:
    case FUSE_RMDIR:
    case FUSE_RENAME:
        reply_changed(responder, mount, request, false);
        break;
    case FUSE_OPEN:
        reply(mount, request, 0, &opened, sizeof opened);
        break;
    case FUSE_FLUSH:
    case FUSE_RELEASE:
        reply(mount, request, 0, NULL, 0);
        break;
    /* Never ENOSYS, after which the kernel would stop asking for anyone. */
    default:
        reply(mount, request, request->opcode == FUSE_GETXATTR ? ENODATA : EOPNOTSUPP, NULL, 0);
    }
}
