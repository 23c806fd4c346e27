/* The version of a file that pending changes start from. */
#pragma once

#include "cache/tree/tree.h"

#define BASE_DIGEST_DIGITS 12

/* A file as the sandbox last had it, shared by the pending changes that name it. */
struct Base {
    guint64 key;
    guint references;
    Node *node; /* whose base this is, or NULL */
    Attr attr;
    char *target;                        /* of a symlink */
    char digest[BASE_DIGEST_DIGITS + 1]; /* the start of the MD5 of its bytes, if that is known */
    bool exists;                         /* false until the change that creates it is applied */
    bool has_unseen_writes; /* holds writes that the mount never showed, so replacing it is a
                               conflict */
    GQueue changes;         /* those whose subject it is, oldest first */
};
