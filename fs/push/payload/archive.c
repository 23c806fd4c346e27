#include "fs/push/payload/archive.h"

#include "cache/store/disk.h"
#include "fs/base/gzip.h"

#include <string.h>
#include <tar.h>

#define BLOCK 512
#define NAME_FIELD 100
#define SAMPLE_BYTES (32 << 10)

/* Appends `size` zeros, padded to a whole block, and returns their start. */
static char *extend(GByteArray *tar, gsize size)
{
    guint start = tar->len;
    g_byte_array_set_size(tar, start + (guint)((size + BLOCK - 1) / BLOCK * BLOCK));
    return memset(tar->data + start, 0, tar->len - start);
}

static void add_header(GByteArray *tar, char type, const char *name, const char *target,
                       guint32 mode, guint64 size)
{
    char *header = extend(tar, BLOCK);
    g_strlcpy(header, name, NAME_FIELD);
    g_snprintf(header + 100, 8, "%07o", mode & 07777);
    g_strlcpy(header + 108, "0000000", 8);
    g_strlcpy(header + 116, "0000000", 8);
    g_snprintf(header + 124, 12, "%011" G_GINT64_MODIFIER "o", size);
    g_strlcpy(header + 136, "00000000000", 12);
    memset(header + 148, ' ', 8);
    header[156] = type;
    g_strlcpy(header + 157, target, NAME_FIELD);
    g_strlcpy(header + 257, "ustar  ", 8);
    guint sum = 0;
    for (int i = 0; i < BLOCK; i++)
        sum += (guint8)header[i];
    g_snprintf(header + 148, 8, "%06o", sum);
}

static void add_member(GByteArray *tar, char type, const char *name, const void *bytes, gsize size)
{
    add_header(tar, type, name, "", 0600, size);
    memcpy(extend(tar, size), bytes, size);
}

/* As touch and tar read it. */
static char *format_time(struct timespec time)
{
    if (time.tv_sec < 0 && time.tv_nsec)
        return g_strdup_printf("-%lld.%09ld", -(long long)(time.tv_sec + 1),
                               1000000000 - time.tv_nsec);
    return g_strdup_printf("%lld.%09ld", (long long)time.tv_sec, time.tv_nsec);
}

static void add_step_list(GByteArray *tar, const StepList *list)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; i < list->steps->len; i++) {
        const Step *step = &g_array_index(list->steps, Step, i);
        g_autofree char *mtime = format_time(step->mtime);
        g_string_append_printf(text,
                               "%s %" G_GUINT64_FORMAT "%s -%s %06o %s %" G_GUINT64_FORMAT
                               " %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT,
                               step->operation, step->change->number,
                               step->is_preparation ? "+" : "", step->flags, step->mode, mtime,
                               step->size, step->keep, step->length, step->digest_limit);
        const char *fields[] = {step->path,         step->guard, step->source,
                                step->source_guard, step->copy,  step->ranges};
        for (gsize field = 0; field < G_N_ELEMENTS(fields); field++)
            g_string_append(g_string_append_c(text, '\0'), fields[field] ? fields[field] : "");
        g_string_append_c(text, '\0');
    }
    g_string_append_len(text, STEPS_END, sizeof STEPS_END);
    add_member(tar, REGTYPE, MEMBER_STEPS, text->str, text->len);
}

static int read_layer(const Step *step, char *body)
{
    const Layer *layer = step->change->layer;
    guint64 skip = step->skip;
    guint64 taken = 0;
    int result = 0;
    for (guint i = 0; i < layer->written.count && !result; i++) {
        Range range = layer->written.items[i];
        guint64 skipped = MIN(skip, range.end - range.start);
        range.start += skipped;
        skip -= skipped;
        result = disk_read(layer->path, body + (step->fills_holes ? range.start : taken),
                           range.end - range.start, range.start);
        taken += range.end - range.start;
    }
    return result;
}

/* A long target goes in GNU's own record, which unlike pax is never taken for UTF-8. */
static int add_bytes(GByteArray *tar, const Step *step, guint index)
{
    bool is_ready = g_str_equal(step->operation, "put") && step->length == step->size;
    const char *target = S_ISLNK(step->mode) ? step->source : "";
    if (is_ready) {
        g_autofree char *time = format_time(step->mtime);
        g_autofree char *record =
            g_strdup_printf("%zu mtime=%s\n", strlen("00 mtime=\n") + strlen(time), time);
        add_member(tar, 'x', "-", record, strlen(record));
    }
    if (strlen(target) >= NAME_FIELD)
        add_member(tar, 'K', "-", target, strlen(target) + 1);
    char name[16];
    g_snprintf(name, sizeof name, "%u", index);
    int type = step->change->layer ? REGTYPE : *target ? SYMTYPE : FIFOTYPE;
    add_header(tar, (char)type, name, target, is_ready ? step->mode : 0600, step->length);
    return step->change->layer ? read_layer(step, extend(tar, step->length)) : 0;
}

/* Growing the array would copy it, and for a moment take twice its memory. */
static guint estimate_size(const StepList *list, GBytes *helper)
{
    guint64 size = helper ? g_bytes_get_size(helper) : 0;
    for (guint i = 0; i < list->steps->len; i++) {
        const Step *step = &g_array_index(list->steps, Step, i);
        size += BLOCK + (step->has_member ? 4 * BLOCK + step->length : 0);
    }
    return (guint)size + 8 * BLOCK;
}

/* Compressing what does not shrink would take longer than sending it. */
static bool is_worth_packing(const GByteArray *tar)
{
    if (tar->len <= 4 * SAMPLE_BYTES)
        return true;
    g_autoptr(GBytes) sample = gzip_pack(tar->data + tar->len / 2, SAMPLE_BYTES);
    return g_bytes_get_size(sample) < SAMPLE_BYTES * 2 / 3;
}

int archive_build(const StepList *list, GBytes *helper, DeltaSource *source, Archive *archive)
{
    g_autoptr(GByteArray) tar = g_byte_array_sized_new(estimate_size(list, helper));
    add_step_list(tar, list);
    if (helper)
        add_member(tar, REGTYPE, MEMBER_HELPER, g_bytes_get_data(helper, NULL),
                   g_bytes_get_size(helper));
    bool has_file_bytes = false;
    for (guint i = 0; i < list->steps->len; i++) {
        const Step *step = &g_array_index(list->steps, Step, i);
        int result = step->has_member ? add_bytes(tar, step, i) : 0;
        if (result)
            return result;
        has_file_bytes |= step->has_member && step->length;
    }
    extend(tar, (gsize)2 * BLOCK);
    GByteArray *delta = source ? delta_make(source, tar->data, tar->len) : NULL;
    archive->is_delta = delta != NULL;
    if (delta) {
        g_byte_array_unref(tar);
        tar = delta;
    }
    archive->packed = is_worth_packing(tar);
    g_autoptr(GBytes) bytes = archive->packed ? gzip_pack(tar->data, tar->len)
                                              : g_byte_array_free_to_bytes(g_steal_pointer(&tar));
    archive->payload = payload_new(bytes, has_file_bytes);
    return 0;
}

void archive_clear(Archive *archive)
{
    g_clear_pointer(&archive->payload, payload_free);
    archive->is_delta = false;
}
