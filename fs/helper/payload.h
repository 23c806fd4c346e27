/* Reads a batch from standard input: a tar whose first member lists the steps. */
#pragma once

#include "fs/helper/format.h"

#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

typedef struct {
    size_t index;
    const char *operation, *label, *flags;
    mode_t mode;
    struct timespec mtime;
    off_t size;         /* of the file afterwards */
    off_t keep;         /* how much of the old file a write leaves */
    off_t length;       /* of its member in the payload */
    off_t digest_limit; /* the largest file whose digest the daemon can use */
    const char *path, *guard, *source, *source_guard, *copy, *ranges;
} Step;

static inline bool step_has(const Step *step, int flag)
{
    return strchr(step->flags, flag) != NULL;
}

typedef struct {
    char *text, *next, *end; /* the list of steps */
    size_t index;
    char *bytes; /* of the member that was read last */
} Payload;

/* Returns false if there is no payload. */
bool payload_open(Payload *payload);
void payload_close(Payload *payload);

bool payload_next_step(Payload *payload, Step *step);

/* All the bytes of the step's member, or NULL. Ask in the order of the steps. */
const char *payload_read_bytes(Payload *payload, const Step *step);

/* Reads one "OFFSET+LENGTH" from `*ranges`, and moves past it. */
bool payload_next_range(const char **ranges, off_t *offset, off_t *length);
