/* Fuzzes the parsers of short texts: the sandbox list, the mount table, sizes and symlinks. */
#include "fs/carrier/cli/sandboxes.h"
#include "fs/cli/options.h"
#include "fs/control/mounts.h"
#include "fs/mount/symlink_rules.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

#define MOUNTPOINT "/mnt/box"

static void check_sandbox_list(const char *output, gsize size)
{
    g_autoptr(GPtrArray) sandboxes = sandboxes_parse(output, size);
    if (!sandboxes)
        return;
    for (guint i = 0; i < sandboxes->len; i++) {
        const Sandbox *sandbox = sandboxes->pdata[i];
        fuzz_check_printable(sandbox->id);
        fuzz_check_printable(sandbox->status);
        g_assert_cmpstr(sandbox->status, !=, "deleted");
        g_assert_cmpstr(sandboxes_find(sandboxes, sandbox->name, sandbox->id)->id, ==, sandbox->id);
    }
    g_autofree char *names = sandboxes_describe(sandboxes);
    fuzz_check_printable(names);
}

static void check_mount_table(const char *text)
{
    g_autoptr(GPtrArray) mounts = mounts_parse(text);
    const MountInfo *holder = mounts_holding(mounts, MOUNTPOINT "/file");
    g_assert_true(!holder || g_str_has_prefix(MOUNTPOINT "/file", holder->point));
}

static void check_size(const char *text)
{
    guint64 bytes = 0;
    if (options_parse_size(text, &bytes))
        g_assert_cmpuint(bytes, <=, G_MAXINT64);
}

/* Follows `shown` as the kernel would, in the worst tree: every name is a link to the root. */
static void check_stays_inside(const char *shown, guint depth)
{
    if (*shown == '/') {
        g_assert_true(g_str_equal(shown, MOUNTPOINT) || g_str_has_prefix(shown, MOUNTPOINT "/"));
        shown += strlen(MOUNTPOINT);
        depth = 0;
    }
    g_autofree char *place = g_strdup(MOUNTPOINT);
    for (guint level = 0; level < depth; level++) {
        g_autofree char *above = place;
        place = g_build_filename(above, "d", NULL);
    }
    g_auto(GStrv) names = g_strsplit(shown, "/", -1);
    for (char **name = names; *name; name++) {
        g_autofree char *former = place;
        place = g_canonicalize_filename(**name ? *name : ".", former);
        g_assert_true(g_str_has_prefix(place, MOUNTPOINT));
        if (strlen(place) > strlen(former))
            place[strlen(MOUNTPOINT)] = '\0';
    }
}

static void check_symlink(const char *target)
{
    const SymlinkRules rules[] = {{MOUNTPOINT, "/workspace", "/data/w"}, {MOUNTPOINT, "/", "/"}};
    for (gsize i = 0; i < G_N_ELEMENTS(rules); i++) {
        for (guint depth = 0; depth < 3; depth++) {
            g_autofree char *shown = symlink_shown(&rules[i], target, depth);
            if (shown)
                check_stays_inside(shown, depth);
        }
        g_autofree char *stored = symlink_stored(&rules[i], target);
        g_assert_true(g_str_equal(stored, target) || g_str_has_prefix(stored, rules[i].directory));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    check_sandbox_list((const char *)data, size);
    check_mount_table(text);
    check_size(text);
    check_symlink(text);
    return 0;
}
