#include "fs/base/lineage.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Pids are reused while we look, so the parents may lead in a circle. */
#define MOST_ANCESTORS 64

static pid_t read_field(const char *status, const char *label)
{
    const char *line = status ? strstr(status, label) : NULL;
    return line ? (pid_t)strtol(line + strlen(label), NULL, 10) : 0;
}

/* Reading /proc/PID/stat would wait for an execve, which may be waiting for the mount. */
static char *read_status(pid_t thread)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", thread);
    char *status = NULL;
    return g_file_get_contents(path, &status, NULL, NULL) ? g_steal_pointer(&status) : NULL;
}

pid_t lineage_process(pid_t thread)
{
    g_autofree char *status = read_status(thread);
    return status ? read_field(status, "\nTgid:") : thread;
}

pid_t lineage_session(pid_t thread)
{
    return thread ? MAX(getsid(thread), 0) : 0;
}

void lineage_describe(pid_t thread, pid_t *process, pid_t *parent, char name[16])
{
    g_autofree char *status = read_status(thread);
    *process = status ? read_field(status, "\nTgid:") : thread;
    *parent = read_field(status, "\nPPid:");
    /* Threads have names of their own. */
    g_autofree char *first = *process == thread ? g_steal_pointer(&status) : read_status(*process);
    const char *text =
        first && g_str_has_prefix(first, "Name:\t") ? first + strlen("Name:\t") : "?";
    g_strlcpy(name, text, MIN(strcspn(text, "\n") + 1, 16));
}

GArray *lineage_of(pid_t thread)
{
    GArray *lineage = g_array_new(FALSE, FALSE, sizeof(pid_t));
    while (thread && lineage->len < MOST_ANCESTORS) {
        g_autofree char *status = read_status(thread);
        pid_t process = status ? read_field(status, "\nTgid:") : thread;
        g_array_append_val(lineage, process);
        thread = read_field(status, "\nPPid:");
    }
    return lineage;
}

bool lineage_has(const GArray *lineage, pid_t process)
{
    for (guint i = 0; i < lineage->len; i++) {
        if (g_array_index(lineage, pid_t, i) == process)
            return true;
    }
    return false;
}
