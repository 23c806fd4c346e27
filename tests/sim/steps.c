#include "tests/sim/steps.h"

#include "fs/base/clock.h"
#include "fs/push/conflicts.h"
#include "fs/push/plan.h"
#include "tests/sim/listing.h"
#include "tests/sim/local_shell.h"

#include <string.h>

typedef char *(*Step)(World *world, const char *text);

static char *check_result(int result, const char *expected)
{
    const char *found = result ? strerrorname_np(-result) : "success";
    return g_str_equal(found, expected) ? NULL : g_strdup(found);
}

/* Takes over `found`. The words of `expected` may be in any order. */
static char *check_words(char *found, const char *expected)
{
    g_auto(GStrv) split = g_strsplit(expected, " ", -1);
    g_autoptr(GPtrArray) words = g_ptr_array_new();
    for (char **word = split; *word; word++) {
        if (**word)
            g_ptr_array_add(words, *word);
    }
    g_autofree char *sorted = listing_join(words);
    if (g_str_equal(found, sorted))
        g_clear_pointer(&found, g_free);
    return found;
}

static char *run_there(World *world, const char *script)
{
    g_free(sandbox_run(world->sandbox, script));
    return NULL;
}

static char *refresh(World *world, const char *text)
{
    session_invalidate(world->mount.session);
    /* A name that is missing makes the mount list its files, and shows none to any program. */
    return check_result(local_shell_run(world, "stat .missing"), "ENOENT");
}

static char *seed(World *world, const char *script)
{
    run_there(world, script);
    return refresh(world, "");
}

static char *run_here(World *world, const char *script)
{
    return check_result(local_shell_run(world, script), "success");
}

static char *fail_here(World *world, const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text, " ", 2);
    return check_result(local_shell_run(world, parts[1]), parts[0]);
}

static char *sync_all(World *world, const char *error)
{
    return check_result(world_sync(world), *error ? error : "success");
}

static char *check_held(World *world, const char *expected)
{
    if (!world_sync(world))
        return g_strdup("a sync that succeeds");
    Backlog *backlog = world->mount.cache->backlog;
    plan_mark_blocked(world->mount.cache);
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    for (const GList *item = backlog_first(backlog); item; item = item->next) {
        const Change *change = item->data;
        if (change_is_held(change))
            g_ptr_array_add(words, g_strconcat(change_shown_path(change->path), "=",
                                               strerrorname_np(change->blocked), NULL));
    }
    return check_words(listing_join(words), expected);
}

static char *check_conflicts(World *world, const char *expected)
{
    const GPtrArray *conflicts = conflicts_list(push_conflicts(world->mount.pusher));
    g_autoptr(GPtrArray) words = g_ptr_array_new();
    for (guint i = 0; i < conflicts->len; i++) {
        const Conflict *conflict = conflicts->pdata[i];
        g_autofree char *copy = g_build_filename(world->sandbox->root, conflict->copy, NULL);
        if (!g_file_test(copy, G_FILE_TEST_EXISTS))
            return g_strconcat("no file ", conflict->copy, NULL);
        g_ptr_array_add(words, conflict->path);
    }
    return check_words(listing_join(words), expected);
}

static char *check_files(World *world, const char *expected)
{
    return check_words(listing_of_folder(world->sandbox->root, LISTING_BYTES), expected);
}

static char *check_shown(World *world, const char *expected)
{
    return check_words(listing_of_mount(world, LISTING_BYTES), expected);
}

static char *check_agreement(World *world, const char *text)
{
    g_autofree char *expected = listing_of_folder(world->sandbox->root, LISTING_TIMES);
    return check_words(listing_of_mount(world, LISTING_TIMES), expected);
}

static char *check_same(World *world, const char *script)
{
    g_autofree char *apart = g_strconcat("mkdir ../plain; cd ../plain; ", script, NULL);
    run_there(world, apart);
    g_autofree char *plain = g_build_filename(world->sandbox->folder, "plain", NULL);
    g_autofree char *expected = listing_of_folder(plain, LISTING_MODES);
    return check_words(listing_of_folder(world->sandbox->root, LISTING_MODES), expected);
}

static char *salvage(World *world, const char *expected)
{
    world_salvage(world);
    run_there(world, "mkdir -p ../salvage; rm -f ../salvage/islofs-salvage.txt");
    g_autofree char *folder = g_build_filename(world->sandbox->folder, "salvage", NULL);
    return check_words(listing_of_folder(folder, LISTING_BYTES), expected);
}

static char *lose(World *world, const char *what)
{
    world_lose_batch(world, g_str_equal(what, "reply"));
    return NULL;
}

static char *wipe(World *world, const char *text)
{
    world_wipe(world);
    return NULL;
}

static char *set_ttl(World *world, const char *seconds)
{
    world_set_ttl(world, (gint64)(g_strtod(seconds, NULL) * SECOND));
    return NULL;
}

static char *pass_time(World *world, const char *seconds)
{
    gint64 end = clock_now() + (gint64)(g_strtod(seconds, NULL) * SECOND);
    while (clock_now() < end)
        world_step(world);
    return NULL;
}

static char *define_tools(World *world, const char *functions)
{
    sandbox_define(world->sandbox, functions);
    return NULL;
}

static const struct {
    const char *name;
    Step play;
} STEPS[] = {
    {"seed", seed},         {"there", run_there},    {"here", run_here},
    {"fails", fail_here},   {"sync", sync_all},      {"held", check_held},
    {"files", check_files}, {"shows", check_shown},  {"agrees", check_agreement},
    {"same", check_same},   {"salvage", salvage},    {"refresh", refresh},
    {"lose", lose},         {"wipe", wipe},          {"ttl", set_ttl},
    {"wait", pass_time},    {"tools", define_tools}, {"conflicts", check_conflicts},
};

char *steps_play(World *world, const char *line)
{
    g_auto(GStrv) parts = g_strsplit(line, " ", 2);
    for (gsize i = 0; i < G_N_ELEMENTS(STEPS); i++) {
        if (g_str_equal(STEPS[i].name, parts[0]))
            return STEPS[i].play(world, parts[1] ? g_strchug(parts[1]) : "");
    }
    return g_strdup("no such step");
}
