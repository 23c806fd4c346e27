/* Whether the pages that the kernel keeps of a file are still right. Only these functions write a
 * node's `generation` and `opened_generation`. */
#pragma once

#include "cache/tree/tree.h"

/* The file's bytes are no longer those that the kernel may have. */
static inline void pages_outdate(Node *file)
{
    file->generation++;
}

/* The same, and the cached bytes cannot be trusted either. */
static inline void pages_outdate_with_cache(Node *file)
{
    content_forget(file->content);
    pages_outdate(file);
}

static inline bool pages_are_current(const Node *file)
{
    return file->opened_generation == file->generation + 1;
}

/* The kernel has dropped its pages, or has been given the right ones. */
static inline void pages_note_current(Node *file)
{
    file->opened_generation = file->generation + 1;
}
