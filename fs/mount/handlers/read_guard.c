#include "fs/mount/handlers/read_guard.h"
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
static bool may_be_behind(const ReadGuard *guard, guint64 offset)
{
    guint64 got = guard->sampled.end;
    return guard->calls_read && offset + PAGE_BYTES < got && got - offset <= GUARD_UNREAD_BYTES &&
           (got <= GUARD_UNREAD_BYTES || !guard->is_informed);
}

static bool is_under_way(const ReadGuard *guard, guint64 offset)
{
    guint64 got = guard->sampled.end;
    return got && (got < guard->size || may_be_behind(guard, offset)) && offset <= guard->reach &&
           MAX(offset, got) - MIN(offset, got) <= READAHEAD_BYTES;
}

void read_guard_clear(ReadGuard *guard)
{
    g_clear_pointer(&guard->sum, g_checksum_free);
    guard->sampled = (Range){0};
    guard->confirmed = 0;
    guard->in_doubt = false;
}

int read_guard_check(ReadGuard *guard, Node *file, Range range, Range *needed)
{
    *needed = range;
    bool goes_on = range.start && is_under_way(guard, range.start);
    if (!goes_on)
        read_guard_clear(guard);
    guard->reach = goes_on ? MAX(guard->reach, range.end) : range.start ? 0 : range.end;
    if (!goes_on || guard->generation == file->generation)
        return 0;
    /* With the same size and mtime, it may have had only a chmod. And a log's versions may land out
     * of order. */
    if (guard->edits != file->edits && file->attr.size <= guard->size &&
        time_is_later(file->attr.ctime, guard->ctime))
        return -ESTALE;

    /* In one fetch, since a log is another version at each. */
    *needed = (Range){MIN(range.start, guard->sampled.start), MAX(range.end, guard->sampled.end)};
    char found[GUARD_SAMPLE_BYTES];
    gsize size = guard->sampled.end - guard->sampled.start;
    int result = content_read(file->content, found, size, guard->sampled.start);
    return result ? result : memcmp(found, guard->sample, size) == 0 ? 0 : -ESTALE;
}

int read_guard_check_end(ReadGuard *guard, const Node *file, pid_t reader)
{
    guint64 got = guard->sampled.end;
    guard->calls_read = guard->generation != file->generation;
    guard->is_informed =
        file->open->informed == reader && file->open->informed_edits == file->edits;
    /* One who has got no further may be after a header, as SQLite is. */
    if (guard->is_informed || got <= GUARD_UNREAD_BYTES || got >= guard->size ||
        guard->edits == file->edits || file->attr.size > got)
        return 0;
    /* The kernel sends no read for a new start either, until it has the size. */
    read_guard_clear(guard);
    return -ESTALE;
}

int read_guard_confirm(ReadGuard *guard, Pull *pull, Query **query, Node *file, Range range)
{
    guint64 got = guard->sampled.end;
    guard->in_doubt |= got && guard->generation != file->generation && !file->base;
    /* A log is another version at each fetch. Its last bytes at least wait for the answer. */
    if (!guard->in_doubt || (got < 2 * guard->confirmed && range.end < file->attr.size))
        return 0;
    if (!guard->sum)
        return -ESTALE;
    g_autoptr(GChecksum) sum = g_checksum_copy(guard->sum);
    if (guard->asked != got) {
        query_drop(query);
        guard->asked = got;
    }
    int result = query_start_is(pull, query, file, got, g_checksum_get_string(sum));
    if (!result) {
        guard->confirmed = got;
        guard->in_doubt = false;
    }
    return result;
}

/* The kernel has served the reader these bytes from its own pages. */
static void add_skipped(ReadGuard *guard, Content *content, Range skipped)
{
    gsize size = skipped.end - skipped.start;
    g_autofree guchar *bytes = g_malloc(size);
    if (content_read(content, bytes, size, skipped.start) == 0)
        g_checksum_update(guard->sum, bytes, (gssize)size);
    else
        g_clear_pointer(&guard->sum, g_checksum_free);
}

static void add_to_sum(ReadGuard *guard, const Node *file, Range range, const char *bytes)
{
    guint64 got = guard->sampled.end;
    if (!got)
        guard->sum = g_checksum_new(G_CHECKSUM_MD5);
    if (guard->sum && range.start > got)
        add_skipped(guard, file->content, (Range){got, range.start});
    got = MAX(got, range.start);
    if (guard->sum)
        g_checksum_update(guard->sum, (const guchar *)bytes + (got - range.start),
                          (gssize)(range.end - got));
}

void read_guard_note_read(ReadGuard *guard, const Node *file, Range range, const char *bytes)
{
    guard->edits = file->edits;
    guard->generation = file->generation;
    guard->ctime = file->attr.ctime;
    guard->size = file->attr.size;
    guard->calls_read = false;
    if (!guard->reach || range.end <= guard->sampled.end)
        return;
    add_to_sum(guard, file, range, bytes);
    gsize size = MIN(range.end - range.start, GUARD_SAMPLE_BYTES);
    guard->sampled = (Range){range.end - size, range.end};
    memcpy(guard->sample, bytes + (guard->sampled.start - range.start), size);
}

/* Bytes that are no longer cached count as zeros, which the next version will hardly match. */
void read_guard_assume_read(ReadGuard *guard, const Node *file)
{
    gsize size = MIN(file->attr.size, GUARD_UNREAD_BYTES);
    g_autofree char *bytes = g_malloc0(size + 1);
    content_read(file->content, bytes, size, 0);
    read_guard_clear(guard);
    guard->reach = size;
    read_guard_note_read(guard, file, (Range){0, size}, bytes);
}
