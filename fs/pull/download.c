#include "fs/pull/download.h"

#include "cache/tree/merge.h"
#include "fs/base/clock.h"
#include "fs/base/gzip.h"
#include "fs/carrier/transfer.h"
#include "fs/pull/download_reply.h"
#include "fs/pull/reuse.h"
#include "fs/remote/scripts.h"

#include <errno.h>
#include <string.h>

/* Neighbours may have grown since they were listed. */
#define BUDGET_SLACK (64 << 10)
/* How long one write may take: seconds, and bytes a second. read.sh outwaits a small one. */
#define WRITE_DELAY 0.1
#define SLOWEST_WRITE 25e6
#define LEAST_LONG_WRITE (128 << 10)

struct Download {
    Sync *sync;
    guint64 tick;
    gint64 staged_at;
    char *name;
    Range range;
    guint64 budget;
    GArray *ids; /* of the awaited file, then its neighbours */
    GPtrArray *paths;
    GHashTable *neighbours; /* their ids */
    DownloadReply reply;
    LinkFlags flags;
    bool has_priority; /* over the changes to its file */
    DownloadDone done;
    gpointer data;
};

static void add_file(Download *download, const Node *file, char *path)
{
    g_array_append_val(download->ids, file->id);
    g_ptr_array_add(download->paths, path);
}

static bool may_become_copy(const Node *file)
{
    return file->home && !file->names && !file->open && !file->unlinked && !file->base;
}

static char *path_to_read(const Cache *cache, const Node *file)
{
    const Node *parent = may_become_copy(file) ? tree_home_directory(cache->tree, file) : NULL;
    if (!parent)
        return backlog_sandbox_path(cache->backlog, file);
    g_autofree char *above = backlog_sandbox_path(cache->backlog, parent);
    return g_strconcat(above, "/", file->home->name, NULL);
}

Download *download_new(Sync *sync, Node *file, Range range)
{
    char *path = path_to_read(sync->cache, file);
    if (!path)
        return NULL;
    Download *download = g_new(Download, 1);
    *download = (Download){
        .sync = sync,
        .tick = tree_tick(sync->cache->tree),
        .name = command_token(),
        .range = range,
        .budget = BUDGET_SLACK,
        .ids = g_array_new(FALSE, FALSE, sizeof(guint64)),
        .paths = g_ptr_array_new_with_free_func(g_free),
        .neighbours = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
    };
    add_file(download, file, path);
    return download;
}

gsize download_add_neighbour(Download *download, Node *file)
{
    char *path = backlog_sandbox_path(download->sync->cache->backlog, file);
    if (!path)
        return 0;
    add_file(download, file, path);
    g_hash_table_add(download->neighbours, g_memdup2(&file->id, sizeof file->id));
    download->budget += file->attr.size + file->attr.size / 8;
    return strlen(path);
}

Range download_range_of(const Download *download, const Node *file)
{
    if (file->id == g_array_index(download->ids, guint64, 0))
        return download->range;
    return (Range){0, g_hash_table_contains(download->neighbours, &file->id) ? G_MAXUINT64 : 0};
}

bool download_is_awaited(const Download *download)
{
    return download->flags == LINK_WAITED_ON;
}

static Node *file_at(const Download *download, guint index)
{
    return tree_find(download->sync->cache->tree, g_array_index(download->ids, guint64, index));
}

static void finish(Download *download, int error)
{
    Node *file = file_at(download, 0);
    if (file)
        file->fetches -= download->has_priority;
    if (file && error)
        sync_fail(download->sync, file, error);
    download->done(download, download->data);
    download_reply_clear(&download->reply);
    g_hash_table_destroy(download->neighbours);
    g_ptr_array_unref(download->paths);
    g_array_unref(download->ids);
    g_free(download->name);
    g_free(download);
}

/* What to tell a reader when the file is not as the cache has it. Zero asks for another try. */
static int report_mismatch(const Download *download, Node *file, int error)
{
    if (!file || sync_may_have_raced(download->sync, file, download->tick))
        return 0;
    for (const Node *node = file; node->names; node = node->names->parent)
        tree_distrust(node->names->parent);
    /* Another of its names may still reach it. */
    bool has_another =
        (error == -ESTALE || error == -ENOENT) && file->names && file->names->next_name;
    return has_another && tree_drop_entry(download->sync->cache->tree, file->names, download->tick)
               ? 0
               : error;
}

/* Beneath unsent layers only bytes that they leave alone are read, and for those it does not matter
 * whether the sandbox had applied them yet. */
static bool accept_beneath_changes(const Download *download, Node *file, const Attr *attr)
{
    if (file->settled > download->tick)
        return false;
    const Change *oldest = g_queue_peek_head(&file->base->changes);
    if (!attr_same_writing(&file->base->attr, attr) && !(oldest && oldest->state == CHANGE_SENT))
        content_forget(cache_content(download->sync->cache, file));
    return true;
}

/* A later version has landed meanwhile. A growing log would never be read if that always won, so
 * the reader gets the older one, and others get it only for as long as it counts as fresh. */
static void go_back(const Download *download, Node *file)
{
    for (const Entry *name = file->names; name; name = name->next_name)
        freshness_backdate(&name->parent->directory->fresh, download->staged_at);
    if (download->sync->valid_after > download->tick)
        tree_distrust_names(file);
}

static bool accept_version(const Download *download, Node *file, const Attr *attr, bool is_awaited)
{
    if (file->base)
        return accept_beneath_changes(download, file, attr);
    bool is_older = time_is_later(file->attr.ctime, attr->ctime);
    if (is_older && !is_awaited)
        return false;
    if (is_older)
        go_back(download, file);
    return merge_attributes(file, attr, download->tick);
}

/* A write stamps the file as it begins, and one that is long may have been at work still. */
static bool may_be_mid_write(const Download *download, const Attr *attr)
{
    struct timespec clock = download->reply.clock;
    double age = (double)(clock.tv_sec - attr->ctime.tv_sec) +
                 (double)(clock.tv_nsec - attr->ctime.tv_nsec) / 1e9;
    return attr->size >= LEAST_LONG_WRITE &&
           age < WRITE_DELAY + (double)MIN(attr->size, G_MAXINT32) / SLOWEST_WRITE;
}

static int fill(const Download *download, Node *file, const DownloadPiece *piece,
                const guint8 *bytes)
{
    Content *content = cache_content(download->sync->cache, file);
    int result =
        content_fill(content, bytes, piece->range.end - piece->range.start, piece->range.start);
    if (!result && may_be_mid_write(download, &piece->attr))
        content_mark_unsure(content, clock_now());
    return result;
}

static void take_neighbour(const Download *download, const DownloadPiece *piece,
                           const guint8 *bytes)
{
    Node *file = file_at(download, piece->index);
    if (file && attr_same_file(&file->attr, &piece->attr) && file->seen <= download->tick &&
        accept_version(download, file, &piece->attr, false))
        file->guessed = fill(download, file, piece, bytes) == 0;
}

static int become_copy(const Download *download, Node *file, const DownloadPiece *piece,
                       const guint8 *bytes)
{
    Attr attr = piece->attr;
    attr.inode = file->attr.inode;
    attr.device = file->attr.device;
    if (!merge_attributes(file, &attr, download->tick))
        return 0;
    tree_identify(download->sync->cache->tree, file, G_MAXUINT64, attr.device);
    content_forget(cache_content(download->sync->cache, file));
    return fill(download, file, piece, bytes);
}

/* Returns the node of the file that has taken the name, or NULL. */
static Node *take_replacement(const Download *download, Node *file, const DownloadPiece *piece,
                              const guint8 *bytes)
{
    Cache *cache = download->sync->cache;
    tree_hold(file);
    Node *successor =
        file->names ? merge_replacement(cache->tree, file->names, &piece->attr, download->tick)
                    : NULL;
    int error = may_become_copy(file) ? become_copy(download, file, piece, bytes) : 0;
    if (error)
        sync_fail(download->sync, file, error);
    tree_release(cache->tree, file);
    return successor;
}

static int take_awaited(const Download *download, const DownloadPiece *piece, const guint8 *bytes)
{
    Node *file = file_at(download, 0);
    if (file && !attr_same_file(&file->attr, &piece->attr)) {
        if (!tree_path_is_settled(file, download->tick))
            return report_mismatch(download, file, -ESTALE);
        file = take_replacement(download, file, piece, bytes);
    }
    if (!file)
        return 0;
    file->starved = !accept_version(download, file, &piece->attr, download_is_awaited(download));
    if (file->starved)
        return 0;
    int error = fill(download, file, piece, bytes);
    Range gap;
    Range asked = {download->range.start, MIN(download->range.end, file->attr.size)};
    if (!error && file->base && content_find_gap(file->content, asked, &gap))
        error = report_mismatch(download, file, -ESTALE);
    return error;
}

static void on_blob(GBytes *blob, const GError *error, gpointer data)
{
    Download *download = data;
    const DownloadReply *reply = &download->reply;
    if (!blob) {
        finish(download, sync_link_errno(error));
        return;
    }
    g_autoptr(GBytes) plain = reply->packed ? gzip_unpack(g_bytes_get_data(blob, NULL),
                                                          g_bytes_get_size(blob), reply->total)
                                            : g_bytes_ref(blob);
    if (!plain || g_bytes_get_size(plain) != reply->total) {
        finish(download, -EIO);
        return;
    }
    /* Backward, so that the awaited file is the last that making room would evict. */
    const guint8 *bytes = reply->total ? g_bytes_get_data(plain, NULL) : (const guint8 *)"";
    const DownloadPiece *pieces = &g_array_index(reply->pieces, DownloadPiece, 0);
    guint64 offset = reply->total;
    for (guint i = reply->pieces->len - 1; i > 0; i--) {
        offset -= pieces[i].attr.size;
        take_neighbour(download, &pieces[i], bytes + offset);
    }
    download->sync->fetched_at = clock_now();
    finish(download, take_awaited(download, &pieces[0], bytes));
}

static void on_staged(GBytes *bytes, const GError *error, gpointer data)
{
    Download *download = data;
    DownloadReply *reply = &download->reply;
    DownloadAsk ask = {(char *const *)download->paths->pdata, download->paths->len, download->range,
                       download->budget};
    bool is_sensible = bytes && download_reply_read(bytes, &ask, reply);
    if (is_sensible && !reply->error) {
        download->staged_at = clock_now();
        reuse_take(download->sync->cache, bytes);
        transfer_down(download->sync->link, download->name, reply->blob_size, reply->md5,
                      download->flags, &download->sync->fetched_at, on_blob, download);
        return;
    }
    (bytes ? link_discard : link_abandon)(download->sync->link, download->name);
    bool is_gone = reply->error == ENOENT || reply->error == ENOTDIR || reply->error == ELOOP;
    int failure = bytes ? -EIO : sync_link_errno(error);
    if (is_sensible)
        failure =
            report_mismatch(download, file_at(download, 0), is_gone ? -ENOENT : -reply->error);
    finish(download, failure);
}

static Command *build_command(const Download *download)
{
    Command *command = command_new("read_files", remote_records, remote_blob, remote_read, NULL);
    command_add(command, download->name);
    command_add(command, download->paths->pdata[0]);
    command_addf(command, "%" G_GUINT64_FORMAT, download->range.start);
    command_addf(command, "%" G_GUINT64_FORMAT, download->range.end - download->range.start);
    command_addf(command, "%" G_GUINT64_FORMAT, download->budget);
    for (guint i = 1; i < download->paths->len; i++)
        command_add(command, download->paths->pdata[i]);
    return command;
}

void download_start(Download *download, LinkFlags flags, DownloadDone done, gpointer data)
{
    download->flags = flags;
    Node *file = file_at(download, 0);
    download->has_priority = file->starved && download_is_awaited(download);
    file->fetches += download->has_priority;
    download->done = done;
    download->data = data;
    Command *command = build_command(download);
    while (!command_fits(command) && download->paths->len > 1) {
        guint kept = download->paths->len / 2;
        for (guint i = kept; i < download->paths->len; i++)
            g_hash_table_remove(download->neighbours, &g_array_index(download->ids, guint64, i));
        g_ptr_array_set_size(download->paths, (int)kept);
        command_free(command);
        command = build_command(download);
    }
    link_run(download->sync->link, command, flags, NULL, on_staged, download);
}
