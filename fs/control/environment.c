#include "fs/control/environment.h"

#include "fs/control/mounts.h"

#include <stdbool.h>
#include <string.h>

/* As in the kernel. */
#define MOST_SYMLINKS 40

/* Follows symlinks by hand, one name at a time, so as to stop short of the mount. `from` has none.
 */
static bool leads_into(const char *from, const char *path, const char *mountpoint, guint links)
{
    g_autofree char *reached = g_strdup(path[0] == '/' ? "/" : from);
    for (const char *rest = path; *(rest += strspn(rest, "/"));) {
        g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
        g_autofree char *parent = g_steal_pointer(&reached);
        rest += strlen(name);
        reached = g_canonicalize_filename(name, parent);
        if (mounts_path_below(reached, mountpoint))
            return true;
        g_autofree char *target = g_file_read_link(reached, NULL);
        if (target) {
            g_autofree char *onward = g_strconcat(target, rest, NULL);
            return links < MOST_SYMLINKS && leads_into(parent, onward, mountpoint, links + 1);
        }
    }
    return false;
}

static void clean_variable(const char *name, const char *mountpoint)
{
    g_auto(GStrv) entries = g_strsplit(g_getenv(name), ":", -1);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (char **entry = entries; *entry; entry++) {
        if (**entry != '/' || !leads_into("/", *entry, mountpoint, 0))
            g_strv_builder_add(builder, *entry);
    }
    g_auto(GStrv) kept = g_strv_builder_end(builder);
    if (g_strv_length(kept) == g_strv_length(entries))
        return;
    g_autofree char *value = g_strjoinv(":", kept);
    if (*kept)
        g_setenv(name, value, TRUE);
    else
        g_unsetenv(name);
}

void environment_avoid(const char *mountpoint)
{
    g_auto(GStrv) names = g_listenv();
    for (char **name = names; *name; name++) {
        /* These place the journal and the cache, which must not move unasked. */
        bool is_ours = g_strv_contains(
            (const char *[]){"HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", NULL}, *name);
        if (!is_ours && g_getenv(*name))
            clean_variable(*name, mountpoint);
    }
}
