#include "fs/events/watches.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define INOTIFY_LINK "anon_inode:inotify"
#define HANDLE_LABEL " f_handle:"

/* FUSE's file handle starts with the halves of the node id, each in the machine's byte order. */
static guint64 read_node_id(const char *hex)
{
    guint32 halves[2];
    if (strspn(hex, "0123456789abcdef") < 2 * sizeof halves)
        return 0;
    for (gsize i = 0; i < sizeof halves; i++) {
        ((guchar *)halves)[i] =
            (guchar)(g_ascii_xdigit_value(hex[2 * i]) * 16 + g_ascii_xdigit_value(hex[2 * i + 1]));
    }
    return (guint64)halves[0] << 32 | halves[1];
}

static void add_descriptor(const char *pid, const char *fd, const char *device, Watches *found)
{
    g_autofree char *path = g_strdup_printf("/proc/%s/fdinfo/%s", pid, fd);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        const char *handle = strstr(line, device) ? strstr(line, HANDLE_LABEL) : NULL;
        guint64 id = handle ? read_node_id(handle + strlen(HANDLE_LABEL)) : 0;
        if (!id)
            continue;
        g_hash_table_add(found->ids, g_memdup2(&id, sizeof id));
        g_hash_table_add(found->pids, GINT_TO_POINTER(g_ascii_strtoll(pid, NULL, 10)));
    }
}

static void add_process(const char *pid, const char *device, Watches *found)
{
    g_autofree char *path = g_strdup_printf("/proc/%s/fd", pid);
    DIR *descriptors = opendir(path);
    if (!descriptors)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        char target[sizeof INOTIFY_LINK];
        ssize_t length = readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target);
        if (length == sizeof target - 1 && memcmp(target, INOTIFY_LINK, sizeof target - 1) == 0)
            add_descriptor(pid, entry->d_name, device, found);
    }
    closedir(descriptors);
}

Watches watches_find(dev_t device)
{
    Watches found = {g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
                     g_hash_table_new(NULL, NULL)};
    g_autofree char *label = g_strdup_printf(" sdev:%x ", major(device) << 20 | minor(device));
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
    for (const char *name; processes && (name = g_dir_read_name(processes));) {
        if (g_ascii_isdigit(*name))
            add_process(name, label, &found);
    }
    return found;
}
