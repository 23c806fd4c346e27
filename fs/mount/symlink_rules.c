#include "fs/mount/symlink_rules.h"

#include "fs/control/mounts.h"

/* After any other name, which may itself be a symlink, `..` could lead anywhere. */
static bool stays_inside(const char *target, guint depth)
{
    g_auto(GStrv) names = g_strsplit(target, "/", -1);
    for (char **name = names; *name; name++) {
        if (g_str_equal(*name, "..")) {
            if (!depth--)
                return false;
        } else if (**name && !g_str_equal(*name, ".")) {
            depth = 0;
        }
    }
    return true;
}

char *symlink_shown(const SymlinkRules *rules, const char *target, guint depth)
{
    if (target[0] != '/')
        return rules->unsafe || stays_inside(target, depth) ? g_strdup(target) : NULL;
    const char *below = mounts_path_below(target, rules->directory);
    if (!below)
        below = mounts_path_below(target, rules->root);
    if (below && stays_inside(below, 0))
        return g_strconcat(rules->mountpoint, below, NULL);
    return rules->unsafe ? g_strdup(target) : NULL;
}

char *symlink_stored(const SymlinkRules *rules, const char *target)
{
    const char *below = mounts_path_below(target, rules->mountpoint);
    if (!below || !stays_inside(below, 0))
        return g_strdup(target);
    return g_strconcat(*below && g_str_equal(rules->directory, "/") ? "" : rules->directory, below,
                       NULL);
}
