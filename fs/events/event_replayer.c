#include "fs/events/event_replayer.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

typedef int Descriptor;
G_DEFINE_AUTO_CLEANUP_FREE_FUNC(Descriptor, close, -1)

/* No symlink, and nothing that is mounted inside, may lead it to a real file. */
static int open_inside(int directory, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)(flags | O_NOFOLLOW | O_CLOEXEC),
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    return (int)syscall(SYS_openat2, directory, path, &how, sizeof how);
}

static int open_parent(int root, const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    return open_inside(root, parent, O_PATH | O_DIRECTORY);
}

/* After an unmount the path is a local directory, and the next mount may get the same device. */
static int check_is_ours(int root, const ReplayJob *job)
{
    struct statx status;
    if (statx(root, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) != 0)
        return errno;
    if (makedev(status.stx_dev_major, status.stx_dev_minor) != job->device)
        return EXDEV;
    g_auto(Descriptor) proof = open_inside(root, job->proof, O_PATH | O_DIRECTORY);
    return proof < 0 ? errno : 0;
}

static int move(int root, const ReplayJob *job, int parent, const char *name)
{
    g_auto(Descriptor) former_parent = open_parent(root, job->source);
    g_autofree char *former_name = g_path_get_basename(job->source);
    /* If a program has found a directory under its new name, this takes it back to the old one,
     * which the kernel cannot do in the middle of a rename. */
    g_auto(Descriptor) moved =
        former_parent < 0 ? -1 : open_inside(former_parent, former_name, O_PATH);
    return moved < 0 ? -1 : renameat(former_parent, former_name, parent, name);
}

static int act(int root, const ReplayJob *job, int parent, const char *name)
{
    switch (job->action) {
    case REPLAY_MAKE:
        return S_ISDIR(job->type)   ? mkdirat(parent, name, 0)
               : S_ISLNK(job->type) ? symlinkat(".", parent, name)
                                    : mknodat(parent, name, job->type, 0);
    case REPLAY_REMOVE:
        return unlinkat(parent, name, S_ISDIR(job->type) ? AT_REMOVEDIR : 0);
    case REPLAY_MOVE:
        return move(root, job, parent, name);
    case REPLAY_NOTHING:
        break;
    }
    return 0;
}

static int alter(const ReplayJob *job, int parent, const char *name)
{
    g_auto(Descriptor) file = open_inside(parent, name, O_PATH);
    struct statx status;
    /* This has the kernel drop its pages, which open readers would otherwise keep. */
    if (file < 0 ||
        statx(file, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status) != 0)
        return -1;
    const struct timespec only_mtime[] = {{.tv_nsec = UTIME_OMIT}, {.tv_nsec = UTIME_NOW}};
    if ((job->modifies && utimensat(file, "", only_mtime, AT_EMPTY_PATH) != 0) ||
        (job->touches && utimensat(file, "", NULL, AT_EMPTY_PATH) != 0))
        return -1;
    if (!job->closes)
        return 0;
    g_auto(Descriptor) writer = open_inside(parent, name, O_WRONLY | O_NONBLOCK);
    return writer < 0 ? -1 : 0;
}

/* It keeps no descriptor between jobs, or the mount would be busy. */
static int run_job(const ReplayJob *job)
{
    g_auto(Descriptor) root = open(job->mountpoint, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int error = root < 0 ? errno : check_is_ours(root, job);
    if (error)
        return error;
    g_autofree char *name = g_path_get_basename(job->path);
    g_auto(Descriptor) parent = open_parent(root, job->path);
    bool alters = job->modifies || job->closes || job->touches;
    bool worked = parent >= 0 && act(root, job, parent, name) == 0 &&
                  (!alters || alter(job, parent, name) == 0);
    return worked ? 0 : errno;
}

int event_replayer_run(void)
{
    prctl(PR_SET_NAME, "islofs-events");
    for (ReplayJob job; fread(&job, sizeof job, 1, stdin) == 1;) {
        int error = run_job(&job);
        if (write(STDOUT_FILENO, &error, sizeof error) != sizeof error)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
