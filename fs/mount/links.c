#include "fs/mount/links.h"

#include "cache/backlog/edit.h"
#include "cache/backlog/own_links.h"
#include "fs/mount/caller.h"
#include "fs/mount/harmless.h"

#include <errno.h>
#include <string.h>

/* Of a link with several names, that of the shallowest. */
static guint depth_of(const Node *link)
{
    guint least = link->names ? G_MAXUINT : 0;
    for (const Entry *name = link->names; name; name = name->next_name) {
        guint depth = 0;
        for (const Node *above = name->parent; above->names; above = above->names->parent) {
            depth++;
            if (above->directory->untold_moves)
                break;
        }
        least = MIN(least, depth);
    }
    return least;
}

/* NULL for a link of the sandbox's that leads out. */
static char *trusted_target(const Mount *mount, const Node *link)
{
    SymlinkRules rules = mount_symlink_rules(mount);
    for (const Entry *name = link->names; name; name = name->next_name) {
        g_autofree char *given = own_links_get(mount->cache, name);
        g_autofree char *stored = given ? symlink_stored(&rules, given) : NULL;
        if (g_strcmp0(stored, link->target) == 0)
            return g_steal_pointer(&given);
    }
    return symlink_shown(&rules, link->target, depth_of(link));
}

char *links_target(const Mount *mount, const Node *link)
{
    char *target = trusted_target(mount, link);
    return target ? target : g_strdup(link->target);
}

int links_make(Request *request, Node **made)
{
    Cache *cache = request->mount->cache;
    SymlinkRules rules = mount_symlink_rules(request->mount);
    const char *given = request->other_name;
    g_autofree char *stored = symlink_stored(&rules, given);
    int result = edit_make(cache, request->node, request->name, request->mode, stored, made);
    rules.unsafe = false;
    g_autofree char *shown = symlink_shown(&rules, stored, 0);
    if (!result)
        own_links_set(cache, (*made)->names, g_strcmp0(shown, given) == 0 ? NULL : given);
    return result;
}

static const char *find_harm(const Request *request)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request->req);
    const char *target = request->node->target;
    if (caller->uid != geteuid() || !caller_shares_files(caller->pid))
        return "it was read by another user, or from another container";
    return *target == '/' ? harmless_check_path(target)
                          : harmless_check_relative(target, request->mount->options->mountpoint);
}

static void note_verdict(Mount *mount, const Node *link, const char *reason)
{
    for (gsize i = 0; i < MOST_REFUSED_LINKS; i++) {
        if (mount->refused_links[i].id == link->id) {
            mount->refused_links[i].reason = reason;
            return;
        }
    }
    if (reason)
        mount->refused_links[mount->refusals++ % MOST_REFUSED_LINKS] =
            (RefusedLink){link->id, reason};
}

static int handle_readlink(Request *request)
{
    Node *node = request->node;
    int result = request_need_attributes(request, node);
    if (result || !node->target)
        return result ? result : -EINVAL;
    /* Where it leads depends on its depth, which is no longer known. */
    if (request_is_replaced(request, node))
        return -ESTALE;
    g_autofree char *trusted = trusted_target(request->mount, node);
    const char *harm = trusted ? NULL : find_harm(request);
    const char *target = trusted ? trusted : node->target;
    note_verdict(request->mount, node, harm);
    if (harm || strlen(target) >= PATH_MAX)
        return harm ? -EACCES : -ENAMETOOLONG;
    fuse_reply_readlink(request->req, target);
    return 0;
}

static void on_readlink(fuse_req_t req, fuse_ino_t id)
{
    request_run(&(Request){req, handle_readlink, id, .is_by_name = true});
}

void links_register(struct fuse_lowlevel_ops *operations)
{
    operations->readlink = on_readlink;
}
