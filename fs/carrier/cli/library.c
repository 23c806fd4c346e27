#include "fs/carrier/cli/library.h"

#include "fs/base/quote.h"
#include "fs/remote/scripts.h"

#include <string.h>

#define LEAST_KEPT_BYTES (16 << 10)

struct Library {
    Litter *litter;
    GHashTable *copies; /* from scripts to the path of their copy */
};

Library *library_new(Litter *litter)
{
    Library library = {litter, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    return g_memdup2(&library, sizeof library);
}

void library_free(Library *library)
{
    g_hash_table_destroy(library->copies);
    g_free(library);
}

static char *new_copy_path(const Errand *errand)
{
    return g_strdup_printf("%s/%s.scripts", errand->work, errand->name);
}

/* call.sh always travels, since it must be there to say that the work directory is not. */
char *library_prelude(const Library *library, const Errand *errand)
{
    const char *scripts = command_scripts(errand->command);
    if (!errand->work || strlen(scripts) < LEAST_KEPT_BYTES)
        return g_strdup(scripts);
    const char *copy = g_hash_table_lookup(library->copies, scripts);
    g_autofree char *path = copy ? g_strdup(copy) : new_copy_path(errand);
    GString *text = g_string_new(remote_call);
    g_string_append(text, copy ? "load_scripts " : "keep_scripts ");
    quote_append(text, path);
    g_autofree char *word = copy ? NULL : g_shell_quote(scripts + strlen(remote_call));
    g_string_append_printf(text, " %s\n", word ? word : "");
    return g_string_free(text, FALSE);
}

void library_take_result(Library *library, const Errand *errand, GBytes *output)
{
    const char *scripts = command_scripts(errand->command);
    g_autofree char *path = errand->work ? new_copy_path(errand) : NULL;
    bool is_kept =
        output && path &&
        memmem(g_bytes_get_data(output, NULL), g_bytes_get_size(output), path, strlen(path));
    if (output && !is_kept)
        return;
    const char *former = g_hash_table_lookup(library->copies, scripts);
    if (former)
        litter_add(library->litter, strrchr(former, '/') + 1, false);
    if (is_kept)
        g_hash_table_insert(library->copies, g_strdup(scripts), g_steal_pointer(&path));
    else
        g_hash_table_remove(library->copies, scripts);
}
