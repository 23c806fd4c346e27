/* Stands in for libFuzzer in ordinary builds: runs a target on each file of a directory. */
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
    g_assert_cmpint(argc, ==, 2);
    g_autoptr(GError) error = NULL;
    g_autoptr(GDir) corpus = g_dir_open(argv[1], 0, &error);
    g_assert_no_error(error);
    guint count = 0;
    for (const char *name; (name = g_dir_read_name(corpus)); count++) {
        g_autofree char *path = g_build_filename(argv[1], name, NULL);
        g_autofree char *text = NULL;
        gsize size = 0;
        g_file_get_contents(path, &text, &size, &error);
        g_assert_no_error(error);
        g_printerr("%s\n", name);
        /* Without the NUL that GLib adds, so that ASan sees a read past the end. */
        g_autofree uint8_t *exact = g_memdup2(text, MAX(size, 1));
        LLVMFuzzerTestOneInput(exact, size);
    }
    g_assert_cmpuint(count, >, 0);
    return 0;
}
