/* Works out what each file will be in the sandbox once earlier changes have been applied, so that a
 * step's guard can be written before their outcome is known.
 *
 * A forecast leaves open what it cannot know, such as a new ctime. It relies on the size and on the
 * mtime, which our own writes set to the nanosecond. A wrong forecast only makes a guard fail. */
#pragma once

#include "cache/backlog/change.h"

typedef struct {
    Attr attr; /* its inode, ctime and links are zero where they are not known */
    bool exists;
    bool knows_mtime;
    bool has_unseen_writes;
} Version;

typedef struct Forecast Forecast;

Forecast *forecast_new(void);
void forecast_free(Forecast *forecast);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Forecast, forecast_free)

/* Call for each change in the order in which they will run. */
void forecast_add(Forecast *forecast, const Change *change);

/* `base` may be NULL, for a file that does not exist. */
Version forecast_version(const Forecast *forecast, const Base *base);

/* The pattern that an executor's description of this version matches. With `links`, the file must
 * also have that many names. */
char *version_guard(const Version *version, guint32 links);
/* The same for any version of a file of this type. */
char *version_type_guard(guint32 mode, guint32 links);
