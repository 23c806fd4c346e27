/* Reading directories. */
#include "fs/mount/handlers/operations.h"

#include "fs/base/clock.h"
#include "fs/mount/handlers/view.h"

#define PROMPT_READ (20 * MILLISECOND)

/* The names as of the first read, so that offsets stay valid while the directory changes. */
typedef struct {
    Node *node;
    GStringChunk *text;
    GPtrArray *names;
    guint64 opened_tick;
    gint64 opened_at;
    guint32 renamings; /* of the directory, when it was opened */
} Reader;

static void reader_free(gpointer data)
{
    Reader *reader = data;
    g_string_chunk_free(reader->text);
    g_ptr_array_unref(reader->names);
    g_free(reader);
}

static void close_reader(Mount *mount, Reader *reader)
{
    tree_release(mount->cache->tree, reader->node);
    request_remove_handle(mount, reader);
}

/* Waits here rather than in readdir, where the kernel would hold the directory's lock. */
static int handle_opendir(Request *request)
{
    Node *node = request->node;
    if (mount_is_waking(request->mount))
        return MUST_WAIT;
    int result = node->unlinked ? 0 : request_need_listing(request, node, R_OK);
    if (result)
        return result;
    Reader *reader = g_new(Reader, 1);
    *reader = (Reader){tree_hold(node), g_string_chunk_new(1024), g_ptr_array_new(), request->tick,
                       clock_now()};
    request->file.fh = request_add_handle(request->mount, reader, reader_free);
    bool is_current = false;
    KernelCache *kernel = request->mount->kernel;
    request->file.cache_readdir = kernel && kernel_cache_lend_listing(kernel, node, &is_current);
    request->file.keep_cache = is_current;
    reader->renamings = node->directory->renamings;
    if (fuse_reply_open(request->req, &request->file) != 0)
        close_reader(request->mount, reader);
    return 0;
}

static void on_opendir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_opendir, id, .file = *file});
}

static void take_names(Reader *reader)
{
    g_string_chunk_clear(reader->text);
    g_ptr_array_set_size(reader->names, 0);
    g_ptr_array_add(reader->names, g_string_chunk_insert(reader->text, "."));
    g_ptr_array_add(reader->names, g_string_chunk_insert(reader->text, ".."));
    g_autoptr(GPtrArray) entries = tree_sorted_entries(reader->node);
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        g_ptr_array_add(reader->names, g_string_chunk_insert(reader->text, entry->name));
    }
}

/* The kernel keeps nothing of "." and "..", so they must not count as lent to it. */
static struct fuse_entry_param describe(Mount *mount, Node *node, guint64 index)
{
    return index < 2 ? (struct fuse_entry_param){.attr = view_stat(mount, node)}
                     : view_entry(mount, node);
}

static int handle_readdir(Request *request)
{
    Reader *reader = request_handle(&request->file);
    Node *directory = reader->node;
    if (request->offset == 0 || !reader->names->len) {
        /* The listing that the open waited for serves its first read, even under ttl=0. */
        if (!reader->names->len && request->began_at - reader->opened_at < PROMPT_READ)
            request->tick = reader->opened_tick;
        int result = request_need_listing(request, directory, 0);
        if (result)
            return result;
        take_names(reader);
    }

    /* The kernel may add these names to what it keeps of a later listing. */
    if (reader->renamings != directory->directory->renamings)
        directory->directory->kernel_listing = 0;
    g_autofree char *buffer = g_malloc(request->size);
    gsize used = 0;
    for (guint64 i = (guint64)request->offset; i < reader->names->len; i++) {
        const char *name = reader->names->pdata[i];
        Node *above = directory->names ? directory->names->parent : directory;
        Node *node = i == 0 ? directory : i == 1 ? above : tree_child(directory, name);
        if (!node)
            continue;
        struct fuse_entry_param entry = describe(request->mount, node, i);
        gsize room = request->size - used;
        gsize needed = request->wants_attributes
                           ? fuse_add_direntry_plus(request->req, buffer + used, room, name, &entry,
                                                    (off_t)i + 1)
                           : fuse_add_direntry(request->req, buffer + used, room, name, &entry.attr,
                                               (off_t)i + 1);
        if (needed > room)
            break;
        used += needed;
        if (shown_has_unseen_writes(request->mount->cache->shown, node))
            shown_note_file(request->mount->cache->shown, node, fuse_req_ctx(request->req)->pid);
        node->lookups += request->wants_attributes && i >= 2;
    }
    fuse_reply_buf(request->req, buffer, used);
    return 0;
}

static void on_readdir(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_readdir, id, .size = size, .offset = offset, .file = *file});
}

static void on_readdirplus(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                           struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_readdir, id, .size = size, .offset = offset,
                           .wants_attributes = true, .file = *file});
}

static void on_releasedir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    close_reader(fuse_req_userdata(req), request_handle(file));
    fuse_reply_err(req, 0);
}

static int handle_fsyncdir(Request *request)
{
    request->barrier = (Barrier){.general = true, .file = request->node->id, .durable = true};
    return request_await_barrier(request, request_reply_flushed);
}

static void on_fsyncdir(fuse_req_t req, fuse_ino_t id, int only_data, struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_fsyncdir, id});
}

void directories_register(struct fuse_lowlevel_ops *operations)
{
    operations->opendir = on_opendir;
    operations->readdir = on_readdir;
    operations->readdirplus = on_readdirplus;
    operations->releasedir = on_releasedir;
    operations->fsyncdir = on_fsyncdir;
}
