#include "fs/mount/runs.h"

#include "fs/base/lineage.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

struct Run {
    char *name;
    char *marker;  /* how mountinfo shows the device of its private tmpfs */
    int namespace; /* keeps the kernel from giving the name to another */
    bool is_left;
};

struct Runs {
    GPtrArray *all;
};

static void run_free(gpointer data)
{
    Run *run = data;
    if (run->name)
        close(run->namespace);
    g_free(run->name);
    g_free(run->marker);
    g_free(run);
}

Runs *runs_new(void)
{
    return g_memdup2(&(Runs){g_ptr_array_new_with_free_func(run_free)}, sizeof(Runs));
}

void runs_free(Runs *runs)
{
    g_ptr_array_unref(runs->all);
    g_free(runs);
}

Run *runs_begin(Runs *runs)
{
    Run *run = g_new0(Run, 1);
    g_ptr_array_add(runs->all, run);
    return run;
}

static char *namespace_path(pid_t pid)
{
    return g_strdup_printf("/proc/%d/ns/mnt", pid);
}

static bool is_inside(const char *name, pid_t pid)
{
    g_autofree char *path = namespace_path(pid);
    g_autofree char *found = name ? g_file_read_link(path, NULL) : NULL;
    return found && g_str_equal(found, name);
}

bool runs_enter(Run *run, pid_t pid, const char *name, const char *device)
{
    if (run->marker || !device || !is_inside(name, pid))
        return false;
    g_autofree char *path = namespace_path(pid);
    run->namespace = open(path, O_RDONLY | O_CLOEXEC);
    run->name = run->namespace >= 0 ? g_strdup(name) : NULL;
    run->marker = g_strdup_printf(" %s / ", device);
    return run->name != NULL;
}

/* A browser or bubblewrap makes a namespace of its own, with a copy of the run's mounts. */
static bool has_marker(const Run *run, pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/mountinfo", pid);
    g_autofree char *table = NULL;
    return g_file_get_contents(path, &table, NULL, NULL) && strstr(table, run->marker);
}

/* A process of the run, or zero. */
static pid_t find_member(const Run *run)
{
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (const char *name; run->name && processes && (name = g_dir_read_name(processes));) {
        pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);
        g_autofree char *path = namespace_path(pid);
        char *namespace = g_file_read_link(path, NULL);
        if (namespace && g_hash_table_add(seen, namespace) && has_marker(run, pid))
            return pid;
    }
    return 0;
}

char *runs_leave(Runs *runs, Run *run)
{
    run->is_left = true;
    pid_t member = find_member(run);
    if (!member) {
        g_ptr_array_remove(runs->all, run);
        return NULL;
    }
    pid_t parent = 0;
    char name[16] = "";
    lineage_describe(member, &member, &parent, name);
    return g_strdup_printf("%s (pid %d)", name, member);
}

void runs_sweep(Runs *runs)
{
    for (guint i = runs->all->len; i-- > 0;) {
        const Run *run = runs->all->pdata[i];
        if (run->is_left && !find_member(run))
            g_ptr_array_remove_index(runs->all, i);
    }
}

guint runs_count(const Runs *runs)
{
    return runs->all->len;
}

bool runs_hold(const Runs *runs, pid_t pid)
{
    for (guint i = 0; pid && i < runs->all->len; i++) {
        if (is_inside(((const Run *)runs->all->pdata[i])->name, pid))
            return true;
    }
    return false;
}
