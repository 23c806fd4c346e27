/* A file's attributes, which also serve as its version. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

/* Beside R_OK, W_OK and X_OK, which say what the sandbox's user may do to another's file. */
enum {
    ACCESS_OWNER = 1 << 3,
    ACCESS_ROOT = 1 << 4,
    ACCESS_OVERRIDDEN = 1 << 5, /* only in a reply: its mode could not have stopped that look */
};

typedef struct {
    guint64 inode, size;
    struct timespec mtime;
    struct timespec ctime; /* zero where a change of ours moved it unseen */
    guint32 device;        /* zero for the filesystem of the mounted directory */
    guint32 mode, links, access;
} Attr;

static inline bool time_equal(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static inline bool time_is_later(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

static inline bool attr_same_file(const Attr *a, const Attr *b)
{
    return a->inode == b->inode && a->device == b->device &&
           (a->mode & S_IFMT) == (b->mode & S_IFMT);
}

/* With its layers on two filesystems, overlayfs may give a file another device and inode when it
 * copies the file up, or when it next looks the file up. */
static inline bool attr_may_be_same_file(const Attr *a, const Attr *b)
{
    return (a->inode == b->inode || a->device != b->device) &&
           (a->mode & S_IFMT) == (b->mode & S_IFMT);
}

static inline bool attr_same_writing(const Attr *a, const Attr *b)
{
    return a->size == b->size && time_equal(a->mtime, b->mtime);
}

static inline bool attr_owned(const Attr *attr)
{
    return attr->access & (ACCESS_OWNER | ACCESS_ROOT);
}

/* Whether the sandbox's user has every right in `wanted`. With `overrides`, it has root's rights to
 * its own files. */
static inline bool attr_allows_as(const Attr *attr, guint32 wanted, bool overrides)
{
    guint32 rights = attr->access;
    if (attr->access & ACCESS_ROOT || (overrides && attr_owned(attr)))
        rights = R_OK | W_OK | (S_ISDIR(attr->mode) || (attr->mode & 0111) ? X_OK : 0);
    else if (attr->access & ACCESS_OWNER)
        rights = attr->mode >> 6;
    return (rights & wanted) == wanted;
}

static inline bool attr_allows(const Attr *attr, guint32 wanted)
{
    return attr_allows_as(attr, wanted, false);
}
