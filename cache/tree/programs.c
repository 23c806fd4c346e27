#include "cache/tree/programs.h"

#include <glib.h>
#include <string.h>

static bool ends_with(const char *name, const char *end)
{
    return strlen(name) >= strlen(end) &&
           g_ascii_strcasecmp(name + strlen(name) - strlen(end), end) == 0;
}

bool programs_is_lock(const char *name)
{
    /* Package managers call their lists of versions lock files, and projects are full of them. */
    static const char *const LISTS[] = {
        "Berksfile.lock", "Brewfile.lock",     "Cargo.lock",   "Chart.lock",   "Gemfile.lock",
        "Gopkg.lock",     "MODULE.bazel.lock", "Pipfile.lock", "Podfile.lock", "bun.lock",
        "composer.lock",  "conan.lock",        "deno.lock",    "devbox.lock",  "flake.lock",
        "glide.lock",     "mix.lock",          "paket.lock",   "pdm.lock",     "pixi.lock",
        "poetry.lock",    "pubspec.lock",      "rebar.lock",   "renv.lock",    "requirements.lock",
        "shard.lock",     "stack.yaml.lock",   "uv.lock",      "yarn.lock",    NULL};
    return (ends_with(name, "lock") || ends_with(name, ".lck")) && !g_strv_contains(LISTS, name);
}

bool programs_is_surely_lock(const char *name)
{
    return programs_is_lock(name) && !ends_with(name, "block") && !ends_with(name, "clock");
}

bool programs_is_backup(const char *name)
{
    return g_str_has_suffix(name, "~");
}

bool programs_ends_save(const char *from, const char *to)
{
    return strstr(from, to) && !g_str_equal(from, to);
}

char *programs_shared_memory_of(const char *name)
{
    gsize length = strlen(name);
    if (g_str_has_suffix(name, "-wal") || programs_is_shared_memory(name))
        length -= strlen("-shm");
    return g_strdup_printf("%.*s-shm", (int)length, name);
}

bool programs_is_shared_memory(const char *name)
{
    return g_str_has_suffix(name, "-shm");
}

char *programs_database_of(const char *shared_memory)
{
    return g_strndup(shared_memory, strlen(shared_memory) - strlen("-shm"));
}

char *programs_log_of(const char *database)
{
    return g_strconcat(database, "-wal", NULL);
}
