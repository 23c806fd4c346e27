/* Reads the records that the remote scripts print. Nothing in them is trusted. */
#pragma once

#include "cache/tree/attr.h"

#include <sys/statvfs.h>

typedef struct {
    const char *at, *end;
    guint64 root_device; /* from the last V record */
} Records;

Records records_begin(GBytes *reply);

/* Steps to the next whole record. Returns its tag, or 0 at the end, and points `rest` at what
 * follows the tag's space. V records are taken in passing. */
char records_next(Records *records, const char **rest);

/* Each of these reads one field from `*text`, and steps past it and its space. */
bool record_number(const char **text, guint64 *number);
bool record_time(const char **text, struct timespec *time);
bool record_attr(const Records *records, const char **text, Attr *attr);

/* The body of a C record. `file` gets only what identifies a regular file. */
bool record_birth(const Records *records, const char *text, Attr *file, struct timespec *birth);

/* The body of an F record. */
bool record_space(const char *text, struct statvfs *space);

/* Whether `length` bytes at `name` can be one name in a directory. */
bool record_is_name(const char *name, gsize length);
