#include "cache/store/layer.h"

#include "cache/store/disk.h"

#include <errno.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define SUM_STEP (256 << 10)

Layer *layer_new(char *path, guint64 keep)
{
    Layer *layer = g_new(Layer, 1);
    *layer = (Layer){.references = 1, .path = path, .keep = keep, .size = keep};
    return layer;
}

Layer *layer_ref(Layer *layer)
{
    layer->references++;
    return layer;
}

void layer_unref(Layer *layer)
{
    if (--layer->references)
        return;
    if (!layer->preserved)
        unlink(layer->path);
    ranges_clear(&layer->written);
    ranges_clear(&layer->sealed);
    g_free(layer->path);
    g_free(layer);
}

guint64 layer_end(const Layer *layer)
{
    return layer->written.count ? layer->written.items[layer->written.count - 1].end : 0;
}

void layer_trim(const Layer *layer)
{
    if (truncate(layer->path, (off_t)layer_end(layer)) != 0 && errno != ENOENT)
        g_debug("cannot trim %s", layer->path);
}

/* Copies the bytes of `span` that are written already: into `buffer`, or back out of it. */
static int copy_overlap(const Layer *layer, Range span, char *buffer, bool back)
{
    int result = 0;
    for (guint64 start = span.start, end; start < span.end && !result; start = end) {
        char *place = buffer + (start - span.start);
        end = span.end;
        if (ranges_probe(&layer->written, start, &end))
            result = back ? disk_write(layer->path, place, end - start, start)
                          : disk_read(layer->path, place, end - start, start);
    }
    return result;
}

int layer_write(Layer *layer, const void *bytes, gsize size, guint64 offset)
{
    Range span = {offset, offset + size};
    g_autofree char *earlier =
        ranges_overlap(&layer->written, span.start, span.end) ? g_malloc(size) : NULL;
    int result = earlier ? copy_overlap(layer, span, earlier, false) : 0;
    if (result)
        return result;
    layer->is_flushed = false;
    result = disk_write(layer->path, bytes, size, offset);
    if (result) {
        layer_trim(layer);
        if (earlier)
            copy_overlap(layer, span, earlier, true);
        return result;
    }
    ranges_add(&layer->written, span.start, span.end);
    layer->size = MAX(layer->size, span.end);
    return 0;
}

int layer_flush(Layer *layer)
{
    int result = layer->is_flushed || !layer->written.count ? 0 : disk_flush(layer->path);
    layer->is_flushed = !result;
    return result;
}

void layer_label(Layer *layer, const char *path)
{
    if (!layer->written.count)
        return;
    g_autofree char *label =
        g_strdup_printf("%" G_GUINT64_FORMAT " %s", layer->written.items[0].start, path);
    guint hash = g_str_hash(label);
    if (hash != layer->label_hash && !setxattr(layer->path, LAYER_LABEL, label, strlen(label), 0))
        layer->label_hash = hash;
}

void layer_truncate(Layer *layer, guint64 size)
{
    bool cuts = size < layer_end(layer);
    ranges_cut(&layer->written, size);
    if (cuts)
        layer_trim(layer);
    layer->keep = MIN(layer->keep, size);
    layer->size = size;
}

/* A sum of bytes weighted by position, so that ranges can be added in any order and any pieces.
 * It is part of the journal's format. */
static int add_to_sum(const char *path, guint64 start, guint64 end, guint64 *sum)
{
    g_autofree guint8 *buffer = g_malloc(MIN(end - start, SUM_STEP));
    for (; start < end; start += SUM_STEP) {
        gsize size = MIN(end - start, SUM_STEP);
        int result = disk_read(path, buffer, size, start);
        if (result)
            return result;
        guint64 total = 0;
        for (gsize i = 0; i < size; i++) {
            guint64 weight = (start + i + 1) * G_GUINT64_CONSTANT(0x9e3779b97f4a7c15);
            total += buffer[i] * (weight ^ (weight >> 29));
        }
        *sum += total;
    }
    return 0;
}

static int sum_outside(const Layer *layer, const Ranges *skipped, guint64 *sum)
{
    int result = 0;
    for (guint i = 0; i < layer->written.count && !result; i++) {
        const Range *range = &layer->written.items[i];
        for (guint64 start = range->start, end; start < range->end && !result; start = end) {
            end = range->end;
            if (!ranges_probe(skipped, start, &end))
                result = add_to_sum(layer->path, start, end, sum);
        }
    }
    return result;
}

int layer_seal(Layer *layer)
{
    guint64 sum = layer->checksum;
    int result = sum_outside(layer, &layer->sealed, &sum);
    if (result)
        return result;
    layer->checksum = sum;

    ranges_assign(&layer->sealed, layer->written.items, layer->written.count);
    return 0;
}

bool layer_is_intact(const Layer *layer)
{
    guint64 sum = 0;
    return sum_outside(layer, &(Ranges){0}, &sum) == 0 && sum == layer->checksum;
}
