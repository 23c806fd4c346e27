#include "fs/mount/git_locks.h"

#include "cache/backlog/draft.h"
#include "cache/backlog/edit.h"
#include "cache/backlog/open_file.h"
#include "cache/backlog/refreshed.h"
#include "cache/tree/programs.h"
#include "fs/base/text.h"

#include <errno.h>

/* A lock that has passed CHECKING is an ordinary file, and is no longer listed. */
typedef enum {
    LOCK_GRANTED,  /* a local file */
    LOCK_ASKING,   /* on its way to the sandbox */
    LOCK_CHECKING, /* held there, while its files are compared */
    LOCK_REFUSED,  /* a local file again, for git to remove */
} LockState;

/* A name as it was when the lock was granted. The nodes are held. */
typedef struct {
    Node *directory, *file;
    char *name;
    guint32 edits;
} Guard;

typedef struct {
    Entry *entry; /* pinned */
    pid_t owner;
    LockState state;
    Guard guards[2];
    guint guard_count; /* zero for a GIT_LOCK_SCRATCH */
    Barrier barrier;
    guint64 taken_tick;
    fuse_req_t waiter;
} GitLock;

static GitLock *find_lock(const Mount *mount, const Entry *entry)
{
    for (const GList *item = mount->git_locks.head; item; item = item->next) {
        if (((const GitLock *)item->data)->entry == entry)
            return item->data;
    }
    return NULL;
}

static void add_guard(GitLock *lock, Node *directory, char *name)
{
    Node *file = tree_child(directory, name);
    lock->guards[lock->guard_count++] =
        (Guard){tree_hold(directory), file ? tree_hold(file) : NULL, name, file ? file->edits : 0};
}

Node *git_locks_grant(Request *request, bool writes)
{
    Cache *cache = request->mount->cache;
    Node *parent = request->node;
    GitLockKind kind = programs_git_lock_kind(parent, request->name);
    if (kind == GIT_LOCK_NONE)
        return NULL;
    Node *node = edit_make_local(cache, parent, request->name, S_IFREG | (request->mode & 07777));
    open_file_acquire(cache, node, writes);
    GitLock *lock = g_new(GitLock, 1);
    *lock = (GitLock){tree_pin(node->names), fuse_req_ctx(request->req)->pid};
    g_queue_push_tail(&request->mount->git_locks, lock);
    if (kind == GIT_LOCK_GUARD)
        add_guard(lock, parent, programs_locked_by(request->name));
    Node *git = programs_git_directory(parent);
    if (kind != GIT_LOCK_GUARD || parent == git)
        return node;
    /* A ref without a file may be changed, and packed again. And `git branch -d` decides before it
     * locks, so a version that has come since must not count as read. */
    const Node *ref = lock->guards[0].file;
    if (!ref)
        add_guard(lock, git, g_strdup(PROGRAMS_PACKED_REFS));
    else if (shown_is_behind(cache->shown, ref))
        lock->state = LOCK_REFUSED;
    return node;
}

static void forget(Mount *mount, GitLock *lock)
{
    Tree *tree = mount->cache->tree;
    g_queue_remove(&mount->git_locks, lock);
    for (Guard *guard = lock->guards; guard < lock->guards + lock->guard_count; guard++) {
        if (guard->file)
            tree_release(tree, guard->file);
        tree_release(tree, guard->directory);
        g_free(guard->name);
    }
    tree_unpin(tree, lock->entry);
    g_free(lock);
}

void git_locks_release(Mount *mount, const Entry *entry)
{
    GitLock *lock = find_lock(mount, entry);
    if (lock)
        forget(mount, lock);
}

void git_locks_release_all(Mount *mount)
{
    while (mount->git_locks.head)
        forget(mount, mount->git_locks.head->data);
}

static bool has_lost_directory(const Mount *mount, const GitLock *lock)
{
    for (const Entry *entry = lock->entry; entry; entry = entry->parent->names) {
        if (pull_failure(mount->pull, entry->parent) == -ESTALE)
            return true;
    }
    return false;
}

void git_locks_drop_homeless(Mount *mount)
{
    for (GList *item = mount->git_locks.head, *next; item; item = next) {
        GitLock *lock = item->data;
        const Node *file = lock->entry->node;
        next = item->next;
        if (file && file->is_local && has_lost_directory(mount, lock) &&
            edit_remove(mount->cache, lock->entry) == 0)
            forget(mount, lock);
    }
}

/* The name stays ours, or git would go on to remove the sandbox's lock. */
static void refuse(Mount *mount, GitLock *lock)
{
    Entry *entry = lock->entry;
    lock->state = LOCK_REFUSED;
    if (entry->node && !entry->node->is_local && edit_remove(mount->cache, entry) == 0)
        edit_make_local(mount->cache, entry->parent, entry->name, S_IFREG | 0644);
    push_soon(mount->pusher);
}

static void refuse_awaited(Request *request, int error)
{
    for (const GList *item = request->mount->git_locks.head; item; item = item->next) {
        GitLock *lock = item->data;
        if (lock->waiter == request->req)
            refuse(request->mount, lock);
    }
}

/* `index` is in the tree. Returns MUST_WAIT or a negative errno if it cannot tell yet. */
static int compare_indexes(Mount *mount, Node *index, Node *other, bool *are_same)
{
    *are_same = false;
    if (index->attr.size != other->attr.size)
        return 0;
    int result = fetch_need(mount->fetcher, index, (Range){0, index->attr.size}, 0);
    g_autoptr(GBytes) one = result ? NULL : cache_bytes(mount->cache, index);
    g_autoptr(GBytes) two = result ? NULL : cache_bytes(mount->cache, other);
    *are_same = one && two && programs_same_git_index(one, two);
    return result;
}

static int check_guard(Mount *mount, const Guard *guard, pid_t process)
{
    Node *file = tree_child(guard->directory, guard->name);
    if (file == guard->file)
        return !file || file->edits == guard->edits ? 0 : -EBUSY;
    /* A `git status` in the sandbox rewrites the index, and changes nothing. */
    bool are_same = false;
    int result = guard->file && programs_is_git_index(tree_entry(guard->directory, guard->name))
                     ? compare_indexes(mount, file, guard->file, &are_same)
                     : 0;
    if (are_same)
        shown_note_file(mount->cache->shown, file, process);
    return result == MUST_WAIT ? result : are_same ? 0 : -EBUSY;
}

static int check_guards(Mount *mount, const GitLock *lock)
{
    int result = 0;
    for (guint i = 0; i < lock->guard_count && !result; i++) {
        const Guard *guard = &lock->guards[i];
        if (lock->state == LOCK_CHECKING)
            result = scanner_need_newer(mount->scanner, guard->directory, lock->taken_tick);
        if (!result)
            result = check_guard(mount, guard, lock->owner);
    }
    return result;
}

static int publish(Cache *cache, const GitLock *lock, ChangeFlags flags)
{
    Node *node = lock->entry->node;
    if (!node)
        return -ESTALE;
    open_file_acquire(cache, node, true);
    int result = draft_publish(cache, lock->entry, flags);
    open_file_release(cache, node, true);
    return result;
}

/* What the cache already knows to fail costs no call, and takes no lock. */
static int check_granted(Mount *mount, GitLock *lock)
{
    return lock->state == LOCK_REFUSED   ? -EBUSY
           : lock->state == LOCK_GRANTED ? check_guards(mount, lock)
                                         : 0;
}

static int await_taking(Mount *mount, GitLock *lock)
{
    int result =
        lock->state == LOCK_ASKING ? barrier_check(mount->pusher, &lock->barrier, NULL) : 0;
    if (!result && lock->state == LOCK_ASKING) {
        lock->state = LOCK_CHECKING;
        lock->taken_tick = mount->pull->valid_after;
    }
    return result == -EEXIST ? -EBUSY : result ? result : check_guards(mount, lock);
}

/* One barrier covers them all, so that they leave in one batch. */
static int ask_for(Mount *mount, const GPtrArray *locks)
{
    Journal *journal = mount->cache->journal;
    Barrier barrier = {.after = journal_next_number(journal)};
    int result = 0;
    mount_set_busy(mount, true);
    for (guint i = 0; i < locks->len && !result; i++) {
        if (((const GitLock *)locks->pdata[i])->state == LOCK_GRANTED)
            result = publish(mount->cache, locks->pdata[i], CHANGE_EXCLUSIVE);
    }
    barrier.asked_at = journal_next_number(journal);
    for (guint i = 0; i < locks->len && !result; i++) {
        GitLock *lock = locks->pdata[i];
        if (lock->state == LOCK_GRANTED) {
            lock->state = LOCK_ASKING;
            lock->barrier = barrier;
        }
    }
    return result;
}

static void log_refusal(const Mount *mount, const GitLock *lock)
{
    g_autofree char *path = tree_entry_path(mount->cache->tree, lock->entry);
    g_autofree char *shown = text_printable(path ? change_shown_path(path) : lock->entry->name);
    g_message("git in the sandbox got in the way of %s; run the command again", shown);
}

static int take_all(Request *request, pid_t owner)
{
    Mount *mount = request->mount;
    g_autoptr(GPtrArray) locks = g_ptr_array_new();
    for (const GList *item = mount->git_locks.head; item; item = item->next) {
        GitLock *lock = item->data;
        if (lock->owner == owner && lock->guard_count) {
            lock->waiter = request->req;
            g_ptr_array_add(locks, lock);
        }
    }
    if (!locks->len)
        return 0;
    request->on_failure = refuse_awaited;
    request->waits_on_push = true;
    int result = 0;
    for (guint i = 0; i < locks->len && !result; i++)
        result = check_granted(mount, locks->pdata[i]);
    if (!result)
        result = ask_for(mount, locks);
    for (guint i = 0; i < locks->len && !result; i++)
        result = await_taking(mount, locks->pdata[i]);
    if (result == -EBUSY && ((const GitLock *)locks->pdata[0])->state != LOCK_REFUSED)
        log_refusal(mount, locks->pdata[0]);
    for (guint i = 0; i < locks->len && !result; i++)
        forget(mount, locks->pdata[i]);
    return result;
}

int git_locks_admit(Request *request, Node *parent, const char *name)
{
    if (programs_git_directory(parent))
        push_linger(request->mount->pusher);
    if (!request->mount->git_locks.head)
        return 0;
    g_autofree char *lock_name = programs_lock_for(name);
    const GitLock *lock = find_lock(request->mount, tree_entry(parent, lock_name));
    if (lock && lock->guard_count)
        return take_all(request, lock->owner);
    /* A command must fail before it has changed the working tree, or removed a ref's log. */
    bool is_shared =
        !programs_git_directory(parent) ||
        (!programs_is_lock(name) && programs_git_lock_kind(parent, lock_name) == GIT_LOCK_GUARD);
    return is_shared ? take_all(request, fuse_req_ctx(request->req)->pid) : 0;
}

int git_locks_take(Request *request, const Entry *entry)
{
    const GitLock *lock = find_lock(request->mount, entry);
    return lock && lock->guard_count ? take_all(request, lock->owner) : 0;
}

int git_locks_make_plain(Mount *mount, const Entry *entry)
{
    GitLock *lock = find_lock(mount, entry);
    if (!lock || lock->state != LOCK_GRANTED)
        return lock ? -EBUSY : 0;
    int result = publish(mount->cache, lock, 0);
    forget(mount, lock);
    push_soon(mount->pusher);
    return result;
}

int git_locks_refresh(Request *request, Entry *from, Entry *to, bool *is_done)
{
    Mount *mount = request->mount;
    GitLock *lock = find_lock(mount, from);
    if (!lock || lock->state != LOCK_GRANTED || !programs_is_git_index(to))
        return 0;
    Node *index = to->node;
    Node *node = from->node;
    bool are_same = false;
    int result = compare_indexes(mount, index, node, &are_same);
    if (!are_same)
        return result;
    g_autoptr(GBytes) old = cache_bytes(mount->cache, index);
    g_autoptr(GBytes) new = cache_bytes(mount->cache, node);
    bool is_news = old && new && !g_bytes_equal(old, new);
    if (is_news && index->base && index->base->changes.length) {
        request->waits_on_push = true;
        lock->barrier.file = index->id;
        result = barrier_check(mount->pusher, &lock->barrier, NULL);
    }
    if (result)
        return result;
    if (is_news && !index->base)
        refreshed_keep(mount->cache, index, new);
    tree_hold(node);
    result = edit_remove(mount->cache, from);
    /* The kernel now takes it for the index. As a replaced file, it makes the kernel look again. */
    node->unlinked = false;
    if (!node->open)
        content_clear(node->content);
    tree_release(mount->cache->tree, node);
    forget(mount, lock);
    *is_done = true;
    return result;
}
