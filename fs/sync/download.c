#include "fs/sync/download.h"

#include "cache/merge.h"
#include "fs/islo/clock.h"
#include "fs/islo/gzip.h"
#include "fs/islo/text.h"
#include "fs/islo/transfer.h"
#include "fs/remote/scripts.h"
#include "fs/sync/records.h"

#include <errno.h>
#include <string.h>

/* With no room for a copy, the sandbox offers a whole file of up to this size. */
#define LARGEST_IN_PLACE (16 << 20)
/* Neighbours may have grown since they were listed. */
#define BUDGET_SLACK (64 << 10)

typedef struct {
    guint64 id;
    char *path;
    Attr attr;
    Range range; /* as it lies in the blob */
} Item;

struct Download {
    Sync *sync;
    guint64 tick;
    char *name;
    Range range;
    guint64 budget;
    GPtrArray *items; /* as asked; the awaited file is first */
    GHashTable *by_id;
    GPtrArray *arrived; /* in the order of the blob */
    guint64 total;
    bool packed;
    LinkFlags flags;
    DownloadDone done;
    gpointer data;
};

static void item_free(gpointer data)
{
    g_free(((Item *)data)->path);
    g_free(data);
}

static void add_item(Download *download, const Node *file, char *path)
{
    Item *item = g_new(Item, 1);
    *item = (Item){.id = file->id, .path = path};
    g_ptr_array_add(download->items, item);
    g_hash_table_add(download->by_id, item);
}

Download *download_new(Sync *sync, Node *file, Range range)
{
    char *path = backlog_sandbox_path(sync->cache->backlog, file);
    if (!path)
        return NULL;
    Download *download = g_new(Download, 1);
    *download = (Download){
        .sync = sync,
        .tick = tree_tick(sync->cache->tree),
        .name = command_token(),
        .range = range,
        .budget = BUDGET_SLACK,
        .items = g_ptr_array_new_with_free_func(item_free),
        .by_id = g_hash_table_new(g_int64_hash, g_int64_equal),
        .arrived = g_ptr_array_new(),
    };
    add_item(download, file, path);
    return download;
}

gsize download_add_neighbour(Download *download, Node *file)
{
    char *path = backlog_sandbox_path(download->sync->cache->backlog, file);
    if (!path)
        return 0;
    add_item(download, file, path);
    download->budget += file->attr.size + file->attr.size / 8;
    return strlen(path);
}

Range download_range_of(const Download *download, const Node *file)
{
    const Item *item = g_hash_table_lookup(download->by_id, &file->id);
    if (!item)
        return (Range){0, 0};
    return item == download->items->pdata[0] ? download->range : (Range){0, G_MAXUINT64};
}

static Node *node_of(const Download *download, const Item *item)
{
    return tree_find(download->sync->cache->tree, item->id);
}

static void finish(Download *download, int error)
{
    Node *file = node_of(download, download->items->pdata[0]);
    if (file && error)
        sync_fail(download->sync, file, error);
    download->done(download, download->arrived->len - MIN(download->arrived->len, 1),
                   download->data);
    g_ptr_array_unref(download->arrived);
    g_hash_table_destroy(download->by_id);
    g_ptr_array_unref(download->items);
    g_free(download->name);
    g_free(download);
}

/* What to tell a reader when the file is not as the cache has it. Zero asks for another try. */
static int report_mismatch(const Download *download, Node *file, int error)
{
    if (sync_may_have_raced(download->sync, file, download->tick))
        return 0;
    for (const Node *node = file; node->names; node = node->names->parent)
        tree_distrust(node->names->parent);
    return error;
}

/* Beneath unsent layers only bytes that they leave alone are read, and for those it does not matter
 * whether the sandbox had applied them yet. */
static bool accept_beneath_changes(const Download *download, Node *file, const Item *item)
{
    if (file->settled > download->tick)
        return false;
    const Change *oldest = g_queue_peek_head(&file->base->changes);
    if (!attr_same_writing(&file->base->attr, &item->attr) && !(oldest && oldest->batch))
        content_forget(cache_content(download->sync->cache, file));
    return true;
}

static bool accept_version(const Download *download, Node *file, const Item *item)
{
    if (file->base)
        return accept_beneath_changes(download, file, item);
    /* A listing may know a later version. A growing log would never be read if that always won. */
    if (file->seen > download->tick && file->names)
        file->names->parent->directory->exact = false;
    return merge_attributes(file, &item->attr, download->tick);
}

static int take_item(Download *download, const Item *item, const guint8 *bytes, bool awaited)
{
    Cache *cache = download->sync->cache;
    Node *file = node_of(download, item);
    int error = 0;
    if (file && !attr_same_file(&file->attr, &item->attr)) {
        if (!awaited || !file->names || !tree_path_is_settled(file, download->tick))
            return awaited ? report_mismatch(download, file, -ESTALE) : 0;
        /* The kernel opens again on ESTALE, and then finds the new file's bytes here. */
        sync_fail(download->sync, file, -ESTALE);
        file = merge_replacement(cache, file->names, &item->attr, download->tick);
    }
    if (!file || (!awaited && file->seen > download->tick) || !accept_version(download, file, item))
        return 0;
    file->guessed = !awaited;
    error = content_fill(cache_content(cache, file), bytes, item->range.end - item->range.start,
                         item->range.start);
    Range gap;
    Range asked = {download->range.start, MIN(download->range.end, file->attr.size)};
    if (!error && awaited && file->base && content_find_gap(file->content, asked, &gap))
        error = report_mismatch(download, file, -ESTALE);
    return error;
}

static void on_blob(GBytes *blob, const GError *error, gpointer data)
{
    Download *download = data;
    if (!blob) {
        g_ptr_array_set_size(download->arrived, 0);
        finish(download, sync_link_errno(error));
        return;
    }
    g_autoptr(GBytes) plain =
        download->packed
            ? gzip_unpack(g_bytes_get_data(blob, NULL), g_bytes_get_size(blob), download->total)
            : g_bytes_ref(blob);
    if (!plain || g_bytes_get_size(plain) != download->total) {
        finish(download, -EIO);
        return;
    }
    /* Backward, so that the awaited file is the last that making room would evict. */
    const guint8 *bytes = download->total ? g_bytes_get_data(plain, NULL) : (const guint8 *)"";
    guint64 offset = download->total;
    int result = 0;
    for (guint i = download->arrived->len; i-- > 0;) {
        const Item *item = download->arrived->pdata[i];
        offset -= item->range.end - item->range.start;
        result = take_item(download, item, bytes + offset, i == 0);
    }
    download->sync->fetched_at = clock_now();
    finish(download, result);
}

/* Files come in the order asked, so a name that we did not send matches nothing. */
static bool read_file_record(Download *download, const Records *records, const char *text,
                             guint *next)
{
    Attr attr;
    if (!record_attr(records, &text, &attr) || !S_ISREG(attr.mode))
        return false;
    while (*next < download->items->len) {
        Item *item = download->items->pdata[(*next)++];
        if (!g_str_equal(item->path, text))
            continue;
        item->attr = attr;
        item->range = (Range){0, attr.size};
        g_ptr_array_add(download->arrived, item);
        return download->arrived->pdata[0] == download->items->pdata[0];
    }
    return false;
}

static bool read_range_record(Download *download, const char *text)
{
    Item *item = download->items->pdata[0];
    guint64 size = item->attr.size;
    guint64 start = 0;
    guint64 count = 0;
    if (download->arrived->len != 1 || !record_number(&text, &start) ||
        !record_number(&text, &count))
        return false;
    Range asked = {download->range.start, CLAMP(size, download->range.start, download->range.end)};
    bool is_whole = start == 0 && count == size && size <= LARGEST_IN_PLACE;
    item->range = is_whole ? (Range){0, size} : asked;
    return is_whole || (start == asked.start && count == asked.end - asked.start);
}

static bool is_within_bounds(Download *download)
{
    for (guint i = 0; i < download->arrived->len; i++) {
        const Item *item = download->arrived->pdata[i];
        guint64 size = item->range.end - item->range.start;
        guint64 most = MAX(download->range.end - download->range.start, LARGEST_IN_PLACE);
        if (size > (i ? download->budget : most))
            return false;
        download->total += size;
        if (download->total > most + download->budget)
            return false;
    }
    return download->arrived->len > 0;
}

static bool request_blob(Download *download, const char *text)
{
    g_auto(GStrv) words = g_strsplit(text, " ", 4);
    guint64 size = 0;
    if (g_strv_length(words) != 3 || !is_within_bounds(download) ||
        !g_ascii_string_to_unsigned(words[0], 10, 0, download->total + download->total / 64 + 1024,
                                    &size, NULL))
        return false;
    download->packed = g_str_equal(words[2], "1");
    transfer_down(download->sync->link, download->name, size, words[1], download->flags, on_blob,
                  download);
    return true;
}

static void on_staged(GBytes *reply, const GError *error, gpointer data)
{
    Download *download = data;
    int failure = reply ? -EIO : sync_link_errno(error);
    Records records = reply ? records_begin(reply) : (Records){0};
    const char *text = NULL;
    guint next = 0;
    bool sensible = true;
    bool has_range = false;
    for (char tag; sensible && (tag = records_next(&records, &text));) {
        if (tag == 'Z' && has_range && request_blob(download, text))
            return;
        Node *file = node_of(download, download->items->pdata[0]);
        if (tag == 'N' && file) {
            int cause = text_errno(text);
            bool is_gone = cause == ENOENT || cause == ENOTDIR || cause == ELOOP;
            failure = report_mismatch(download, file, is_gone ? -ESTALE : -cause);
        }
        has_range |= tag == 'P';
        sensible = (tag == 'B' && read_file_record(download, &records, text, &next)) ||
                   (tag == 'P' && read_range_record(download, text));
    }
    link_discard(download->sync->link, download->name);
    g_ptr_array_set_size(download->arrived, 0);
    finish(download, failure);
}

static Command *build_command(const Download *download)
{
    Command *command = command_new("read_files", remote_records, remote_blob, remote_read, NULL);
    command_add(command, download->name);
    for (guint i = 0; i < download->items->len; i++) {
        command_add(command, ((const Item *)download->items->pdata[i])->path);
        if (i > 0)
            continue;
        command_addf(command, "%" G_GUINT64_FORMAT, download->range.start);
        command_addf(command, "%" G_GUINT64_FORMAT, download->range.end - download->range.start);
        command_addf(command, "%" G_GUINT64_FORMAT, download->budget);
    }
    return command;
}

void download_start(Download *download, LinkFlags flags, DownloadDone done, gpointer data)
{
    download->flags = flags;
    download->done = done;
    download->data = data;
    Command *command = build_command(download);
    while (!command_fits(command) && download->items->len > 1) {
        guint kept = download->items->len / 2;
        for (guint i = kept; i < download->items->len; i++)
            g_hash_table_remove(download->by_id, download->items->pdata[i]);
        g_ptr_array_set_size(download->items, (int)kept);
        command_free(command);
        command = build_command(download);
    }
    link_run(download->sync->link, command, flags, NULL, on_staged, download);
}
