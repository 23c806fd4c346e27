#include "fs/mount/symlink_check.h"

#include "fs/control/mounts.h"

#include <errno.h>
#include <mntent.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char UNKNOWN[] = "where it leads on this machine cannot be told";
static const char PRIVATE[] = "it leads to a local file that is not installed software";

/* A look into these could block the daemon, or would not show what the caller gets. */
static GPtrArray *list_closed_places(void)
{
    GPtrArray *places = g_ptr_array_new_with_free_func(g_free);
    FILE *table = setmntent("/proc/self/mounts", "re");
    g_ptr_array_add(places, g_strdup(table ? "/proc" : "/"));
    g_ptr_array_add(places, g_strdup("/sys"));
    g_ptr_array_add(places, g_strdup("/dev"));
    for (const struct mntent *row; table && (row = getmntent(table));) {
        if (g_regex_match_simple("^(fuse|nfs|cifs|smb|autofs|proc|sysfs)", row->mnt_type, 0, 0))
            g_ptr_array_add(places, g_strdup(row->mnt_dir));
    }
    if (table)
        endmntent(table);
    return places;
}

static bool is_closed(const GPtrArray *places, const char *path)
{
    for (guint i = 0; i < places->len; i++) {
        if (mounts_path_below(path, places->pdata[i]))
            return true;
    }
    return false;
}

/* `islofs --run` makes the folders on the way to its place, where only its own programs see them.
 */
static bool leads_to_closed(const GPtrArray *places, const char *path)
{
    for (guint i = 0; i < places->len; i++) {
        if (mounts_path_below(places->pdata[i], path))
            return true;
    }
    return false;
}

static bool may_change(const char *path)
{
    struct stat status;
    return !geteuid() || stat(path, &status) != 0 || status.st_uid == geteuid() ||
           access(path, W_OK) == 0;
}

static bool is_public(const char *file)
{
    g_autofree char *path = g_strdup(file);
    mode_t right = S_IROTH;
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0', right = S_IXOTH) {
        struct stat status;
        if (stat(path, &status) != 0 || !(status.st_mode & right))
            return false;
    }
    return true;
}

static const char *check_existing(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return UNKNOWN;
    if (S_ISDIR(status.st_mode))
        return "it leads to a local folder";
    if (!S_ISREG(status.st_mode) || !is_public(path) ||
        !g_regex_match_simple("^/(usr|bin|lib[^/]*|opt|nix)/", path, G_REGEX_RAW, 0))
        return PRIVATE;
    return may_change(path) ? "it leads to a local file that you may write" : NULL;
}

/* Skips the slashes and "." at its start. */
static const char *skip_idle(const char *path)
{
    while (*path == '/' || (*path == '.' && (!path[1] || path[1] == '/')))
        path++;
    return path;
}

/* A name in `directory` gave `error`, and `rest` is the path that follows that name. */
static const char *check_missing(const char *directory, const char *rest, int error)
{
    /* What this user cannot reach, nor open up, is as good as missing. */
    if (error != ENOENT)
        return error == EACCES && !may_change(directory) ? NULL : UNKNOWN;
    bool can_be_created = !*skip_idle(rest) && may_change(directory);
    return can_be_created ? "writing to it would make a local file" : NULL;
}

/* `directory` is free of symlinks. */
static const char *check_from(const GPtrArray *closed, const char *directory, const char *rest,
                              guint links)
{
    g_autofree char *reached = g_strdup(directory);
    while (*(rest = skip_idle(rest))) {
        g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
        g_autofree char *next = g_canonicalize_filename(name, reached);
        rest += strlen(name);
        struct stat status;
        if (is_closed(closed, next))
            return UNKNOWN;
        int error = lstat(next, &status) == 0 ? 0 : errno;
        if (error)
            return leads_to_closed(closed, next) ? UNKNOWN : check_missing(reached, rest, error);
        if (S_ISLNK(status.st_mode)) {
            g_autofree char *target = g_file_read_link(next, NULL);
            g_autofree char *path = target ? g_strconcat(target, rest, NULL) : NULL;
            return path && links < MOST_SYMLINKS_FOLLOWED
                       ? check_from(closed, *path == '/' ? "/" : reached, path, links + 1)
                       : UNKNOWN;
        }
        g_free(reached);
        reached = g_steal_pointer(&next);
    }
    return check_existing(reached);
}

/* The kernel's idea of the symlink's depth may be older than ours, so every depth is judged. */
static const char *check_relative(const GPtrArray *closed, const char *target,
                                  const char *mountpoint)
{
    guint climbs = 0;
    for (target = skip_idle(target); g_str_has_prefix(target, "../"); climbs++)
        target = skip_idle(target + strlen("../"));
    g_auto(GStrv) names = g_strsplit(target, "/", -1);
    /* After any other name, which may itself be a symlink, `..` could lead anywhere. */
    if (g_strv_contains((const char *const *)names, ".."))
        return UNKNOWN;
    g_autofree char *above = g_strdup(mountpoint);
    const char *reason = NULL;
    for (char *slash; !reason && climbs-- && (slash = strrchr(above, '/'));) {
        *slash = '\0';
        g_autofree char *path = g_strconcat(above, "/", target, NULL);
        reason = check_from(closed, "/", path, 0);
    }
    return reason;
}

const char *symlink_check(const char *target, const char *const *places)
{
    g_autoptr(GPtrArray) closed = list_closed_places();
    for (const char *const *place = places; *place; place++)
        g_ptr_array_add(closed, g_strdup(*place));
    if (*target == '/')
        return check_from(closed, "/", target, 0);
    const char *reason = NULL;
    for (; *places && !reason; places++)
        reason = check_relative(closed, target, *places);
    return reason;
}
