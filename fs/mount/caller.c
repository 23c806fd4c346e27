#include "fs/mount/caller.h"

#include <glib.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIGNAL_BIT(number) (G_GUINT64_CONSTANT(1) << ((number)-1))
#define ENDING_SIGNALS                                                                             \
    (SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGQUIT) |         \
     SIGNAL_BIT(SIGKILL))

static guint64 signal_set(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? g_ascii_strtoull(line + strlen(label), NULL, 16) : 0;
}

bool caller_is_ending(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", pid);
    g_autofree char *status = NULL;
    if (!g_file_get_contents(path, &status, NULL, NULL))
        return true;
    guint64 pending = signal_set(status, "\nSigPnd:") | signal_set(status, "\nShdPnd:");
    return pending & ~signal_set(status, "\nSigBlk:") & ENDING_SIGNALS;
}

bool caller_is_writing(pid_t pid, const char *path)
{
    g_autofree char *descriptors = g_strdup_printf("/proc/%d/fd", pid);
    g_autoptr(GDir) directory = g_dir_open(descriptors, 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *descriptor = g_build_filename(descriptors, name, NULL);
        g_autofree char *target = g_file_read_link(descriptor, NULL);
        /* The mode of the link is that of the descriptor. */
        struct stat link;
        if (g_strcmp0(target, path) == 0 && lstat(descriptor, &link) == 0 &&
            (link.st_mode & S_IWUSR))
            return true;
    }
    return false;
}

bool caller_shares(pid_t pid, const char *name)
{
    g_autofree char *their_link = g_strdup_printf("/proc/%d/%s", pid, name);
    g_autofree char *our_link = g_strconcat("/proc/self/", name, NULL);
    g_autofree char *theirs = g_file_read_link(their_link, NULL);
    g_autofree char *ours = g_file_read_link(our_link, NULL);
    return ours && g_strcmp0(theirs, ours) == 0;
}
