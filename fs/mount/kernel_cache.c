#include "fs/mount/kernel_cache.h"

#include "fs/base/clock.h"
#include "fs/mount/notifier.h"

/* Linux 6.2. Before it, a name could only be dropped, with whatever was mounted on it. */
#define PROTOCOL_TO_EXPIRE 38
/* GLib's timers stand still in a suspend, so the clock is read this often. */
#define CHECK_INTERVAL (250 * MILLISECOND)
#define LONGEST_CHECK_GAP (2 * SECOND)
/* A process may get its answer to a lookup only after the name has been expired, and then makes it
 * valid again. So what was lent this recently is expired once more, this much later. */
#define RACE_TIME SECOND

struct KernelCache {
    Session *session;
    const Lease *lease;
    struct fuse_session *fuse;
    bool can_expire;
    Notifier *notifier;
    GHashTable *directories; /* the ids of those whose entries the kernel may have */
    GHashTable *jobs;        /* not sent yet, by the directory's id */
    GString *repeats;
    guint idle, check_timer, repeat_timer;
    gint64 told_at, checked_at;
    gint64 least_left; /* of the listings' time, as of that check */
};

static void free_job(gpointer job)
{
    g_string_free(job, TRUE);
}

KernelCache *kernel_cache_new(Session *session, const Lease *lease, struct fuse_session *fuse,
                              unsigned protocol)
{
    KernelCache kernel = {
        session,
        lease,
        fuse,
        protocol >= PROTOCOL_TO_EXPIRE,
        .directories = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
        .jobs = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, free_job),
        .repeats = g_string_new(NULL),
    };
    return g_memdup2(&kernel, sizeof kernel);
}

void kernel_cache_free(KernelCache *kernel)
{
    g_clear_handle_id(&kernel->idle, g_source_remove);
    g_clear_handle_id(&kernel->check_timer, g_source_remove);
    g_clear_handle_id(&kernel->repeat_timer, g_source_remove);
    g_clear_pointer(&kernel->notifier, notifier_free);
    g_hash_table_destroy(kernel->directories);
    g_hash_table_destroy(kernel->jobs);
    free_job(kernel->repeats);
    g_free(kernel);
}

static void expire_directory(KernelCache *kernel, Node *directory, bool even_unlent);

static void expire_everything(gpointer node, gpointer kernel)
{
    if (((Node *)node)->directory)
        expire_directory(kernel, node, true);
}

static void on_notified(bool has_died, gpointer data)
{
    KernelCache *kernel = data;
    kernel->told_at = clock_now();
    if (has_died) {
        g_message("the process that updates the kernel's cache has ended, so that cache is off");
        g_clear_pointer(&kernel->notifier, notifier_free);
        if (kernel->can_expire)
            tree_each(kernel->session->cache->tree, expire_everything, kernel);
        kernel->can_expire = false;
    }
    session_wake(kernel->session);
}

static gboolean on_check_timer(gpointer data);

/* It runs for as long as the kernel has anything that may have to be expired. */
static bool need_notifier(KernelCache *kernel)
{
    if (!kernel->notifier)
        kernel->notifier = notifier_new(fuse_session_fd(kernel->fuse), on_notified, kernel);
    if (!kernel->check_timer)
        kernel->check_timer = clock_after(CHECK_INTERVAL, on_check_timer, kernel);
    kernel->can_expire &= kernel->notifier != NULL;
    return kernel->notifier != NULL;
}

static gboolean on_repeat_timer(gpointer data)
{
    KernelCache *kernel = data;
    kernel->repeat_timer = 0;
    if (need_notifier(kernel))
        notifier_send(kernel->notifier, kernel->repeats);
    g_string_truncate(kernel->repeats, 0);
    return G_SOURCE_REMOVE;
}

static void send_jobs(KernelCache *kernel)
{
    g_clear_handle_id(&kernel->idle, g_source_remove);
    GHashTableIter jobs;
    g_hash_table_iter_init(&jobs, kernel->jobs);
    for (gpointer job; g_hash_table_iter_next(&jobs, NULL, &job); g_hash_table_iter_remove(&jobs)) {
        if (need_notifier(kernel))
            notifier_send(kernel->notifier, job);
    }
    if (kernel->repeats->len && !kernel->repeat_timer)
        kernel->repeat_timer = clock_after(RACE_TIME, on_repeat_timer, kernel);
}

static gboolean on_idle(gpointer data)
{
    KernelCache *kernel = data;
    kernel->idle = 0;
    send_jobs(kernel);
    return G_SOURCE_REMOVE;
}

static GString *job_for(KernelCache *kernel, const Node *node)
{
    GString *job = g_hash_table_lookup(kernel->jobs, &node->id);
    if (!job)
        g_hash_table_insert(kernel->jobs, g_memdup2(&node->id, sizeof node->id),
                            job = g_string_new(NULL));
    if (!kernel->idle)
        kernel->idle = g_idle_add_full(G_PRIORITY_DEFAULT, on_idle, kernel, NULL);
    return job;
}

static bool may_race(const Entry *entry)
{
    return entry && clock_now() - entry->parent->directory->in_kernel_at < RACE_TIME;
}

void kernel_cache_expire_name(KernelCache *kernel, Entry *entry)
{
    entry->in_kernel = false;
    if (entry->node)
        entry->node->was_in_kernel = true;
    notifier_add_name(job_for(kernel, entry->parent), entry->parent->id, entry->name);
    if (may_race(entry))
        notifier_add_name(kernel->repeats, entry->parent->id, entry->name);
}

/* A program that keeps the directory open would otherwise go on reading that, after a rewind. */
static void expire_listing(KernelCache *kernel, Node *node)
{
    if (!node->directory || !node->directory->kernel_listing)
        return;
    node->directory->kernel_listing = 0;
    notifier_add_node(job_for(kernel, node), node->id, true);
}

/* This never blocks, so the next stat asks, whatever becomes of the name. */
void kernel_cache_expire_attributes(KernelCache *kernel, Node *node)
{
    node->in_kernel = false;
    expire_listing(kernel, node);
    fuse_lowlevel_notify_inval_inode(kernel->fuse, node->id, -1, 0);
    if (may_race(node->names))
        notifier_add_node(kernel->repeats, node->id, false);
}

static void expire_directory(KernelCache *kernel, Node *directory, bool even_unlent)
{
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, directory->directory->entries);
    for (gpointer value; g_hash_table_iter_next(&entries, NULL, &value);) {
        Entry *entry = value;
        if (entry->node && entry->node->in_kernel)
            kernel_cache_expire_attributes(kernel, entry->node);
        if (entry->in_kernel || even_unlent)
            kernel_cache_expire_name(kernel, entry);
    }
    directory->directory->in_kernel_at = 0;
    expire_listing(kernel, directory);
}

void kernel_cache_expire_entries(KernelCache *kernel, Node *directory)
{
    expire_directory(kernel, directory, false);
}

bool kernel_cache_drop_pages(KernelCache *kernel, const Node *file)
{
    if (need_notifier(kernel))
        notifier_add_node(job_for(kernel, file), file->id, true);
    return kernel->notifier != NULL;
}

/* What is shown may be as old as the ttl and one call, so the scan that is under way is awaited. */
static bool is_fresh(KernelCache *kernel, const Node *directory)
{
    const Session *session = kernel->session;
    gint64 left = session_time_left(session, directory, session->invalidated);
    kernel->least_left = MIN(kernel->least_left, left);
    return left > 0 || (left < 0 && lease_is_scanning(kernel->lease) &&
                        -left < CHECK_INTERVAL + carrier_health(session->carrier).round_trip);
}

void kernel_cache_advance(KernelCache *kernel)
{
    kernel->checked_at = clock_now();
    kernel->least_left = LONGEST_CHECK_GAP;
    GHashTableIter ids;
    g_hash_table_iter_init(&ids, kernel->directories);
    for (gpointer id; g_hash_table_iter_next(&ids, &id, NULL);) {
        Node *directory = tree_find(kernel->session->cache->tree, *(const guint64 *)id);
        if (directory && directory->directory->in_kernel_at &&
            attr_allows(&directory->attr, R_OK | X_OK) && is_fresh(kernel, directory))
            continue;
        if (directory)
            kernel_cache_expire_entries(kernel, directory);
        g_hash_table_iter_remove(&ids);
    }
    send_jobs(kernel);
}

static gboolean on_check_timer(gpointer data)
{
    KernelCache *kernel = data;
    if (clock_now() - kernel->checked_at >= kernel->least_left)
        kernel_cache_advance(kernel);
    if (g_hash_table_size(kernel->directories) || kernel->repeat_timer ||
        !kernel_cache_is_told(kernel, G_MAXINT64))
        return G_SOURCE_CONTINUE;
    g_clear_pointer(&kernel->notifier, notifier_free);
    kernel->check_timer = 0;
    return G_SOURCE_REMOVE;
}

/* The kernel checks no modes on the way through names that it has. */
static bool lend_in(KernelCache *kernel, Node *directory)
{
    if (!kernel->can_expire || !lease_will_cover(kernel->lease, directory) ||
        !attr_allows(&directory->attr, R_OK | X_OK) || directory->directory->fresh.unborn ||
        session_time_left(kernel->session, directory, kernel->session->valid_after) <= 0 ||
        !need_notifier(kernel))
        return false;
    if (!directory->directory->in_kernel_at) {
        g_hash_table_add(kernel->directories, g_memdup2(&directory->id, sizeof directory->id));
        kernel->least_left = 0;
    }
    directory->directory->in_kernel_at = clock_now();
    return true;
}

/* A symlink is judged anew at each use, and only a lookup tells by which of its names a file with
 * hard links is opened. */
bool kernel_cache_lend(KernelCache *kernel, Entry *entry)
{
    Node *node = entry->node;
    bool is_plain = node->directory ? !node->directory->pins
                                    : S_ISREG(node->attr.mode) && node->attr.links == 1;
    if (!is_plain || entry->pins || node->base || node->is_local || !lend_in(kernel, entry->parent))
        return false;
    entry->in_kernel = node->in_kernel = true;
    node->was_in_kernel = false;
    return true;
}

bool kernel_cache_lend_listing(KernelCache *kernel, Node *directory, bool *is_current)
{
    Directory *listing = directory->directory;
    bool is_lent = !listing->pins && lend_in(kernel, directory);
    *is_current = is_lent && listing->kernel_listing == listing->renamings + 1;
    listing->kernel_listing = is_lent ? listing->renamings + 1 : 0;
    return is_lent;
}

bool kernel_cache_is_told(KernelCache *kernel, gint64 time)
{
    return !g_hash_table_size(kernel->jobs) &&
           (!kernel->notifier || notifier_is_done(kernel->notifier, time));
}

bool kernel_cache_was_telling(const KernelCache *kernel, gint64 time)
{
    return g_hash_table_size(kernel->jobs) || time < kernel->told_at + RACE_TIME ||
           (kernel->notifier && !notifier_is_done(kernel->notifier, G_MAXINT64));
}
