#include "fs/carrier/cli/script_cache.h"

#include "fs/base/quote.h"
#include "fs/remote/scripts.h"

#include <string.h>

#define LEAST_KEPT_BYTES (16 << 10)

struct ScriptCache {
    Cleanup *cleanup;
    GHashTable *copies; /* from scripts to the path of their copy */
};

ScriptCache *script_cache_new(Cleanup *cleanup)
{
    ScriptCache script_cache = {cleanup,
                                g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    return g_memdup2(&script_cache, sizeof script_cache);
}

void script_cache_free(ScriptCache *script_cache)
{
    g_hash_table_destroy(script_cache->copies);
    g_free(script_cache);
}

static char *new_copy_path(const CarrierRequest *request)
{
    return g_strdup_printf("%s/%s.scripts", request->work, request->name);
}

/* call.sh always travels, since it must be there to say that the work directory is not. */
char *script_cache_prelude(const ScriptCache *script_cache, const CarrierRequest *request)
{
    const char *scripts = command_scripts(request->command);
    if (!request->work || strlen(scripts) < LEAST_KEPT_BYTES)
        return g_strdup(scripts);
    const char *copy = g_hash_table_lookup(script_cache->copies, scripts);
    g_autofree char *path = copy ? g_strdup(copy) : new_copy_path(request);
    GString *text = g_string_new(remote_call);
    g_string_append(text, copy ? "load_scripts " : "keep_scripts ");
    quote_append(text, path);
    g_autofree char *word = copy ? NULL : g_shell_quote(scripts + strlen(remote_call));
    g_string_append_printf(text, " %s\n", word ? word : "");
    return g_string_free(text, FALSE);
}

void script_cache_take_result(ScriptCache *script_cache, const CarrierRequest *request,
                              GBytes *output)
{
    const char *scripts = command_scripts(request->command);
    g_autofree char *path = request->work ? new_copy_path(request) : NULL;
    bool is_kept =
        output && path &&
        memmem(g_bytes_get_data(output, NULL), g_bytes_get_size(output), path, strlen(path));
    if (output && !is_kept)
        return;
    const char *former = g_hash_table_lookup(script_cache->copies, scripts);
    if (former)
        cleanup_add(script_cache->cleanup, strrchr(former, '/') + 1, false);
    if (is_kept)
        g_hash_table_insert(script_cache->copies, g_strdup(scripts), g_steal_pointer(&path));
    else
        g_hash_table_remove(script_cache->copies, scripts);
}
