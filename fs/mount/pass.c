#include "fs/mount/pass.h"

#include <errno.h>
#include <string.h>

/* How far the kernel's reads may be from the last one that worked, without the reader's seeking. */
#define READAHEAD_BYTES (2 << 20)
#define FIRST_READ_BYTES (256 << 10)
#define PAGE_BYTES 4096

static bool is_under_way(const Pass *pass, guint64 offset)
{
    guint64 got = pass->sampled.end;
    /* The kernel takes a small file whole, and after a change asks again for what is not read yet.
     */
    bool is_early = got < pass->size || (got <= FIRST_READ_BYTES && offset + PAGE_BYTES < got);
    return got && is_early && offset <= pass->reach &&
           MAX(offset, got) - MIN(offset, got) <= READAHEAD_BYTES;
}

void pass_clear(Pass *pass)
{
    g_clear_pointer(&pass->sum, g_checksum_free);
    pass->sampled = (Range){0};
    pass->confirmed = 0;
    pass->in_doubt = false;
}

int pass_check(Pass *pass, Node *file, Range range, Range *needed)
{
    *needed = range;
    bool goes_on = range.start && is_under_way(pass, range.start);
    if (!goes_on)
        pass_clear(pass);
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

int pass_confirm(Pass *pass, Sync *sync, Query **query, const Node *file, Range range)
{
    guint64 got = pass->sampled.end;
    pass->in_doubt |= got && pass->generation != file->generation && !file->base;
    /* A log is another version at each fetch. Its last bytes at least wait for the answer. */
    if (!pass->in_doubt || (got < 2 * pass->confirmed && range.end < file->attr.size))
        return 0;
    if (!pass->sum)
        return -ESTALE;
    g_autoptr(GChecksum) sum = g_checksum_copy(pass->sum);
    if (pass->asked != got) {
        query_drop(query);
        pass->asked = got;
    }
    int result = query_start_is(sync, query, file, got, g_checksum_get_string(sum));
    if (!result) {
        pass->confirmed = got;
        pass->in_doubt = false;
    }
    return result;
}

/* The kernel has served the reader these bytes from its own pages. */
static void add_skipped(Pass *pass, Content *content, Range skipped)
{
    gsize size = skipped.end - skipped.start;
    g_autofree guchar *bytes = g_malloc(size);
    if (content_read(content, bytes, size, skipped.start) == 0)
        g_checksum_update(pass->sum, bytes, (gssize)size);
    else
        g_clear_pointer(&pass->sum, g_checksum_free);
}

static void add_to_sum(Pass *pass, const Node *file, Range range, const char *bytes)
{
    guint64 got = pass->sampled.end;
    if (!got)
        pass->sum = g_checksum_new(G_CHECKSUM_MD5);
    if (pass->sum && range.start > got)
        add_skipped(pass, file->content, (Range){got, range.start});
    got = MAX(got, range.start);
    if (pass->sum)
        g_checksum_update(pass->sum, (const guchar *)bytes + (got - range.start),
                          (gssize)(range.end - got));
}

void pass_note_read(Pass *pass, const Node *file, Range range, const char *bytes)
{
    pass->edits = file->edits;
    pass->generation = file->generation;
    pass->ctime = file->attr.ctime;
    pass->size = file->attr.size;
    if (!pass->reach || range.end <= pass->sampled.end)
        return;
    add_to_sum(pass, file, range, bytes);
    gsize size = MIN(range.end - range.start, PASS_SAMPLE_BYTES);
    pass->sampled = (Range){range.end - size, range.end};
    memcpy(pass->sample, bytes + (pass->sampled.start - range.start), size);
}
