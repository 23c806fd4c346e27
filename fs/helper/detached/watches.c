#include "fs/helper/detached/watches.h"

#include "fs/helper/paths.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

/* These move a folder's own times, which its parent's listing shows. */
#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVE | IN_MOVE_SELF | IN_DELETE_SELF)
#define ALL_EVENTS (NAME_EVENTS | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE)
#define MANNER (IN_ONESHOT | IN_MASK_ADD | IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK)

typedef unsigned long long Number;

/* Both kinds of record start with their key. */
typedef struct {
    Number id, digest;
    char *path; /* NULL once it has been reported */
} Folder;

typedef struct {
    Number descriptor;
    Folder *own, *parent;
} Watch;

static struct {
    int inotify;
    Number epoch;
    void *folders, *watches; /* trees of tsearch's */
    long spare_watches;
    Number *log;
    Number first, count; /* of the log */
} state = {-1};

static void *checked(void *memory)
{
    if (!memory)
        _exit(EXIT_FAILURE);
    return memory;
}

static int compare_keys(const void *one, const void *other)
{
    Number a = *(const Number *)one;
    Number b = *(const Number *)other;
    return (a > b) - (a < b);
}

static void *find(void *const *tree, Number key)
{
    void *const *found = tfind(&key, tree, compare_keys);
    return found ? *found : NULL;
}

static void *insert(void **tree, Number key, size_t size)
{
    Number *record = checked(calloc(1, size));
    *record = key;
    return *(void **)checked(tsearch(record, tree, compare_keys));
}

static void free_folder(void *folder)
{
    free(((Folder *)folder)->path);
    free(folder);
}

/* The other half is left for the user's own programs. */
static long half_of_the_watches(void)
{
    char text[24] = "";
    int fd = open("/proc/sys/fs/inotify/max_user_watches", O_RDONLY | O_CLOEXEC);
    bool is_read = read(fd, text, sizeof text - 1) > 0;
    close(fd);
    return is_read ? strtol(text, NULL, 10) / 2 : 0;
}

void watches_reset(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    close(state.inotify);
    tdestroy(state.folders, free_folder);
    tdestroy(state.watches, free);
    state.folders = state.watches = NULL;
    state.first = state.count = 0;
    state.inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    state.epoch = (Number)now.tv_sec * 1000000 + (Number)now.tv_nsec / 1000;
    state.spare_watches = half_of_the_watches();
}

int watches_descriptor(void)
{
    return state.inotify;
}

Number watches_epoch(void)
{
    return state.epoch;
}

static void report(Folder *folder)
{
    if (!folder || !folder->path)
        return;
    free(folder->path);
    folder->path = NULL;
    state.log = checked(realloc(state.log, (state.count + 1) * sizeof *state.log));
    state.log[state.count++] = folder->id;
}

/* Another folder that had the place would miss its changes from now on. */
static void take_place(Folder **place, Folder *folder)
{
    if (*place != folder)
        report(*place);
    *place = folder;
}

/* Returns an errno. */
static int watch(Folder *folder, const char *path, bool is_own)
{
    int descriptor =
        inotify_add_watch(state.inotify, path, MANNER | (is_own ? ALL_EVENTS : NAME_EVENTS));
    if (descriptor < 0)
        return errno;
    Watch *known = find(&state.watches, (Number)descriptor);
    if (!known && state.spare_watches <= 0) {
        inotify_rm_watch(state.inotify, descriptor);
        return ENOSPC;
    }
    if (!known) {
        known = insert(&state.watches, (Number)descriptor, sizeof *known);
        state.spare_watches--;
    }
    take_place(is_own ? &known->own : &known->parent, folder);
    return 0;
}

/* The sum does not depend on the order of the entries. Every change moves a ctime. */
static Number digest_of(const struct stat *file)
{
    const Number prime = 0x9e3779b97f4a7c15;
    Number digest = (file->st_ino * prime + (Number)file->st_size) * prime;
    digest = (digest + (Number)file->st_ctim.tv_sec) * prime + (Number)file->st_ctim.tv_nsec;
    return (digest ^ digest >> 32) * prime;
}

/* Returns the digest of the folder. With `error`, it also watches the subfolders. */
static Number survey(Folder *folder, const char *path, int *error)
{
    Number digest = 0;
    DIR *entries = opendir(path);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        struct stat file;
        if (strcmp(entry->d_name, "..") == 0 ||
            fstatat(dirfd(entries), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        digest += digest_of(&file);
        if (error && S_ISDIR(file.st_mode) && strcmp(entry->d_name, ".") != 0 &&
            watch(folder, path_format("%s/%s", path, entry->d_name).text, false) == ENOSPC)
            *error = ENOSPC;
    }
    if (entries)
        closedir(entries);
    return digest;
}

/* inotify does not hear of what other machines do to these: NFS, SMB, CIFS, SMB2, 9P, Ceph, FUSE.
 */
static bool is_remote(const char *path)
{
    static const unsigned TYPES[] = {0x6969,     0x517b,     0xff534d42, 0xfe534d42,
                                     0x01021997, 0x00c36400, 0x65735546};
    struct statfs volume;
    bool is_found = statfs(path, &volume) != 0;
    for (size_t i = 0; !is_found && i < sizeof TYPES / sizeof *TYPES; i++)
        is_found = (unsigned)volume.f_type == TYPES[i];
    return is_found;
}

bool watches_add(Number id, const char *path)
{
    Folder *folder = find(&state.folders, id);
    folder = folder ? folder : insert(&state.folders, id, sizeof *folder);
    int error = is_remote(path) ? EREMOTE : watch(folder, path, true);
    if (!error)
        folder->digest = survey(folder, path, &error);
    free(folder->path);
    folder->path = error ? NULL : checked(strdup(path));
    return !error;
}

static void take_event(const struct inotify_event *event)
{
    Watch *known = find(&state.watches, (Number)event->wd);
    if (!known)
        return;
    report(known->own);
    report(known->parent);
    tdelete(known, &state.watches, compare_keys);
    free(known);
    state.spare_watches++;
}

void watches_drain(void)
{
    _Alignas(struct inotify_event) char events[64 << 10];
    for (ssize_t size; (size = read(state.inotify, events, sizeof events)) > 0;) {
        for (const char *next = events; next < events + size;) {
            const struct inotify_event *event = (const void *)next;
            if (event->mask & IN_Q_OVERFLOW) {
                watches_reset();
                return;
            }
            take_event(event);
            next += sizeof *event + event->len;
        }
    }
}

static void sweep_folder(const void *node, VISIT visit, int depth)
{
    Folder *folder = *(Folder *const *)node;
    if ((visit == postorder || visit == leaf) && folder->path &&
        survey(folder, folder->path, NULL) != folder->digest)
        report(folder);
}

void watches_sweep(void)
{
    twalk(state.folders, sweep_folder);
}

bool watches_acknowledge(Number cursor)
{
    if (cursor > state.first && cursor <= state.first + state.count) {
        state.count -= cursor - state.first;
        memmove(state.log, state.log + (cursor - state.first), state.count * sizeof *state.log);
        state.first = cursor;
    }
    return state.count > 0;
}

void watches_print(FILE *out)
{
    fprintf(out, "%llu %llu", state.epoch, state.first);
    for (Number i = 0; i < state.count; i++)
        fprintf(out, " %llu", state.log[i]);
}
