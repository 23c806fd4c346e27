#include "fs/mount/handlers/symlinks.h"

#include "cache/write/edit.h"
#include "cache/write/own_symlinks.h"
#include "fs/control/mounts.h"
#include "fs/mount/caller.h"
#include "fs/mount/symlink_check.h"

#include <errno.h>
#include <string.h>

/* Of a symlink with several names, that of the shallowest. */
static guint depth_of(const Node *symlink)
{
    guint least = symlink->names ? G_MAXUINT : 0;
    for (const Entry *name = symlink->names; name; name = name->next_name) {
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

/* NULL unless the user made the symlink. */
static char *own_target(const Mount *mount, const Node *symlink)
{
    SymlinkRules rules = mount_symlink_rules(mount, 0);
    for (const Entry *name = symlink->names; name; name = name->next_name) {
        g_autofree char *given = own_symlinks_get(mount->cache, name);
        g_autofree char *stored = given ? symlink_stored(&rules, given) : NULL;
        if (g_strcmp0(stored, symlink->target) == 0)
            return g_steal_pointer(&given);
    }
    return NULL;
}

/* NULL for a symlink whose text leads out. */
static char *inner_target(const Mount *mount, const Node *symlink)
{
    SymlinkRules rules = mount_symlink_rules(mount, mount->caller);
    return symlink_shown(&rules, symlink->target, depth_of(symlink));
}

char *symlinks_target(const Mount *mount, const Node *symlink)
{
    char *target = own_target(mount, symlink);
    target = target ? target : inner_target(mount, symlink);
    return target ? target : g_strdup(symlink->target);
}

int symlinks_make(Request *request, ChangeFlags flags, Node **made)
{
    Cache *cache = request->mount->cache;
    SymlinkRules rules = mount_symlink_rules(request->mount, 0);
    const char *given = request->other_name;
    g_autofree char *stored = symlink_stored(&rules, given);
    int result = edit_make(cache, request->node, request->name, request->mode, stored, flags, made);
    /* Inside a run, the sandbox's path stands for the mount. Others are shown their own path. */
    g_autofree char *translated = *given == '/' ? symlink_shown(&rules, given, 0) : NULL;
    bool is_inward = translated && g_strcmp0(translated, given) != 0 &&
                     runs_hold(request->mount->runs, request->mount->caller);
    if (!result)
        own_symlinks_set(cache, (*made)->names, is_inward ? NULL : given);
    return result;
}

static const char *find_harm(const Request *request, const char *target)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request->req);
    const Mount *mount = request->mount;
    bool is_in_run = runs_hold(mount->runs, caller->pid);
    if (caller->uid != geteuid() || !caller_shares(caller->pid, "root") ||
        !(is_in_run || caller_shares(caller->pid, "ns/mnt")))
        return "it was read by another user, or from another container";
    SymlinkRules rules = mount_symlink_rules(mount, 0);
    return symlink_check(
        target,
        (const char *[]){rules.mountpoint, is_in_run ? rules.directory : NULL, rules.root, NULL});
}

/* Each symlink on the way is judged by itself, so only the names in this text matter. */
static bool may_pass_own_symlink(Cache *cache, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        if (own_symlinks_has_name(cache, *name))
            return true;
    }
    return false;
}

/* Follows `path`, which a symlink in `directory` has. If symlinks of the user's take it out of the
 * mount, sets `*outer` to where it goes from there. */
static int find_way_out(Request *request, Node *directory, const char *path, guint links,
                        char **outer)
{
    const Mount *mount = request->mount;
    if (*path == '/') {
        const char *below = mounts_path_below(path, mount_place_for(mount, mount->caller));
        *outer = below ? NULL : g_strdup(path);
        directory = below ? tree_root(mount->cache->tree) : NULL;
        path = below;
    }
    Node *node = directory;
    while (node && node->directory && *(path += strspn(path, "/"))) {
        g_autofree char *name = g_strndup(path, strcspn(path, "/"));
        path += strlen(name);
        directory = node;
        int result = request_need_listing(request, directory, X_OK);
        /* The kernel will get no further either. */
        if (result)
            return result == -EACCES || result == -EFBIG ? 0 : result;
        if (g_str_equal(name, "..") && !node->names)
            *outer = g_strconcat(name, path, NULL);
        if (g_str_equal(name, ".."))
            node = node->names ? node->names->parent : NULL;
        else if (!g_str_equal(name, "."))
            node = tree_child(directory, name);
    }
    if (!node || !node->target || links >= MOST_SYMLINKS_FOLLOWED)
        return 0;
    g_autofree char *own = own_target(mount, node);
    g_autofree char *target = own ? g_strdup(own) : inner_target(mount, node);
    g_autofree char *further = target ? g_strconcat(target, path, NULL) : NULL;
    return further ? find_way_out(request, directory, further, links + 1, outer) : 0;
}

static void note_verdict(Mount *mount, const Node *symlink, const char *reason)
{
    for (gsize i = 0; i < MOST_REFUSED_SYMLINKS; i++) {
        if (mount->refused_symlinks[i].id == symlink->id) {
            mount->refused_symlinks[i].reason = reason;
            return;
        }
    }
    if (reason)
        mount->refused_symlinks[mount->refusals++ % MOST_REFUSED_SYMLINKS] =
            (RefusedSymlink){symlink->id, reason};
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
    g_autofree char *own = own_target(request->mount, node);
    g_autofree char *inner = own ? NULL : inner_target(request->mount, node);
    g_autofree char *outer = own || inner ? NULL : g_strdup(node->target);
    if (inner && node->names && !request->mount->options->unsafe_links &&
        may_pass_own_symlink(request->mount->cache, inner))
        result = find_way_out(request, node->names->parent, inner, 0, &outer);
    if (result)
        return result;
    const char *harm = outer ? find_harm(request, outer) : NULL;
    const char *target = own ? own : inner ? inner : node->target;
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

void symlinks_register(struct fuse_lowlevel_ops *operations)
{
    operations->readlink = on_readlink;
}
