/* Plays each scenario of the folder `scenarios` in the simulation, once with each executor.
 * docs/internals/developing.md describes the files. */
#include "fs/base/clock.h"
#include "tests/sim/steps.h"

#include <string.h>

static void play(const char *text, bool uses_helper)
{
    World *world = world_new(1, uses_helper, false);
    world_set_ttl(world, 600 * SECOND);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    g_autofree char *found = NULL;
    for (char **line = lines; *line && !found; line++) {
        if (!*g_strstrip(*line) || **line == '#')
            continue;
        world_note(world, "%s", *line);
        found = steps_play(world, *line);
    }
    if (found) {
        g_printerr("%sThe last step found this instead: %s\n", world->trace->str, found);
        g_test_fail();
    }
    world_free(world);
}

static GStrv split_row(const char *row)
{
    GStrv cells = g_regex_split_simple(" \\|( |$)", row, 0, 0);
    for (char **cell = cells; *cell; cell++)
        g_strstrip(*cell);
    return cells;
}

/* Plays the text once for each row of its first table, and so on for the other tables. */
static void play_each_row(const char *text, bool uses_helper)
{
    g_autoptr(GRegex) table =
        g_regex_new("^with +(.*)\\n((?: +.*\\n)+)", G_REGEX_MULTILINE, 0, NULL);
    g_auto(GStrv) parts = g_regex_split_full(table, text, -1, 0, 0, 2, NULL);
    if (!parts[1]) {
        play(text, uses_helper);
        return;
    }
    g_auto(GStrv) names = split_row(parts[1]);
    g_auto(GStrv) rows = g_strsplit(g_strchomp(parts[2]), "\n", -1);
    for (char **row = rows; *row; row++) {
        g_auto(GStrv) values = split_row(*row);
        g_assert_cmpuint(g_strv_length(values), ==, g_strv_length(names));
        g_autoptr(GString) filled = g_string_append(g_string_new(parts[0]), parts[3]);
        for (guint i = 0; names[i]; i++)
            g_string_replace(filled, names[i], values[i], 0);
        play_each_row(filled->str, uses_helper);
    }
}

static void test_with_helper(gconstpointer text)
{
    play_each_row(text, true);
}

static void test_with_shell(gconstpointer text)
{
    play_each_row(text, false);
}

static void add_scenario(const char *title, const char *text)
{
    g_autofree char *name = g_strcanon(g_ascii_strdown(title, -1), G_CSET_a_2_z G_CSET_DIGITS, '-');
    g_autofree char *shell = g_strconcat("/shell/", name, NULL);
    g_autofree char *helper = g_strconcat("/helper/", name, NULL);
    g_test_add_data_func(shell, g_intern_string(text), test_with_shell);
    /* The helper uses no tools. */
    if (!strstr(text, "\ntools "))
        g_test_add_data_func(helper, g_intern_string(text), test_with_helper);
}

static void add_file(const char *name)
{
    g_autofree char *path = g_build_filename(SCENARIOS, name, NULL);
    g_autofree char *text = NULL;
    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    g_auto(GStrv) parts = g_regex_split_simple("^== (.*)$", text, G_REGEX_MULTILINE, 0);
    for (char **title = parts + 1; *title; title += 2)
        add_scenario(title[0], title[1]);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_autoptr(GDir) folder = g_dir_open(SCENARIOS, 0, NULL);
    for (const char *name; (name = g_dir_read_name(folder));)
        add_file(name);
    world_prepare_process();
    return g_test_run();
}
