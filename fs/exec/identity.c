#include "fs/exec/identity.h"

#include <glib.h>
#include <string.h>

char *identity_find(void)
{
    /* A git on PATH may be a symlink to islofs-exec. In `/`, git does not touch the mount. */
    const char *argv[] = {"/usr/bin/git", "--git-dir=/",           "config",
                          "--get-regexp", "^user\\.(name|email)$", NULL};
    g_autofree char *said = NULL;
    g_spawn_sync("/", (char **)argv, NULL, G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, &said, NULL,
                 NULL, NULL);
    g_autoptr(GString) escaped = g_string_new(said);
    g_string_replace(escaped, "\\", "\\\\", 0);
    g_string_replace(escaped, "\"", "\\\"", 0);
    g_auto(GStrv) lines = g_strsplit(escaped->str, "\n", -1);
    GString *text = g_string_new(NULL);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) words = g_strsplit(*line, " ", 2);
        if (g_strv_length(words) == 2 &&
            g_strv_contains((const char *[]){"user.name", "user.email", NULL}, words[0]))
            g_string_append_printf(text, "[user]%s=\"%s\"\n", words[0] + strlen("user."), words[1]);
    }
    return g_string_free(text, FALSE);
}
