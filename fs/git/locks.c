#include "fs/git/locks.h"

#include "cache/write/draft.h"
#include "cache/write/edit.h"
#include "cache/write/open_file.h"
#include "cache/write/shown.h"
#include "fs/base/lineage.h"
#include "fs/base/text.h"
#include "fs/git/index.h"
#include "fs/git/layout.h"
#include "fs/push/barrier.h"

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
} LockedName;

typedef struct {
    Entry *entry; /* pinned */
    pid_t owner;  /* a process */
    LockState state;
    LockedName names[2];
    guint name_count; /* zero for a GIT_LOCK_SCRATCH */
    Barrier barrier;
    guint64 taken_tick;
    const void *waiter;
} GitLock;

struct GitLocks {
    Cache *cache;
    Session *session;
    Scanner *scanner;
    Fetcher *fetcher;
    Pusher *pusher;
    GQueue granted; /* the locks that are not yet the sandbox's */
};

GitLocks *git_locks_new(Session *session, Scanner *scanner, Fetcher *fetcher, Pusher *pusher)
{
    return g_memdup2(&(GitLocks){session->cache, session, scanner, fetcher, pusher},
                     sizeof(GitLocks));
}

static GitLock *find_lock(const GitLocks *git, const Entry *entry)
{
    for (const GList *item = git->granted.head; item; item = item->next) {
        if (((const GitLock *)item->data)->entry == entry)
            return item->data;
    }
    return NULL;
}

static void add_name(GitLock *lock, Node *directory, char *name)
{
    Node *file = tree_child(directory, name);
    lock->names[lock->name_count++] = (LockedName){
        tree_hold(directory), file ? tree_hold(file) : NULL, name, file ? file->edits : 0};
}

Node *git_locks_grant(GitCaller caller, Node *parent, const char *name, guint32 mode)
{
    Cache *cache = caller.git->cache;
    GitLockKind kind = git_lock_kind(parent, name);
    if (kind == GIT_LOCK_NONE)
        return NULL;
    Node *node = edit_make_local(cache, parent, name, S_IFREG | (mode & 07777));
    GitLock *lock = g_new(GitLock, 1);
    *lock = (GitLock){tree_pin(node->names), lineage_process(caller.thread)};
    g_queue_push_tail(&caller.git->granted, lock);
    if (kind == GIT_LOCK_SHARED)
        add_name(lock, parent, git_locked_by(name));
    Node *repository = git_directory(parent);
    if (kind != GIT_LOCK_SHARED || parent == repository)
        return node;
    /* A ref without a file may be changed, and packed again. And `git branch -d` decides before it
     * locks, so a version that has come since must not count as read. */
    const Node *ref = lock->names[0].file;
    if (!ref)
        add_name(lock, repository, g_strdup(GIT_PACKED_REFS));
    else if (shown_has_unseen_writes(cache->shown, ref))
        lock->state = LOCK_REFUSED;
    return node;
}

static void forget(GitLocks *git, GitLock *lock)
{
    Tree *tree = git->cache->tree;
    g_queue_remove(&git->granted, lock);
    for (LockedName *locked = lock->names; locked < lock->names + lock->name_count; locked++) {
        if (locked->file)
            tree_release(tree, locked->file);
        tree_release(tree, locked->directory);
        g_free(locked->name);
    }
    tree_unpin(tree, lock->entry);
    g_free(lock);
}

void git_locks_free(GitLocks *git)
{
    while (git->granted.head)
        forget(git, git->granted.head->data);
    g_free(git);
}

void git_locks_release(GitLocks *git, const Entry *entry)
{
    GitLock *lock = find_lock(git, entry);
    if (lock)
        forget(git, lock);
}

static bool has_lost_directory(const GitLocks *git, const GitLock *lock)
{
    for (const Entry *entry = lock->entry; entry; entry = entry->parent->names) {
        if (session_failure(git->session, entry->parent) == -ESTALE)
            return true;
    }
    return false;
}

void git_locks_drop_homeless(GitLocks *git)
{
    for (GList *item = git->granted.head, *next; item; item = next) {
        GitLock *lock = item->data;
        const Node *file = lock->entry->node;
        next = item->next;
        if (file && file->is_local && has_lost_directory(git, lock) &&
            edit_remove(git->cache, lock->entry) == 0)
            forget(git, lock);
    }
}

/* The name stays ours, or git would go on to remove the sandbox's lock. */
static void refuse(GitLocks *git, GitLock *lock)
{
    Entry *entry = lock->entry;
    lock->state = LOCK_REFUSED;
    if (entry->node && !entry->node->is_local && edit_remove(git->cache, entry) == 0)
        edit_make_local(git->cache, entry->parent, entry->name, S_IFREG | 0644);
    push_soon(git->pusher);
}

void git_locks_give_up(GitCaller caller)
{
    for (const GList *item = caller.git->granted.head; item; item = item->next) {
        GitLock *lock = item->data;
        if (lock->waiter == caller.request)
            refuse(caller.git, lock);
    }
}

/* `index` is in the tree. Returns MUST_WAIT or a negative errno if it cannot tell yet. */
static int compare_indexes(GitLocks *git, Node *index, Node *other, bool *are_same)
{
    *are_same = false;
    if (index->attr.size != other->attr.size)
        return 0;
    int result = fetch_need(git->fetcher, index, (Range){0, index->attr.size}, 0);
    g_autoptr(GBytes) one = result ? NULL : cache_bytes(git->cache, index);
    g_autoptr(GBytes) two = result ? NULL : cache_bytes(git->cache, other);
    *are_same = one && two && git_index_is_same(one, two);
    return result;
}

static int check_name(GitLocks *git, const LockedName *locked, pid_t process)
{
    Node *file = tree_child(locked->directory, locked->name);
    if (file == locked->file)
        return !file || file->edits == locked->edits ? 0 : -EBUSY;
    /* A `git status` in the sandbox rewrites the index, and changes nothing. */
    bool are_same = false;
    int result = locked->file && git_is_index(tree_entry(locked->directory, locked->name))
                     ? compare_indexes(git, file, locked->file, &are_same)
                     : 0;
    if (are_same)
        shown_note_file(git->cache->shown, file, process);
    return result == MUST_WAIT ? result : are_same ? 0 : -EBUSY;
}

static int check_names(GitLocks *git, const GitLock *lock)
{
    int result = 0;
    for (guint i = 0; i < lock->name_count && !result; i++) {
        const LockedName *locked = &lock->names[i];
        if (lock->state == LOCK_CHECKING)
            result = scanner_need_newer(git->scanner, locked->directory, lock->taken_tick);
        if (!result)
            result = check_name(git, locked, lock->owner);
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
static int check_granted(GitLocks *git, GitLock *lock)
{
    return lock->state == LOCK_REFUSED   ? -EBUSY
           : lock->state == LOCK_GRANTED ? check_names(git, lock)
                                         : 0;
}

static int await_taking(GitLocks *git, GitLock *lock)
{
    int result = lock->state == LOCK_ASKING ? barrier_check(git->pusher, &lock->barrier, NULL) : 0;
    if (!result && lock->state == LOCK_ASKING) {
        lock->state = LOCK_CHECKING;
        lock->taken_tick = git->session->valid_after;
    }
    return result == -EEXIST ? -EBUSY : result ? result : check_names(git, lock);
}

/* One barrier covers them all, so that they leave in one batch. */
static int ask_for(GitLocks *git, const GPtrArray *locks)
{
    Journal *journal = git->cache->journal;
    Barrier barrier = {.after = journal_next_number(journal)};
    int result = 0;
    for (guint i = 0; i < locks->len && !result; i++) {
        if (((const GitLock *)locks->pdata[i])->state == LOCK_GRANTED)
            result = publish(git->cache, locks->pdata[i], CHANGE_EXCLUSIVE);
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

static void log_refusal(const GitLocks *git, const GitLock *lock)
{
    g_autofree char *path = tree_entry_path(git->cache->tree, lock->entry);
    g_autofree char *shown = text_printable(path ? change_shown_path(path) : lock->entry->name);
    g_message("git in the sandbox got in the way of %s; run the command again", shown);
}

/* They stay local, and what git renames them to is saved like any file. */
static int take_offline(GitLocks *git, const GPtrArray *locks)
{
    for (guint i = 0; i < locks->len; i++) {
        GitLock *lock = locks->pdata[i];
        lock->waiter = NULL;
        if (lock->state != LOCK_GRANTED)
            forget(git, lock);
    }
    return 0;
}

static int take_all(GitCaller caller, pid_t owner)
{
    GitLocks *git = caller.git;
    g_autoptr(GPtrArray) locks = g_ptr_array_new();
    for (const GList *item = git->granted.head; item; item = item->next) {
        GitLock *lock = item->data;
        if (lock->owner == owner && lock->name_count) {
            lock->waiter = caller.request;
            g_ptr_array_add(locks, lock);
        }
    }
    if (!locks->len)
        return 0;
    int result = 0;
    for (guint i = 0; i < locks->len && !result; i++)
        result = check_granted(git, locks->pdata[i]);
    if (!result && session_is_offline(git->session))
        return take_offline(git, locks);
    if (!result)
        result = ask_for(git, locks);
    for (guint i = 0; i < locks->len && !result; i++)
        result = await_taking(git, locks->pdata[i]);
    if (result == -EBUSY && ((const GitLock *)locks->pdata[0])->state != LOCK_REFUSED)
        log_refusal(git, locks->pdata[0]);
    for (guint i = 0; i < locks->len && !result; i++)
        forget(git, locks->pdata[i]);
    return result;
}

int git_locks_admit(GitCaller caller, Node *parent, const char *name)
{
    if (git_directory(parent))
        push_linger(caller.git->pusher);
    if (!caller.git->granted.head)
        return 0;
    g_autofree char *lock_name = git_lock_for(name);
    const GitLock *lock = find_lock(caller.git, tree_entry(parent, lock_name));
    if (lock && lock->name_count)
        return take_all(caller, lock->owner);
    /* A command must fail before it has changed the working tree, or removed a ref's log. */
    bool is_shared = !git_directory(parent) ||
                     (!git_is_lock(name) && git_lock_kind(parent, lock_name) == GIT_LOCK_SHARED);
    return is_shared ? take_all(caller, lineage_process(caller.thread)) : 0;
}

int git_locks_take(GitCaller caller, const Entry *entry)
{
    const GitLock *lock = find_lock(caller.git, entry);
    return lock && lock->name_count ? take_all(caller, lock->owner) : 0;
}

int git_locks_take_for_hook(GitCaller caller)
{
    GitLocks *git = caller.git;
    if (!git->granted.head)
        return 0;
    g_autoptr(GArray) lineage = lineage_of(caller.thread);
    int result = 0;
    for (guint i = 0; i < lineage->len && !result; i++)
        result = take_all(caller, g_array_index(lineage, pid_t, i));
    for (GList *item = git->granted.head, *next; item && !result; item = next) {
        const GitLock *lock = item->data;
        next = item->next;
        if (lineage_has(lineage, lock->owner))
            result = git_locks_make_plain(git, lock->entry);
    }
    return result;
}

int git_locks_make_plain(GitLocks *git, const Entry *entry)
{
    GitLock *lock = find_lock(git, entry);
    if (!lock || lock->state != LOCK_GRANTED)
        return lock ? -EBUSY : 0;
    int result = publish(git->cache, lock, 0);
    forget(git, lock);
    push_soon(git->pusher);
    return result;
}

int git_locks_refresh(GitLocks *git, Entry *from, Entry *to, bool *is_done)
{
    GitLock *lock = find_lock(git, from);
    if (!lock || lock->state != LOCK_GRANTED || !git_is_index(to))
        return 0;
    Node *index = to->node;
    Node *node = from->node;
    bool are_same = false;
    int result = compare_indexes(git, index, node, &are_same);
    if (!are_same)
        return result;
    g_autoptr(GBytes) old = cache_bytes(git->cache, index);
    g_autoptr(GBytes) new = cache_bytes(git->cache, node);
    bool is_news = old && new && !g_bytes_equal(old, new);
    if (is_news && index->base && index->base->changes.length &&
        !session_is_offline(git->session)) {
        lock->barrier.file = index->id;
        result = barrier_check(git->pusher, &lock->barrier, NULL);
    }
    if (result)
        return result;
    if (is_news && !index->base)
        git_index_keep(git->cache, index, new);
    tree_hold(node);
    result = edit_remove(git->cache, from);
    /* The kernel now takes it for the index. As a replaced file, it makes the kernel look again. */
    node->unlinked = false;
    if (!node->open)
        content_clear(node->content);
    tree_release(git->cache->tree, node);
    forget(git, lock);
    *is_done = true;
    return result;
}
