#include "fs/carrier/transfer.h"

#include "fs/base/clock.h"
#include "fs/remote/scripts.h"

#include <errno.h>
#include <glib/gstdio.h>
#include <string.h>

/* What fits, as base64, under the argument cap and under the output cap. */
#define INLINE_UP_BYTES (39 << 10)
#define INLINE_DOWN_BYTES (700 << 10)
#define PARTS_AT_ONCE 3
/* A blob of many parts would never get through a flaky link if one failure ended it. */
#define TRIES_PER_PART 3

typedef struct {
    Link *link;
    char *name, *md5;
    GBytes *source;   /* of an upload */
    guint8 *received; /* of a download */
    guint64 size, part_size, next;
    guint unfinished;
    LinkFlags flags;
    bool is_inline;
    GError *error;
    gint64 *progress;
    LinkDone done;
    gpointer data;
} Transfer;

typedef struct {
    Transfer *transfer;
    guint64 offset, size;
    guint tries;
    char *directory, *file;
} Part;

static void on_part_done(GBytes *reply, const GError *error, gpointer data);

static void set_local_error(Transfer *transfer, const char *cause)
{
    if (!transfer->error)
        transfer->error = g_error_new(LINK_ERROR, LINK_ERROR_REFUSED, "cannot write in %s: %s",
                                      link_config(transfer->link)->scratch, cause);
}

static bool make_local_place(Part *part)
{
    g_autofree char *token = command_token();
    part->directory = g_build_filename(link_config(part->transfer->link)->scratch, token, NULL);
    part->file = g_build_filename(part->directory, "blob", NULL);
    if (g_mkdir_with_parents(part->directory, 0700) == 0)
        return true;
    set_local_error(part->transfer, g_strerror(errno));
    return false;
}

static void remove_local_place(Part *part)
{
    g_autoptr(GDir) directory = part->directory ? g_dir_open(part->directory, 0, NULL) : NULL;
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *file = g_build_filename(part->directory, name, NULL);
        g_unlink(file);
    }
    if (directory)
        g_rmdir(part->directory);
    g_clear_pointer(&part->directory, g_free);
    g_clear_pointer(&part->file, g_free);
}

static bool send_part(Part *part)
{
    Transfer *transfer = part->transfer;
    const guint8 *bytes = (const guint8 *)g_bytes_get_data(transfer->source, NULL) + part->offset;
    g_autofree char *name = g_strdup_printf("%s.%06" G_GUINT64_FORMAT, transfer->name,
                                            part->offset / transfer->part_size);
    if (transfer->is_inline) {
        g_autofree char *encoded = g_base64_encode(bytes, part->size);
        Command *command = command_new("store_part", remote_blob, NULL);
        command_add(command, name);
        command_add(command, encoded);
        link_run(transfer->link, command, transfer->flags, NULL, on_part_done, part);
        return true;
    }
    if (!make_local_place(part))
        return false;
    /* Readable to all, in case the upload keeps the mode: it will belong to root. */
    g_autoptr(GError) error = NULL;
    if (!g_file_set_contents_full(part->file, (const char *)bytes, (gssize)part->size,
                                  G_FILE_SET_CONTENTS_NONE, 0644, &error) ||
        g_chmod(part->file, 0644) != 0) {
        set_local_error(transfer,
                        g_strerror(error && error->code == G_FILE_ERROR_NOSPC ? ENOSPC : EIO));
        return false;
    }
    link_copy_up(transfer->link, part->file, name, transfer->flags, on_part_done, part);
    return true;
}

static bool request_part(Part *part)
{
    Transfer *transfer = part->transfer;
    if (transfer->is_inline) {
        Command *command = command_new("print_part", remote_blob, NULL);
        command_add(command, transfer->name);
        command_addf(command, "%" G_GUINT64_FORMAT, part->offset);
        command_addf(command, "%" G_GUINT64_FORMAT, part->size);
        link_run(transfer->link, command, transfer->flags, NULL, on_part_done, part);
        return true;
    }
    if (!make_local_place(part))
        return false;
    link_copy_down(transfer->link, transfer->name, part->file, part->size, transfer->flags,
                   on_part_done, part);
    return true;
}

static bool start_part(Part *part)
{
    part->tries++;
    return part->transfer->source ? send_part(part) : request_part(part);
}

static bool take_part(Part *part, GBytes *reply)
{
    guint8 *place = part->transfer->received + part->offset;
    if (!part->file) {
        if (g_bytes_get_size(reply) != part->size)
            return false;
        memcpy(place, g_bytes_get_data(reply, NULL), part->size);
        return true;
    }
    /* A CLI that copied a symlink or a FIFO as such must not have us open it. */
    GStatBuf status;
    if (g_lstat(part->file, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    FILE *file = fopen(part->file, "rbe");
    bool whole = file && fread(place, 1, part->size, file) == part->size;
    if (file)
        fclose(file);
    return whole;
}

static gboolean finish(gpointer data)
{
    Transfer *transfer = data;
    g_autoptr(GBytes) bytes =
        g_bytes_new_take(transfer->received, transfer->received ? transfer->size : 0);
    if (!transfer->source && !transfer->error) {
        g_autofree char *md5 = g_compute_checksum_for_bytes(G_CHECKSUM_MD5, bytes);
        if (!g_str_equal(md5, transfer->md5))
            transfer->error = g_error_new(LINK_ERROR, LINK_ERROR_FAILED, "a download is damaged");
    }
    if (!transfer->source)
        link_discard(transfer->link, transfer->name);
    else if (transfer->error)
        link_abandon(transfer->link, transfer->name);
    transfer->done(transfer->error ? NULL : bytes, transfer->error, transfer->data);
    g_clear_error(&transfer->error);
    g_clear_pointer(&transfer->source, g_bytes_unref);
    g_free(transfer->name);
    g_free(transfer->md5);
    g_free(transfer);
    return G_SOURCE_REMOVE;
}

static void start_parts(Transfer *transfer)
{
    while (!transfer->error && transfer->next < transfer->size &&
           transfer->unfinished < PARTS_AT_ONCE) {
        Part *part = g_new0(Part, 1);
        part->transfer = transfer;
        part->offset = transfer->next;
        part->size = MIN(transfer->part_size, transfer->size - transfer->next);
        transfer->next += part->size;
        if (start_part(part)) {
            transfer->unfinished++;
        } else {
            remove_local_place(part);
            g_free(part);
        }
    }
}

static void on_part_done(GBytes *reply, const GError *error, gpointer data)
{
    Part *part = data;
    Transfer *transfer = part->transfer;
    bool arrived = reply && (transfer->source || take_part(part, reply));
    remove_local_place(part);
    bool worth_retry = !transfer->error && part->size < transfer->size &&
                       part->tries < TRIES_PER_PART && (!error || error->code == LINK_ERROR_FAILED);
    if (!arrived && worth_retry && start_part(part))
        return;
    if (arrived && transfer->progress)
        *transfer->progress = clock_now();
    if (!arrived && !transfer->error)
        transfer->error = error ? g_error_copy(error)
                                : g_error_new(LINK_ERROR, LINK_ERROR_FAILED, "a download is short");
    remove_local_place(part);
    g_free(part);
    transfer->unfinished--;
    start_parts(transfer);
    if (!transfer->unfinished)
        finish(transfer);
}

static void begin(const Transfer *settings)
{
    Transfer *transfer = g_memdup2(settings, sizeof *settings);
    start_parts(transfer);
    if (!transfer->unfinished)
        g_idle_add_full(G_PRIORITY_DEFAULT, finish, transfer, NULL);
}

void transfer_up(Link *link, GBytes *bytes, const char *name, LinkFlags flags, gint64 *progress,
                 LinkDone done, gpointer data)
{
    begin(&(Transfer){
        .link = link,
        .name = g_strdup(name),
        .source = g_bytes_ref(bytes),
        .size = g_bytes_get_size(bytes),
        .part_size = link_config(link)->inline_bytes ? INLINE_UP_BYTES : link_part_size(link),
        .is_inline = link_config(link)->inline_bytes,
        .flags = flags,
        .progress = progress,
        .done = done,
        .data = data,
    });
}

void transfer_down(Link *link, const char *name, guint64 size, const char *md5, LinkFlags flags,
                   gint64 *progress, LinkDone done, gpointer data)
{
    bool is_inline =
        link_config(link)->inline_bytes || ((flags & LINK_LOGGABLE) && size > link_part_size(link));
    begin(&(Transfer){
        .link = link,
        .name = g_strdup(name),
        .md5 = g_strdup(md5),
        .received = g_malloc(size),
        .size = size,
        .part_size = is_inline ? INLINE_DOWN_BYTES : size,
        .is_inline = is_inline,
        .progress = progress,
        .flags = flags,
        .done = done,
        .data = data,
    });
}
