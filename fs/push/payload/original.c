#include "fs/push/payload/original.h"

#include <fcntl.h>

#define LONGEST_PATH 512

void original_close(Original *original)
{
    if (original->source.size)
        close(original->source.fd);
    original->source = (DeltaSource){0};
}

void original_clear(Original *original)
{
    original_close(original);
    g_free(original->path);
    *original = (Original){0};
}

void original_note_open(Original *original, Cache *cache, const Node *file)
{
    if (file->attr.size < ORIGINAL_LEAST_BYTES || file->base)
        return;
    original_clear(original);
    *original =
        (Original){file->id, tree_tick(cache->tree), backlog_sandbox_path(cache->backlog, file)};
}

/* A program that reads as it writes has brought more of the file since the last batch. */
static void take_cached(Original *original, const Node *file)
{
    DeltaSource cached = {.hint = original->source.hint};
    cached.fd = content_open_cached(file->content, &cached.size);
    if (cached.size > original->source.size) {
        original_close(original);
        original->source = cached;
    } else if (cached.fd >= 0) {
        close(cached.fd);
    }
}

void original_copy(Original *original, const Cache *cache, Original *copy)
{
    if (!original->path)
        return;
    const Node *file = tree_find(cache->tree, original->node);
    if (file && file->content && file->settled < original->tick)
        take_cached(original, file);
    /* Its path must fit in what a call has to spare. */
    int fd = original->source.size && strlen(original->path) <= LONGEST_PATH
                 ? fcntl(original->source.fd, F_DUPFD_CLOEXEC, 0)
                 : -1;
    if (fd >= 0)
        *copy = (Original){original->node,
                           original->tick,
                           g_strdup(original->path),
                           {fd, original->source.size, original->source.hint}};
}
