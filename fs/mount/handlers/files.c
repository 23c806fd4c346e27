/* Opening, reading, writing and closing regular files. */
#include "fs/mount/handlers/operations.h"

#include "cache/tree/pages.h"
#include "cache/write/draft.h"
#include "cache/write/edit.h"
#include "cache/write/open_file.h"
#include "cache/write/spill.h"
#include "fs/base/clock.h"
#include "fs/base/lineage.h"
#include "fs/git/index.h"
#include "fs/git/layout.h"
#include "fs/git/locks.h"
#include "fs/git/translation.h"
#include "fs/mount/caller.h"
#include "fs/mount/handlers/handle.h"
#include "fs/mount/handlers/lock_names.h"
#include "fs/mount/handlers/pointers.h"
#include "fs/mount/handlers/view.h"
#include "fs/pull/bytes/fetch.h"
#include "fs/pull/listings/scanner.h"
#include "fs/push/push.h"

#include <errno.h>
#include <fcntl.h>

/* What an open fetches, in order to learn of a new version before the kernel takes the size. */
#define HEAD_BYTES (128 << 10)
/* The kernel's mark on an open for execve. */
#define OPEN_TO_EXECUTE 040

static bool opens_for_writing(const struct fuse_file_info *file)
{
    return (file->flags & O_ACCMODE) != O_RDONLY || (file->flags & O_TRUNC);
}

/* The node is open already. */
static void add_handle(Request *request, Node *node)
{
    Handle *handle = g_new(Handle, 1);
    *handle = (Handle){node, opens_for_writing(&request->file),
                       .opener = fuse_req_ctx(request->req)->pid, .edits = node->edits};
    bool reads = (request->file.flags & O_ACCMODE) != O_WRONLY;
    node->open->is_read |= reads;
    node->has_unseen_writes &= !reads;
    Shown *shown = request->mount->cache->shown;
    if (reads && !(request->file.flags & O_TRUNC))
        shown_note_file(shown, node, handle->opener);
    if (shown_has_unseen_writes(shown, node)) {
        handle->edits--;
        handle->was_shown = shown_was_read(shown, node);
    }
    if (handle->writes)
        node->open->writer = handle->opener;
    request->file.fh = request_add_handle(request->mount, handle, handle_free);
}

static void close_handle(Mount *mount, Handle *handle)
{
    Node *node = tree_hold(handle->node);
    open_file_release(mount->cache, node, handle->writes);
    locks_close(mount->locks, node, handle);
    tree_release(mount->cache->tree, node);
    request_remove_handle(mount, handle);
    fetch_note_close(mount->fetcher);
    if (backlog_first(mount->cache->backlog))
        push_soon(mount->pusher);
    mount_update_busy(mount);
}

/* A descriptor that has not read the sandbox's latest version writes over it unseen. */
static ChangeFlags take_unseen_flags(Handle *handle)
{
    bool is_stale = handle->edits != handle->node->edits;
    handle->edits = handle->node->edits;
    return is_stale ? CHANGE_OVER_UNSEEN | (handle->was_shown ? CHANGE_OVER_UNSEEN_AFTER_READ : 0)
                    : 0;
}

static int need_head(Request *request, Node *node)
{
    Mount *mount = request->mount;
    Range gap;
    Range head = {0, MIN(node->attr.size, HEAD_BYTES)};
    Content *content = cache_content(mount->cache, node);
    if (!request->checked && !session_is_offline(mount->session) &&
        content_is_due(content, clock_now() - mount->options->ttl)) {
        tree_outdate_bytes(mount->cache->tree, node);
        pages_outdate_with_cache(node);
    }
    request->checked |= content_find_gap(content, head, &gap);
    if (request->checked)
        return fetch_need(mount->fetcher, node, head, 0);
    /* The rest is yet to be fetched, and must not be of another version than what is cached. */
    bool is_partial = content_find_gap(content, (Range){0, node->attr.size}, &gap);
    return is_partial && node->names && !node->base && !node->open
               ? fetch_hold(mount->fetcher, node)
               : 0;
}

static int need_index(Request *request)
{
    Mount *mount = request->mount;
    if (!git_is_index(tree_visible_name(request->node)) ||
        git_index_show(mount->cache, request->node) ||
        carrier_health(mount->carrier).state == CONNECTION_RETRYING ||
        session_is_offline(mount->session))
        return 0;
    GitTranslator translator = {mount->cache, mount->scanner, mount->fetcher, mount->options->uid,
                                mount->options->gid};
    return git_translation_need(translator, request->node, request->tick);
}

/* git appends to a ref's log before it moves the ref. */
static int check_open_to_write(Request *request)
{
    int result = request_check_database_file(request);
    const Entry *name = tree_visible_name(request->node);
    return result || !name ? result
                           : git_locks_admit(request_as_git(request), name->parent, name->name);
}

static int check_open(Request *request)
{
    Node *node = request->node;
    int flags = request->file.flags;
    bool reads = (flags & O_ACCMODE) != O_WRONLY;
    guint32 rights = (reads ? R_OK : 0) | (opens_for_writing(&request->file) ? W_OK : 0) |
                     (flags & OPEN_TO_EXECUTE ? X_OK : 0);
    int result = request->checked ? 0 : request_need_attributes(request, node);
    if (result)
        return result;
    bool is_replaced = request_is_replaced(request, node);
    if (is_replaced && !request->is_last_try)
        return -ESTALE;
    if (!request_allows(request, node, rights))
        return -EACCES;
    if (opens_for_writing(&request->file))
        result = check_open_to_write(request);
    if (result)
        return result;
    if (flags & O_TRUNC)
        return request_admit(request, NULL, 0);
    if (is_replaced)
        return fetch_need(request->mount->fetcher, node, (Range){0, node->attr.size}, 0);
    if (reads)
        result = need_index(request);
    if (reads && !result)
        result = need_head(request, node);
    if (result != -ENOENT)
        return result;
    /* With changes of ours pending, the file is not missing. Only its older bytes are. */
    if (!request->is_last_try || node->base)
        return -ESTALE;
    if (node->names)
        shown_note_missing(request->mount->cache->shown, node->names,
                           fuse_req_ctx(request->req)->pid);
    return result;
}

/* Gives the kernel a small file at its first open, when it has no pages that could be locked. That
 * saves a read, after which the kernel would also ask for the attributes again, for their atime. */
static bool store_pages(Request *request, bool is_shared)
{
    Node *node = request->node;
    if (!node->in_kernel || node->opened_generation || is_shared || node->base ||
        opens_for_writing(&request->file) || node->attr.size > HEAD_BYTES)
        return false;
    g_autoptr(GBytes) bytes = cache_bytes(request->mount->cache, node);
    struct fuse_bufvec pages = FUSE_BUFVEC_INIT(node->attr.size);
    pages.buf[0].mem = bytes ? (void *)g_bytes_get_data(bytes, NULL) : NULL;
    return bytes && fuse_lowlevel_notify_store(request->mount->fuse, node->id, 0, &pages, 0) == 0;
}

/* The read pass cannot follow the reader of a large file whom the kernel serves from its own pages.
 * But dropping those waits for any read that another descriptor has parked here. */
static void choose_pages(Request *request, bool is_shared)
{
    Node *node = request->node;
    Handle *handle = request_handle(&request->file);
    bool is_same = pages_are_current(node) || store_pages(request, is_shared);
    handle->has_pages = is_same && node->content && node->attr.size <= PASS_UNREAD_BYTES;
    request->file.keep_cache = is_same && (is_shared || handle->has_pages);
    /* Its text depends on where its reader has the mount. */
    request->file.direct_io = pointers_is_one(node);
    /* Attributes only. Invalidating pages could wait on a read that is parked here. */
    if (!is_same && node->generation)
        fuse_lowlevel_notify_inval_inode(request->mount->fuse, node->id, -1, 0);
    pages_note_current(node);
}

static int handle_open(Request *request)
{
    Mount *mount = request->mount;
    Node *node = request->node;
    int result = check_open(request);
    if (result)
        return result;
    fetch_note_open(mount->fetcher, node);
    push_note_open(mount->pusher, node);
    bool is_shared = node->open != NULL;
    open_file_acquire(mount->cache, node, opens_for_writing(&request->file));
    add_handle(request, node);
    if (request->file.flags & O_TRUNC) {
        result = draft_truncate(mount->cache, node, 0,
                                take_unseen_flags(request_handle(&request->file)));
        push_soon(mount->pusher);
    }
    choose_pages(request, is_shared);
    if (result || fuse_reply_open(request->req, &request->file) != 0)
        close_handle(mount, request_handle(&request->file));
    return result;
}

static void on_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_open, id, .file = *file, .is_by_name = true,
                           .changes_path = opens_for_writing(file)});
}

/* The caller never got the file, so it must not stay, least of all as a lock. */
static void undo_create(Request *request, int error)
{
    Entry *name = tree_visible_name(request->result);
    if (name && edit_remove(request->mount->cache, name) == 0)
        git_locks_release(request->mount->git_locks, name);
    close_handle(request->mount, request_handle(&request->file));
}

static int reply_created(Request *request)
{
    struct fuse_entry_param entry = view_entry(request->mount, request->result);
    if (fuse_reply_create(request->req, &entry, &request->file) == 0)
        request->result->lookups++;
    else
        undo_create(request, -EINTR);
    return 0;
}

static int reply_locked(Request *request)
{
    int result = lock_names_await_kernel(request);
    return result ? result : reply_created(request);
}

static bool create_git_lock(Request *request)
{
    Node *lock =
        request->file.flags & O_EXCL
            ? git_locks_grant(request_as_git(request), request->node, request->name, request->mode)
            : NULL;
    if (!lock)
        return false;
    lock->own_lock = true;
    request->result = tree_hold(lock);
    open_file_acquire(request->mount->cache, lock, opens_for_writing(&request->file));
    add_handle(request, lock);
    return true;
}

static int handle_create(Request *request)
{
    int flags = request->file.flags;
    int result = names_check_free(request, request->node, request->name);
    /* The name has appeared since the kernel looked. It looks again, and opens that file. */
    if (result == -EEXIST && !(flags & O_EXCL))
        return -ESTALE;
    if (!result && create_git_lock(request))
        return reply_created(request);
    if (!result)
        result = git_locks_admit(request_as_git(request), request->node, request->name);
    if (!result)
        result = request_admit(request, NULL, 0);
    if (result)
        return result;
    /* `touch f` and `>> f` would not have emptied a file that the sandbox made just now. */
    ChangeFlags manner = flags & O_EXCL    ? lock_names_flags(request)
                         : flags & O_TRUNC ? 0
                                           : CHANGE_APPENDS;
    request->result =
        tree_hold(edit_create(request->mount->cache, request->node, request->name, request->mode,
                              manner, opens_for_writing(&request->file)));
    add_handle(request, request->result);
    pages_note_current(request->result);
    request->on_failure = undo_create;
    return manner == CHANGE_EXCLUSIVE ? lock_names_confirm(request, reply_locked)
                                      : request_confirm(request, reply_created);
}

static void on_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_create, parent, .name = name, .mode = mode, .file = *file,
                           .is_by_name = true, .changes_path = true});
}

static int handle_read(Request *request)
{
    Fetcher *fetcher = request->mount->fetcher;
    Handle *handle = request_handle(&request->file);
    Node *node = handle->node;
    guint64 offset = (guint64)request->offset;
    int result = request_check_locks(request);
    if (!result)
        result = pointers_need(request);
    g_autoptr(GString) pointer = result ? NULL : pointers_shown(request->mount, node);
    if (pointer) {
        offset = MIN(offset, pointer->len);
        handle->edits = node->edits;
        fuse_reply_buf(request->req, pointer->str + offset,
                       MIN(request->size, pointer->len - offset));
    }
    if (result || pointer)
        return result;
    Range range = {MIN(offset, node->attr.size), MIN(offset + request->size, node->attr.size)};
    gsize size = range.end - range.start;
    g_autofree char *buffer = g_malloc(size);
    Range needed;
    result = read_pass_check(&handle->pass, node, (Range){offset, MAX(offset, range.end)}, &needed);
    if (!result)
        result = content_read(node->content, buffer, size, range.start);
    if (result == -ENODATA)
        result = fetch_need(fetcher, node, needed, handle->bytes_read);
    if (!result)
        result =
            read_pass_confirm(&handle->pass, request->mount->session, &request->query, node, range);
    if (result)
        return result == -ENOENT ? request_follow_file(request) : result;
    fuse_reply_buf(request->req, buffer, size);

    handle->bytes_read += size;
    handle->has_pages &= offset > 0;
    handle->was_shown = true;
    handle->is_changing |= handle->edits != node->edits;
    if (offset == handle->next_offset && !handle->is_changing)
        fetch_ahead(fetcher, node, range.end, handle->bytes_read);
    handle->edits = node->edits;
    if (size)
        read_pass_note_read(&handle->pass, node, range, buffer);
    handle->next_offset = range.end;
    return 0;
}

static void on_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_read, id, .size = size, .offset = offset, .file = *file});
}

int files_check_end(Request *request)
{
    Handle *handle = request_handle(&request->file);
    return read_pass_check_end(&handle->pass, handle->node, fuse_req_ctx(request->req)->pid);
}

static void give_up_save(Request *request, int error)
{
    draft_fail(request->mount->cache, request->node, error);
    /* The kernel has put the refused bytes in its own page. */
    pages_outdate(request->node);
    push_soon(request->mount->pusher);
}

static int handle_write(Request *request)
{
    Handle *handle = request_handle(&request->file);
    Node *node = handle->node;
    request->on_failure = give_up_save;
    int result = pointers_need(request);
    if (!result)
        result = request_admit(request, node, request->size);
    if (result)
        return result;
    /* The kernel's idea of the end may be older than ours. */
    bool appends = (request->file.flags & O_APPEND) && !request->file.writepage;
    ChangeFlags flags = appends ? CHANGE_APPENDS : take_unseen_flags(handle);
    guint64 offset = appends ? node->attr.size : (guint64)request->offset;
    result = pointers_take(request, offset + request->size)
                 ? pointers_write(request, flags)
                 : draft_write(request->mount->cache, node, request->bytes, request->size, offset,
                               flags);
    if (result)
        return result;
    push_soon(request->mount->pusher);
    fuse_reply_write(request->req, request->size);
    return 0;
}

static void on_write(fuse_req_t req, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_write, id, .bytes = bytes, .size = size, .offset = offset,
                           .file = *file});
}

static int resize(Request *request, guint64 size, ChangeFlags flags)
{
    return pointers_take(request, size)
               ? pointers_truncate(request, size, flags)
               : draft_truncate(request->mount->cache, request->node, size, flags);
}

int files_truncate(Request *request, guint64 size)
{
    Cache *cache = request->mount->cache;
    Node *node = request->node;
    Handle *handle = request_handle(&request->file);
    if (handle)
        return resize(request, size, take_unseen_flags(handle));
    open_file_acquire(cache, node, true);
    int result =
        resize(request, size, shown_has_unseen_writes(cache->shown, node) ? CHANGE_OVER_UNSEEN : 0);
    if (!result)
        result = draft_flush(cache, node);
    open_file_release(cache, node, true);
    return result;
}

/* The sandbox's disk must have the room now, but nothing is reserved there. */
static int handle_fallocate(Request *request)
{
    if (request->allocate_mode & ~FALLOC_FL_KEEP_SIZE)
        return -EOPNOTSUPP;
    guint64 end = (guint64)request->offset + request->size;
    guint64 growth = end - MIN(end, request->node->attr.size);
    int result = growth ? request_check_database_file(request) : 0;
    if (!result && growth)
        result = request_admit(request, request->node, growth);
    if (!result && growth && !request->allocate_mode) {
        result = files_truncate(request, end);
        push_soon(request->mount->pusher);
    }
    return result ? result : request_reply_ok(request);
}

static void on_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_fallocate, id, .size = (gsize)length, .offset = offset,
                           .allocate_mode = mode, .file = *file});
}

static int handle_fsync(Request *request)
{
    const OpenFile *file = request->node->open;
    if (file && file->failure)
        return file->failure;
    int result = git_locks_take(request_as_git(request), tree_visible_name(request->node));
    if (!result)
        result = git_locks_make_plain(request->mount->git_locks, tree_visible_name(request->node));
    if (result || request->node->is_local)
        return result ? result : request_reply_ok(request);
    request->barrier = (Barrier){.file = request->node->id,
                                 .durable = true,
                                 .sid = lineage_session(fuse_req_ctx(request->req)->pid)};
    return request_await_barrier(request, request_reply_flushed);
}

static void on_fsync(fuse_req_t req, fuse_ino_t id, int only_data, struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_fsync, id});
}

/* Whether this closes only a copy of the descriptor, in the middle of a save. For `command > f` the
 * shell closes one before any write, and each child of the command closes another. */
static bool is_mid_save(const Request *request, const Handle *handle)
{
    const Mount *mount = request->mount;
    const Node *node = handle->node;
    const Change *draft = node->open->draft;
    bool is_save = node->open->spill_to ||
                   (draft && draft->kind == CHANGE_PUT && !(draft->flags & CHANGE_APPENDS));
    bool is_childs = fuse_req_ctx(request->req)->pid != handle->opener && !mount->options->sync;
    if (!is_save || node->open->writers != 1 || (node->attr.size && !is_childs))
        return false;
    g_autofree char *path = tree_entry_path(mount->cache->tree, tree_visible_name(node));
    g_autofree char *local =
        path ? g_strconcat(mount_place_for(mount, handle->opener), path + 1, NULL) : NULL;
    return local && caller_is_writing(handle->opener, local);
}

static void give_up_spill(Request *request, int error)
{
    const Base *file = request->node->base;
    const Change *first = file && file->changes.head ? file->changes.head->data : NULL;
    if (first && first->error == EIO)
        spill_discard(request->mount->cache, request->node);
    push_soon(request->mount->pusher);
}

static int handle_flush(Request *request)
{
    const Handle *handle = request_handle(&request->file);
    Node *node = handle->node;
    /* Closing any descriptor of a file gives up its process's fcntl locks on that. */
    LocalLock all = {request->file.lock_owner, {0, G_MAXUINT64}};
    if (locks_unlock(request->mount->locks, node, false, &all) != 0 && handle->writes)
        return -EIO;
    if (!handle->writes && !(node->open->draft && !node->open->writers))
        return request_reply_ok(request);
    if (node->open->failure)
        return node->open->failure;
    if (node->is_local || is_mid_save(request, handle))
        return request_reply_ok(request);
    if (request->mount->options->sync)
        return handle_fsync(request);
    request->on_failure = give_up_save;
    bool spilled = node->open->spill_to != NULL;
    int result = draft_flush(request->mount->cache, node);
    push_soon(request->mount->pusher);
    /* The sandbox has the only copy of its start, under a name that anything there may remove. */
    if (!result && spilled && !spill_is_backed(node)) {
        request->on_failure = give_up_spill;
        request->barrier = (Barrier){.file = node->id};
        return request_await_barrier(request, request_reply_ok);
    }
    return result ? result : request_reply_ok(request);
}

static void on_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    request_run(&(Request){req, handle_flush, id, .file = *file});
}

static void on_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    close_handle(fuse_req_userdata(req), request_handle(file));
    fuse_reply_err(req, 0);
}

void files_register(struct fuse_lowlevel_ops *operations)
{
    operations->open = on_open;
    operations->create = on_create;
    operations->read = on_read;
    operations->write = on_write;
    operations->fallocate = on_fallocate;
    operations->fsync = on_fsync;
    operations->flush = on_flush;
    operations->release = on_release;
}
