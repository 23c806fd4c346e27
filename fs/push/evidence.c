#include "fs/push/evidence.h"

#include "cache/store/disk.h"
#include "fs/push/compile.h"

#include <string.h>

#define READ_STEP (256 << 10)

static bool digests_match(const char *one, const char *other)
{
    return one && other && *one && strncmp(one, other, BASE_DIGEST_DIGITS) == 0;
}

static bool has_bytes_of(const Base *base, const Sighting *found)
{
    if (base->digest[0] || !found->digest)
        return digests_match(base->digest, found->digest);
    /* Once the sandbox is known to have written, the cache no longer has the base's bytes. */
    Content *content = base->node && !base->has_unseen_writes ? base->node->content : NULL;
    g_autofree char *cached = content ? content_digest(content, base->attr.size) : NULL;
    return digests_match(cached, found->digest) || (!base->attr.size && !cached);
}

bool evidence_is_version(const Base *base, const Sighting *found)
{
    const Attr *known = &base->attr;
    const Attr *attr = &found->attr;
    if (!base->exists || (known->mode & S_IFMT) != (attr->mode & S_IFMT))
        return false;
    bool is_unwritten = attr_may_be_same_file(known, attr) && attr_same_writing(known, attr);
    if (!S_ISREG(attr->mode))
        return S_ISDIR(attr->mode) || is_unwritten ||
               (!S_ISLNK(attr->mode) && attr_same_file(known, attr));
    if (is_unwritten && (!known->ctime.tv_sec || time_equal(known->ctime, attr->ctime)))
        return true;
    return known->size == attr->size && has_bytes_of(base, found);
}

/* Adds the layer's bytes in `range`, with zeros for its holes. */
static bool add_to_sum(GChecksum *sum, const Layer *layer, Range range)
{
    g_autofree guchar *bytes = g_malloc(READ_STEP);
    for (guint64 end; range.start < range.end; range.start = end) {
        end = MIN(range.end, range.start + READ_STEP);
        if (!ranges_probe(&layer->written, range.start, &end))
            memset(bytes, 0, end - range.start);
        else if (disk_read(layer->path, bytes, end - range.start, range.start) != 0)
            return false;
        g_checksum_update(sum, bytes, (gssize)(end - range.start));
    }
    return true;
}

/* Whether `digest` is that of the layer's bytes in `ranges`, as far as they lie before `end`. */
static bool layer_matches(const Layer *layer, const Ranges *ranges, guint64 end, const char *digest)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    bool is_read = digest != NULL;
    for (guint i = 0; i < ranges->count && is_read; i++)
        is_read =
            add_to_sum(sum, layer, (Range){ranges->items[i].start, MIN(ranges->items[i].end, end)});
    return is_read && digests_match(g_checksum_get_string(sum), digest);
}

static bool layer_range_matches(const Layer *layer, Range range, const char *digest)
{
    return layer_matches(layer, &(Ranges){&range, 1}, range.end, digest);
}

bool evidence_has_our_bytes(const Report *report)
{
    const Change *change = report->change;
    const Sighting *found = &report->found;
    if (!S_ISREG(found->attr.mode))
        return false;
    if (change_has_source_path(change))
        return digests_match(found->digest, report->source.digest);
    return change->kind == CHANGE_PUT && change->layer->size == found->attr.size &&
           layer_range_matches(change->layer, (Range){0, found->attr.size}, found->digest);
}

static Evidence weigh_append(const Report *report, guint64 *arrived)
{
    const Change *change = report->change;
    const Base *base = change->subject;
    const Attr *found = &report->found.attr;
    guint64 left = ranges_total(&change->layer->written) - change->arrived;
    guint64 start = change->layer->size - left;
    if (!base->exists)
        return found->size == left &&
                       layer_range_matches(change->layer, (Range){start, start + left},
                                           report->found.digest)
                   ? EVIDENCE_DONE
                   : EVIDENCE_UNCLEAR;
    if (!attr_same_file(&base->attr, found) || found->size < base->attr.size)
        return EVIDENCE_UNCLEAR;
    *arrived = MIN(left, found->size - base->attr.size);
    if (!*arrived)
        return EVIDENCE_NOT_RUN;
    return layer_range_matches(change->layer, (Range){start, start + *arrived}, report->probe)
               ? EVIDENCE_PARTIAL
               : EVIDENCE_UNCLEAR;
}

/* If the file has our bytes wherever it reaches, writing them again mixes nothing. */
static bool is_partly_written(const Report *report)
{
    const Change *change = report->change;
    const Layer *layer = change->layer;
    const Attr *found = &report->found.attr;
    if (!change->subject->exists || !attr_same_file(&change->subject->attr, found) ||
        found->size > layer->size || found->size < layer->keep)
        return false;
    if (change->kind == CHANGE_PUT)
        return change_is_rewrite(change) &&
               layer_range_matches(layer, (Range){0, found->size}, report->found.digest);
    bool shows_bytes = layer->written.count && layer->written.items[0].start < found->size;
    return (shows_bytes || found->size != change->subject->attr.size) &&
           layer_matches(layer, &layer->written, found->size, report->probe);
}

static bool is_our_new_file(const Report *report)
{
    const Change *change = report->change;
    const Attr *found = &report->found.attr;
    if ((found->mode & S_IFMT) != (change->mode & S_IFMT) ||
        !time_equal(found->mtime, change->mtime))
        return false;
    return !change->layer || evidence_has_our_bytes(report) ||
           (found->size == change->layer->size && found->size > COMPILE_LARGEST_DIGESTED);
}

static bool is_same_file_and_version(const Base *base, const Sighting *found)
{
    return attr_same_file(&base->attr, &found->attr) && evidence_is_version(base, found);
}

static Evidence weigh_move(const Report *report)
{
    const Change *change = report->change;
    const Base *subject = change->subject;
    const Attr *found = &report->found.attr;
    bool is_moved = subject->exists && attr_same_file(found, &subject->attr) &&
                    (S_ISDIR(found->mode) || attr_same_writing(found, &subject->attr));
    if (change->kind == CHANGE_LINK)
        return is_moved || (found->mode && attr_same_file(found, &report->source.attr))
                   ? EVIDENCE_NOT_RUN
                   : EVIDENCE_UNCLEAR;
    if (!report->source.attr.mode)
        return is_moved || (change_ends_spill(change) && attr_same_writing(found, &subject->attr))
                   ? EVIDENCE_DONE
                   : EVIDENCE_UNCLEAR;
    return is_same_file_and_version(subject, &report->source) ? EVIDENCE_NOT_RUN : EVIDENCE_UNCLEAR;
}

/* Whether the file has grown by more than this change explains, and a later append of ours is in
 * doubt too. If its base took that version, the append would seem not to have run. */
static bool may_hide_later_append(const Report *report)
{
    const Change *change = report->change;
    const Base *base = change->subject;
    if (change->kind >= CHANGE_UNLINK || change_replaces_all(change))
        return false;
    guint64 own = change->layer ? ranges_total(&change->layer->written) - change->arrived : 0;
    const Sighting *file = report->source.attr.mode ? &report->source : &report->found;
    for (const GList *item = base->changes.tail;
         file->attr.size > base->attr.size + own && item && item->data != change;
         item = item->prev) {
        ChangeFlags flags = ((const Change *)item->data)->flags;
        if ((flags & CHANGE_DOUBTFUL) && (flags & CHANGE_APPENDS))
            return true;
    }
    return false;
}

Evidence evidence_weigh(const Report *report, guint64 *arrived)
{
    const Change *change = report->change;
    const Sighting *found = &report->found;
    bool is_untouched = change->kind == CHANGE_PATCH
                            ? is_same_file_and_version(change->subject, found)
                            : change->victim && is_same_file_and_version(change->victim, found);
    if (may_hide_later_append(report))
        return EVIDENCE_UNCLEAR;
    switch (change->kind) {
    case CHANGE_ATTR:
    case CHANGE_RMDIR:
        return EVIDENCE_NOT_RUN;
    case CHANGE_MKDIR:
        return found->attr.mode ? EVIDENCE_NOT_RUN : EVIDENCE_UNCLEAR;
    case CHANGE_UNLINK:
        return is_untouched || !found->attr.mode ? EVIDENCE_NOT_RUN : EVIDENCE_UNCLEAR;
    case CHANGE_LINK:
    case CHANGE_RENAME:
        return is_untouched && change->kind == CHANGE_LINK ? EVIDENCE_NOT_RUN : weigh_move(report);
    default:
        break;
    }
    if (change_replaces_all(change) && is_our_new_file(report))
        return EVIDENCE_DONE;
    if (is_untouched || (change_is_piece(change) && change->kind == CHANGE_PATCH))
        return EVIDENCE_NOT_RUN;
    if (!change_replaces_all(change) && (change->flags & CHANGE_APPENDS))
        return weigh_append(report, arrived);
    return change->layer && is_partly_written(report) ? EVIDENCE_PARTIAL : EVIDENCE_UNCLEAR;
}
