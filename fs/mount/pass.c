#include "fs/mount/pass.h"

#include <errno.h>
#include <string.h>

/* How far the kernel's reads may be from the last one that worked, without the reader's seeking. */
#define READAHEAD_BYTES (2 << 20)

static bool is_under_way(const Pass *pass, guint64 offset)
{
    guint64 got = pass->sampled.end;
    return got && got < pass->size && offset <= pass->reach &&
           MAX(offset, got) - MIN(offset, got) <= READAHEAD_BYTES;
}

int pass_check(Pass *pass, Node *file, Range range, Range *needed)
{
    *needed = range;
    bool goes_on = range.start && is_under_way(pass, range.start);
    if (!goes_on)
        pass->sampled = (Range){0};
    pass->reach = goes_on ? MAX(pass->reach, range.end) : range.start ? 0 : range.end;
    if (!goes_on || pass->generation == file->generation)
        return 0;
    /* With the same size and mtime, it may have had only a chmod. And a log's versions may land out
     * of order. */
    if (pass->edits != file->edits && file->attr.size <= pass->size &&
        time_is_later(file->attr.ctime, pass->ctime))
        return -ESTALE;

    /* In one fetch, since a log is another version at each. */
    *needed = (Range){MIN(range.start, pass->sampled.start), MAX(range.end, pass->sampled.end)};
    char found[PASS_SAMPLE_BYTES];
    gsize size = pass->sampled.end - pass->sampled.start;
    int result = content_read(file->content, found, size, pass->sampled.start);
    return result ? result : memcmp(found, pass->sample, size) == 0 ? 0 : -ESTALE;
}

void pass_note_read(Pass *pass, const Node *file, Range range, const char *bytes)
{
    pass->edits = file->edits;
    pass->generation = file->generation;
    pass->ctime = file->attr.ctime;
    pass->size = file->attr.size;
    if (!pass->reach || range.end <= pass->sampled.end)
        return;
    gsize size = MIN(range.end - range.start, PASS_SAMPLE_BYTES);
    pass->sampled = (Range){range.end - size, range.end};
    memcpy(pass->sample, bytes + (pass->sampled.start - range.start), size);
}
