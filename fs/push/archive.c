#include "fs/push/archive.h"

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

static void add_text_member(GByteArray *tar, char type, const char *text, gsize size)
{
    add_header(tar, type, "-", "", 0, size);
    memcpy(extend(tar, size), text, size);
}

/* Long names go in GNU's own records, which unlike pax are never taken for UTF-8. */
static void add_member(GByteArray *tar, const Task *task, char type, const char *name)
{
    const Change *change = task->change;
    const char *target = type == SYMTYPE ? change->source : "";
    bool is_final = task->slot && !task->sparse;
    if (is_final) {
        g_autofree char *time = manifest_format_time(change->mtime);
        g_autofree char *record =
            g_strdup_printf("%zu mtime=%s\n", strlen("00 mtime=\n") + strlen(time), time);
        add_text_member(tar, 'x', record, strlen(record));
    }
    if (strlen(name) >= NAME_FIELD)
        add_text_member(tar, 'L', name, strlen(name) + 1);
    if (strlen(target) >= NAME_FIELD)
        add_text_member(tar, 'K', target, strlen(target) + 1);
    add_header(tar, type, name, target, is_final ? change->mode : 0600,
               type == REGTYPE ? task_bytes(task) : 0);
}

static char member_type(const Change *change)
{
    if (change->layer)
        return REGTYPE;
    return change->kind == CHANGE_SYMLINK ? SYMTYPE : FIFOTYPE;
}

static int add_task(GByteArray *tar, const Task *task)
{
    const Change *change = task->change;
    const Layer *layer = change->layer;
    bool is_final = task->slot && !task->sparse;
    g_autofree char *name = is_final
                                ? g_strdup_printf("%u%s", task->slot, strrchr(change->path, '/'))
                                : g_strdup_printf("%" G_GUINT64_FORMAT ".data", change->number);
    add_member(tar, task, member_type(change), name);
    if (!layer)
        return 0;
    char *body = extend(tar, task_bytes(task));
    int result = 0;
    guint64 taken = 0;
    for (guint i = 0; i < layer->written.count && !result; i++) {
        const Range *range = &layer->written.items[i];
        result = disk_read(layer->path, body + (is_final ? range->start : taken),
                           range->end - range->start, range->start);
        taken += range->end - range->start;
    }
    return result;
}

/* Compressing what does not shrink would take longer than sending it. */
static bool is_worth_packing(const GByteArray *tar)
{
    if (tar->len <= 4 * SAMPLE_BYTES)
        return true;
    g_autoptr(GBytes) sample = gzip_pack(tar->data + tar->len / 2, SAMPLE_BYTES);
    return g_bytes_get_size(sample) < SAMPLE_BYTES * 2 / 3;
}

int archive_build(const GArray *tasks, DeltaSource *source, Archive *archive)
{
    g_autoptr(GByteArray) tar = g_byte_array_new();
    for (guint i = 0; i < tasks->len; i++) {
        const Task *task = &g_array_index(tasks, Task, i);
        bool has_member = task->slot || task->change->layer;
        int result =
            has_member && !(task->change->flags & CHANGE_DAMAGED) ? add_task(tar, task) : 0;
        if (result)
            return result;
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
    archive->payload = payload_new(bytes, manifest_has_bytes(tasks));
    return 0;
}

void archive_clear(Archive *archive)
{
    g_clear_pointer(&archive->payload, payload_free);
    archive->is_delta = false;
}
