#include "fs/exec/variables.h"

#include "fs/git/hook.h"

#include <string.h>

/* Returns whether a variable of git's is set, and means something in the sandbox. */
static bool add_git_path(GPtrArray *variables, const PathMap *map, const char *root,
                         const char *name, const char *value)
{
    g_autofree char *there = value ? path_map_translate(map, root, value) : NULL;
    bool is_local = value && *value == '/' && !path_map_holds(map, value);
    if (there && !is_local)
        g_ptr_array_add(variables, g_strconcat(name, "=", there, NULL));
    return there && !is_local;
}

GPtrArray *variables_choose(const PathMap *map, const char *root, GStrv environment,
                            const GPtrArray *given)
{
    GPtrArray *variables = g_ptr_array_new_with_free_func(g_free);
    bool is_hook = false;
    for (const char *const *name = GIT_HOOK_PATHS; *name && path_map_is_inside(map); name++)
        is_hook |= add_git_path(variables, map, root, *name, g_environ_getenv(environment, *name));
    for (const char *const *name = GIT_HOOK_SETTINGS; *name && is_hook; name++) {
        const char *value = g_environ_getenv(environment, *name);
        if (value)
            g_ptr_array_add(variables, g_strconcat(*name, "=", value, NULL));
    }
    for (guint i = 0; i < given->len; i++) {
        const char *setting = given->pdata[i];
        g_autofree char *name = g_strndup(setting, strcspn(setting, "="));
        if (!g_strv_contains(GIT_HOOK_PATHS, name) ||
            !add_git_path(variables, map, root, name, setting + strlen(name) + 1))
            g_ptr_array_add(variables, g_strdup(setting));
    }
    return variables;
}
