#include "fs/mount/handlers/read_pass.h"
#include "cache/write/open_state.h"

#include <errno.h>
#include <string.h>

/* How far the kernel's reads may be from the last one that worked, without the reader's seeking. */
#define READAHEAD_BYTES (2 << 20)
/* A reader in the last page cannot be told from one that has reached the end. */
#define PAGE_BYTES 4096

/* The kernel reads ahead to the end, and after a change asks again for what is not read yet. So
 * does one who has finished and seeks back, which is likelier after a stat, and certain for a
 * mapping. */
static bool may_be_behind(const ReadPass *pass, guint64 offset)
{
    guint64 got = pass->sampled.end;
    return pass->calls_read && offset + PAGE_BYTES < got && got - offset <= PASS_UNREAD_BYTES &&
           (got <= PASS_UNREAD_BYTES || !pass->is_informed);
}

static bool is_under_way(const ReadPass *pass, guint64 offset)
{
    guint64 got = pass->sampled.end;
    return got && (got < pass->size || may_be_behind(pass, offset)) && offset <= pass->reach &&
           MAX(offset, got) - MIN(offset, got) <= READAHEAD_BYTES;
}

void read_pass_clear(ReadPass *pass)
{
    g_clear_pointer(&pass->sum, g_checksum_free);
    pass->sampled = (Range){0};
    pass->confirmed = 0;
    pass->in_doubt = false;
}

int read_pass_check(ReadPass *pass, Node *file, Range range, Range *needed)
{
    *needed = range;
    bool goes_on = range.start && is_under_way(pass, range.start);
    if (!goes_on)
        read_pass_clear(pass);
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

int read_pass_check_end(ReadPass *pass, const Node *file, pid_t reader)
{
    guint64 got = pass->sampled.end;
    pass->calls_read = pass->generation != file->generation;
    pass->is_informed = file->open->informed == reader && file->open->informed_edits == file->edits;
    /* One who has got no further may be after a header, as SQLite is. */
    if (pass->is_informed || got <= PASS_UNREAD_BYTES || got >= pass->size ||
        pass->edits == file->edits || file->attr.size > got)
        return 0;
    /* The kernel sends no read for a new start either, until it has the size. */
    read_pass_clear(pass);
    return -ESTALE;
}

int read_pass_confirm(ReadPass *pass, Session *session, Query **query, Node *file, Range range)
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
    int result = query_start_is(session, query, file, got, g_checksum_get_string(sum));
    if (!result) {
        pass->confirmed = got;
        pass->in_doubt = false;
    }
    return result;
}

/* The kernel has served the reader these bytes from its own pages. */
static void add_skipped(ReadPass *pass, Content *content, Range skipped)
{
    gsize size = skipped.end - skipped.start;
    g_autofree guchar *bytes = g_malloc(size);
    if (content_read(content, bytes, size, skipped.start) == 0)
        g_checksum_update(pass->sum, bytes, (gssize)size);
    else
        g_clear_pointer(&pass->sum, g_checksum_free);
}

static void add_to_sum(ReadPass *pass, const Node *file, Range range, const char *bytes)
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

void read_pass_note_read(ReadPass *pass, const Node *file, Range range, const char *bytes)
{
    pass->edits = file->edits;
    pass->generation = file->generation;
    pass->ctime = file->attr.ctime;
    pass->size = file->attr.size;
    pass->calls_read = false;
    if (!pass->reach || range.end <= pass->sampled.end)
        return;
    add_to_sum(pass, file, range, bytes);
    gsize size = MIN(range.end - range.start, PASS_SAMPLE_BYTES);
    pass->sampled = (Range){range.end - size, range.end};
    memcpy(pass->sample, bytes + (pass->sampled.start - range.start), size);
}

/* Bytes that are no longer cached count as zeros, which the next version will hardly match. */
void read_pass_assume_read(ReadPass *pass, const Node *file)
{
    gsize size = MIN(file->attr.size, PASS_UNREAD_BYTES);
    g_autofree char *bytes = g_malloc0(size + 1);
    content_read(file->content, bytes, size, 0);
    read_pass_clear(pass);
    pass->reach = size;
    read_pass_note_read(pass, file, (Range){0, size}, bytes);
}
