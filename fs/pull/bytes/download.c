#include "fs/pull/bytes/download.h"

#include "cache/store/disk.h"
#include "cache/tree/merge.h"
#include "fs/base/clock.h"
#include "fs/base/gzip.h"
#include "fs/pull/bytes/download_reply.h"
#include "fs/pull/bytes/holders.h"
#include "fs/pull/listings/reuse.h"
#include "fs/pull/records.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Neighbours may have grown since they were listed. */
#define BUDGET_SLACK (64 << 10)
/* About how long read.sh takes: in itself, and by the bytes of a range and of neighbours. */
#define READ_TIME (50 * MILLISECOND)
#define COPIED_A_MICROSECOND 400
#define PACKED_A_MICROSECOND 40
/* How long one write may take: seconds, and bytes a second. read.sh outwaits a small one. */
#define WRITE_DELAY 0.1
#define SLOWEST_WRITE 25e6
#define LEAST_LONG_WRITE (128 << 10)

struct Download {
    Session *session;
    guint64 tick, looks;
    gint64 began_at;
    Range range;
    guint64 budget, arrived;
    GArray *ids; /* of the awaited file, then its neighbours */
    GPtrArray *paths;
    GHashTable *neighbours; /* their ids */
    DownloadReply reply;
    /* Of the bytes that were set aside when the file grew. The size is zero if there are none. */
    int former_fd;
    guint64 former_size;
    char *former_digest;
    guint64 former_number;
    bool is_former_confirmed;
    CallFlags flags;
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
    if (!parent) {
        char *path = backlog_sandbox_path(cache->backlog, file);
        return path || !file->has_holder ? path : g_strdup(".");
    }
    g_autofree char *above = backlog_sandbox_path(cache->backlog, parent);
    return g_strconcat(above, "/", file->home->name, NULL);
}

Download *download_new(Session *session, Node *file, Range range)
{
    char *path = path_to_read(session->cache, file);
    if (!path)
        return NULL;
    Download *download = g_new(Download, 1);
    *download = (Download){
        .session = session,
        .tick = tree_tick(session->cache->tree),
        .looks = session->looks,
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
    char *path = backlog_sandbox_path(download->session->cache->backlog, file);
    if (!path)
        return 0;
    add_file(download, file, path);
    g_hash_table_add(download->neighbours, g_memdup2(&file->id, sizeof file->id));
    download->budget += file->attr.size + file->attr.size / 8;
    return strlen(path);
}

void download_confirm_former(Download *download, Node *file)
{
    download->former_fd = content_open_former(file->content, &download->former_size);
    download->former_number = content_former_number(file->content);
    if (!download->former_size)
        content_settle_former(file->content, false);
}

Range download_range_of(const Download *download, const Node *file)
{
    if (file->id == g_array_index(download->ids, guint64, 0))
        return (Range){download->former_size ? 0 : download->range.start, download->range.end};
    return (Range){0, g_hash_table_contains(download->neighbours, &file->id) ? G_MAXUINT64 : 0};
}

guint64 download_arrived(const Download *download)
{
    return download->arrived;
}

bool download_is_awaited(const Download *download)
{
    return download->flags == CALL_WAITED_ON;
}

static Node *file_at(const Download *download, guint index)
{
    return tree_find(download->session->cache->tree, g_array_index(download->ids, guint64, index));
}

static void finish(Download *download, int error)
{
    Node *file = file_at(download, 0);
    if (file)
        file->fetches -= download->has_priority;
    if (file && error)
        session_fail(download->session, file, error);
    session_announce(download->session, tree_tick(download->session->cache->tree));
    download->done(download, download->data);
    download_reply_clear(&download->reply);
    g_hash_table_destroy(download->neighbours);
    g_ptr_array_unref(download->paths);
    g_array_unref(download->ids);
    g_free(download->former_digest);
    g_free(download);
}

/* What to tell a reader when the file is not as the cache has it. Zero asks for another try. */
static int report_mismatch(const Download *download, Node *file, int error)
{
    if (!file || session_may_have_raced(download->session, file, download->tick))
        return 0;
    for (const Node *node = file; node->names; node = node->names->parent)
        tree_distrust(node->names->parent);
    /* Another of its names may still reach it. */
    bool has_another =
        (error == -ESTALE || error == -ENOENT) && file->names && file->names->next_name;
    return has_another &&
                   tree_drop_entry(download->session->cache->tree, file->names, download->tick)
               ? 0
               : error;
}

/* If the sandbox has cut the file short, an append that is under way lands among the bytes beneath
 * its own layer, and would show twice. Only the version that it was meant to leave is safe. */
static bool may_hold_our_append(const Base *base, const Attr *attr)
{
    bool has_append = false;
    for (const GList *item = base->changes.head; item; item = item->next) {
        const Change *change = item->data;
        if (change->state != CHANGE_SENT || !(change->flags & CHANGE_APPENDS))
            continue;
        if (attr->size == change->layer->size && time_equal(attr->mtime, change->mtime))
            return false;
        has_append = true;
    }
    return has_append;
}

/* Beneath unsent layers only bytes that they leave alone are read, and for those it does not matter
 * whether the sandbox had applied them yet. */
static bool accept_beneath_changes(const Download *download, Node *file, const Attr *attr)
{
    if (file->settled > download->tick)
        return false;
    const Change *oldest = g_queue_peek_head(&file->base->changes);
    bool is_other = !attr_same_writing(&file->base->attr, attr);
    bool is_sent = oldest && oldest->state == CHANGE_SENT;
    /* A patch over the bytes of another version would show a file that nobody wrote. */
    if ((is_other || file->base->has_unseen_writes) && base_has_patch(file->base, NULL)) {
        if (!is_sent)
            session_fail(download->session, file, -ESTALE);
        return false;
    }
    if (is_other && may_hold_our_append(file->base, attr))
        return false;
    if (is_other && !is_sent)
        content_forget(cache_content(download->session->cache, file));
    return true;
}

/* A later version has landed meanwhile. A growing log would never be read if that always won, so
 * the reader gets the older one, and others get it only for as long as it counts as fresh. */
static void go_back(const Download *download, Node *file)
{
    for (const Entry *name = file->names; name; name = name->next_name)
        freshness_backdate(&name->parent->directory->fresh, download->began_at);
}

static bool accept_version(const Download *download, Node *file, const Attr *attr, bool is_awaited)
{
    if (file->base)
        return accept_beneath_changes(download, file, attr);
    bool is_older = time_is_later(file->attr.ctime, attr->ctime);
    /* What was read before a lock was taken must not be shown under it. */
    if (is_older && (!is_awaited || download->session->valid_after > download->tick))
        return false;
    if (is_older)
        go_back(download, file);
    Session *session = download->session;
    return merge_attributes(session->cache->tree, file, attr, download->tick, session->differences);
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
    Content *content = cache_content(download->session->cache, file);
    int result =
        content_fill(content, bytes, piece->range.end - piece->range.start, piece->range.start);
    char inode[32];
    g_snprintf(inode, sizeof inode, " %" G_GUINT64_FORMAT " ", piece->attr.inode);
    /* Its bytes may change at any moment while its version stays, so each open fetches them. */
    if (!result && strstr(download->reply.mapped, inode))
        content_mark_unsure(content, clock_now() - download->session->ttl);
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
    if (!merge_attributes(download->session->cache->tree, file, &attr, download->tick, NULL))
        return 0;
    tree_identify(download->session->cache->tree, file, G_MAXUINT64, attr.device);
    content_forget(cache_content(download->session->cache, file));
    return fill(download, file, piece, bytes);
}

/* Returns the node of the file that has taken the name, or NULL. */
static Node *take_replacement(const Download *download, Node *file, const DownloadPiece *piece,
                              const guint8 *bytes)
{
    Cache *cache = download->session->cache;
    tree_hold(file);
    Node *successor = file->names
                          ? merge_replacement(cache->tree, file->names, &piece->attr,
                                              download->tick, download->session->differences)
                          : NULL;
    int error = may_become_copy(file) ? become_copy(download, file, piece, bytes) : 0;
    if (error)
        session_fail(download->session, file, error);
    tree_release(cache->tree, file);
    return successor;
}

static void settle_former(const Download *download, Node *file)
{
    Content *content = cache_content(download->session->cache, file);
    /* Other bytes may have been set aside meanwhile. */
    bool is_same = file == file_at(download, 0) && !file->base &&
                   content_former_number(content) == download->former_number;
    content_settle_former(content, is_same && download->is_former_confirmed &&
                                       file->attr.size >= download->range.start);
}

static bool confirms_former(GBytes *reply)
{
    Records records = records_begin(reply);
    const char *text = NULL;
    char tag = 0;
    while ((tag = records_next(&records, &text)) && tag != 'K')
        continue;
    return tag == 'K';
}

static int take_awaited(const Download *download, const DownloadPiece *piece, const guint8 *bytes)
{
    Node *file = file_at(download, 0);
    if (file && !attr_same_file(&file->attr, &piece->attr)) {
        holders_drop(download->session, file);
        if (!tree_path_is_settled(file, download->tick) ||
            download->session->last_moved > download->tick)
            return report_mismatch(download, file, -ESTALE);
        file = take_replacement(download, file, piece, bytes);
    }
    if (!file)
        return 0;
    /* Its removal has moved the ctime, and has written nothing. */
    Attr attr = piece->attr;
    if (!attr.links && attr_same_writing(&attr, &file->attr)) {
        attr.ctime = file->attr.ctime;
        tree_distrust_names(file);
    }
    file->download_cancelled =
        !accept_version(download, file, &attr, download_is_awaited(download));
    if (file->download_cancelled)
        return 0;
    if (download->former_size)
        settle_former(download, file);
    int error = fill(download, file, piece, bytes);
    Range gap;
    Range asked = {download->range.start, MIN(download->range.end, file->attr.size)};
    if (!error && file->base && content_find_gap(file->content, asked, &gap))
        error = report_mismatch(download, file, -ESTALE);
    return error;
}

static void take_payload(Download *download, GBytes *blob)
{
    const DownloadReply *reply = &download->reply;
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
    download->session->fetched_at = clock_now();
    finish(download, take_awaited(download, &pieces[0], bytes));
}

static void on_answered(GBytes *bytes, GBytes *payload, const GError *error, gpointer data)
{
    Download *download = data;
    DownloadReply *reply = &download->reply;
    DownloadAsk ask = {(char *const *)download->paths->pdata, download->paths->len, download->range,
                       download->budget};
    bool is_sensible =
        bytes && download_reply_read(bytes, &ask, reply) && (payload || reply->error);
    if (is_sensible)
        session_take_looks(download->session, reply->looks, download->looks);
    if (is_sensible && !reply->error) {
        download->is_former_confirmed = confirms_former(bytes);
        reuse_take(download->session->cache, bytes);
        take_payload(download, payload);
        return;
    }

    bool is_gone = reply->error == ENOENT || reply->error == ENOTDIR || reply->error == ELOOP;
    int failure = bytes ? -EIO : session_errno(error);
    Node *file = file_at(download, 0);
    if (file && !file->open)
        holders_drop(download->session, file);
    if (is_sensible)
        failure = report_mismatch(download, file, is_gone ? -ENOENT : -reply->error);
    finish(download, failure);
}

static void send_call(Download *download, Node *file)
{
    guint64 length = download->range.end - download->range.start;
    Call *call = call_new(download->former_digest ? "read_grown" : "read_files", download->flags);
    if (download->former_digest)
        call_add(call, download->former_digest);
    bool is_partial = length < file->attr.size;
    g_autofree char *holder =
        holders_token(download->session, file, is_partial && download_is_awaited(download));
    call_add(call, holder);
    call_add(call, download->paths->pdata[0]);
    call_add_number(call, download->range.start);
    call_add_number(call, length);
    call_add_number(call, download->budget);
    for (guint i = 1; i < download->paths->len; i++)
        call_add_optional(call, (const char *[]){download->paths->pdata[i], NULL});
    /* Packing may add a little. */
    call->most_back = MAX(length + download->budget, DOWNLOAD_LARGEST_IN_PLACE) / 32 * 33;
    call->work_time = READ_TIME + (gint64)(MIN(length, file->attr.size) / COPIED_A_MICROSECOND +
                                           download->budget / PACKED_A_MICROSECOND);
    call->progress = &download->session->fetched_at;
    call->arrived = &download->arrived;
    carrier_call(download->session->carrier, call, on_answered, download);
}

static void hash_in_thread(GTask *task, gpointer source, gpointer data, GCancellable *cancellable)
{
    const Download *download = data;
    g_task_return_pointer(task, disk_digest(download->former_fd, download->former_size), g_free);
}

static void on_hashed(GObject *source, GAsyncResult *result, gpointer data)
{
    Download *download = data;
    close(download->former_fd);
    download->session->threads--;
    download->former_digest = g_task_propagate_pointer(G_TASK(result), NULL);
    Node *file = file_at(download, 0);
    if (file)
        send_call(download, file);
    else
        finish(download, 0);
}

void download_start(Download *download, CallFlags flags, DownloadDone done, gpointer data)
{
    download->flags = flags;
    download->began_at = clock_now();
    Node *file = file_at(download, 0);
    download->has_priority = file->download_cancelled && download_is_awaited(download);
    file->fetches += download->has_priority;
    download->done = done;
    download->data = data;
    if (!download->former_size) {
        send_call(download, file);
        return;
    }
    g_autoptr(GTask) task = g_task_new(NULL, NULL, on_hashed, download);
    g_task_set_task_data(task, download, NULL);
    download->session->threads++;
    g_task_run_in_thread(task, hash_in_thread);
}
