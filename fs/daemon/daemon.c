#include "fs/daemon/daemon.h"

#include "cache/journal/journals.h"
#include "cache/journal/restore.h"
#include "cache/store/disk.h"
#include "cache/write/open_file.h"
#include "fs/base/clock.h"
#include "fs/base/quote.h"
#include "fs/carrier/handshake.h"
#include "fs/control/environment.h"
#include "fs/daemon/advice.h"
#include "fs/daemon/hosting.h"
#include "fs/daemon/log.h"
#include "fs/daemon/mountpoint.h"
#include "fs/daemon/waiters.h"
#include "fs/events/events.h"
#include "fs/mount/kernel.h"
#include "fs/mount/waits.h"
#include "fs/pull/listings/scanner.h"
#include "fs/push/barrier.h"
#include "fs/push/push.h"

#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <glib-unix.h>
#include <stdlib.h>

#define DRAIN_TICK (100 * MILLISECOND)
#define MOST_PATHS_NAMED 10

static const int SIGNALS[] = {SIGTERM, SIGINT, SIGHUP};

typedef struct {
    Mount mount;
    Connection *connection;
    Waiters waiters;
    char *cache_directory, *scratch;
    char *recorded_work;
    bool is_resumed; /* it has taken over the work directory of a mount that crashed */
    int ready;       /* where to tell the waiting parent, or -1 */
    guint signal_watches[G_N_ELEMENTS(SIGNALS)];
} Daemon;

static gboolean on_signal(gpointer data)
{
    ((Daemon *)data)->mount.stopping = true;
    return G_SOURCE_CONTINUE;
}

static gboolean on_drain_tick(gpointer data)
{
    push_hurry(data);
    return G_SOURCE_CONTINUE;
}

/* The next mount must find the ledger, also after a wipe has moved it. */
static void on_wake(gpointer data)
{
    Daemon *daemon = data;
    const char *work = connection_identity(daemon->connection)->work;
    if (g_strcmp0(work, daemon->recorded_work) != 0 &&
        journal_set(daemon->mount.cache->journal, "work", work) == 0) {
        g_free(daemon->recorded_work);
        daemon->recorded_work = g_strdup(work);
    }
    lease_advance(daemon->mount.lease);
    follower_advance(daemon->mount.follower);
    if (daemon->mount.kernel)
        kernel_cache_advance(daemon->mount.kernel);
    waiters_wake(&daemon->waiters);
    fetch_note_close(daemon->mount.fetcher);
}

/* Sends all that can be sent, and says why if that is not all. A signal ends the wait. */
static bool drain(Daemon *daemon)
{
    Mount *mount = &daemon->mount;
    Barrier barrier = {.general = true};
    const Change *refused = NULL;
    gint64 began_at = clock_now();
    guint ticker = clock_after(DRAIN_TICK, on_drain_tick, mount->pusher);
    mount->stopping = false;
    int result = 0;
    while (!result && (result = barrier_check(mount->pusher, &barrier, &refused)) == MUST_WAIT) {
        result = mount->stopping || waits_judge(mount, began_at, WAIT_OF_COMMAND) != MUST_WAIT
                     ? -ETIMEDOUT
                     : 0;
        g_main_context_iteration(NULL, !result);
    }
    g_source_remove(ticker);
    if (result) {
        g_autofree char *message = advice_explain_failure(mount, result, refused);
        g_message("%s", message);
    }
    return !result;
}

static void replay(Daemon *daemon)
{
    Cache *cache = daemon->mount.cache;
    guint found = backlog_totals(cache->backlog).changes;
    g_auto(GStrv) paths = journal_list_paths(cache->journal, MOST_PATHS_NAMED);
    g_autofree char *names = g_strjoinv(", ", paths);
    g_message("sending %u change%s that an earlier mount left: %s%s", found, found == 1 ? "" : "s",
              names, g_strv_length(paths) == MOST_PATHS_NAMED ? ", ..." : "");
    drain(daemon);
    g_message("sent %u of %u", found - backlog_totals(cache->backlog).changes, found);
    restore_pending(cache);
}

static void mention_leftovers(const Options *options)
{
    g_autoptr(GPtrArray) leftovers = journals_list_leftovers();
    for (guint i = 0; i < leftovers->len; i++) {
        const Leftover *leftover = leftovers->pdata[i];
        if (g_strcmp0(leftover->sandbox, options->sandbox) != 0)
            continue;
        if (leftover->orphans->len)
            g_message("%s keeps bytes that no change explains; see `islofs --status`",
                      leftover->path);
        if (leftover->changes)
            g_message("not sending the journal in %s, which is of another sandbox or mount by this "
                      "name; see `islofs --status`",
                      leftover->path);
    }
}

static bool open_cache(Daemon *daemon, const char *former_fingerprint, GError **error)
{
    const Options *options = daemon->mount.options;
    const ConnectionIdentity *identity = connection_identity(daemon->connection);
    Journal *journal =
        journals_claim(&(JournalOwner){options->sandbox, options->directory, options->mountpoint,
                                       identity->id, identity->fingerprint, former_fingerprint},
                       error);
    if (!journal)
        return false;
    daemon->recorded_work = journal_get(journal, "work");
    daemon->cache_directory = journals_cache_directory(journal);
    daemon->scratch = g_build_filename(daemon->cache_directory, "transit", NULL);
    connection_set_scratch(daemon->connection, daemon->scratch);
    daemon->mount.cache =
        cache_new(journal, daemon->cache_directory, options->cache_size, options->attr_cache_size);
    if (!geteuid() || strstr(options->fuse->str, ",allow_"))
        cache_serve_root(daemon->mount.cache);
    g_autofree char *parent = g_path_get_dirname(daemon->cache_directory);
    g_autofree char *saved_folder = g_build_filename(parent, "kept", NULL);
    g_autofree char *name = g_path_get_basename(daemon->cache_directory);
    g_autofree char *sandbox = g_strjoin(" ", identity->fingerprint, identity->id, NULL);
    cache_make_lasting(daemon->mount.cache, saved_folder, name, sandbox);
    return true;
}

static bool find_ledgers(Daemon *daemon, GError **error)
{
    Cache *cache = daemon->mount.cache;
    guint64 last_batch = 0;
    if (daemon->recorded_work &&
        !handshake_resume(daemon->connection, daemon->recorded_work, &last_batch, error))
        return false;
    daemon->is_resumed =
        g_strcmp0(daemon->recorded_work, connection_identity(daemon->connection)->work) == 0;
    if (journal_missed_batch(cache->journal, last_batch)) {
        g_message("the journal has lost its latest rows; what may have been sent already is "
                  "checked first");
        backlog_doubt_all(cache->backlog);
    }
    return true;
}

static bool check_journals(const Options *options, GError **error)
{
    if (journals_check(options->sandbox, options->directory, error))
        return true;
    g_autoptr(GPtrArray) leftovers = journals_list_leftovers();
    for (guint i = 0; i < leftovers->len; i++) {
        const Leftover *leftover = leftovers->pdata[i];
        if (!leftover->is_damaged || !g_str_equal(leftover->problem, (*error)->message))
            continue;
        g_autofree char *salvage =
            advice_salvage(leftover->mountpoint ? leftover->mountpoint : options->mountpoint);
        g_clear_error(error);
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_INVALID_DATA,
                    "%s; get its bytes back with %s, and mount again", leftover->problem, salvage);
        break;
    }
    return false;
}

static bool connect_sandbox(Daemon *daemon, GError **error)
{
    Mount *mount = &daemon->mount;
    const Options *options = mount->options;
    g_auto(GStrv) first_scan = scanner_first_arguments(options->attr_cache_size);
    g_autofree char *former_fingerprint = NULL;
    g_autoptr(GBytes) listing = handshake_open_for_mount(
        daemon->connection, (const char *const *)first_scan, &former_fingerprint, error);
    if (!listing && (*error)->code != CONNECTION_ERROR_GONE)
        g_prefix_error(error, "cannot mount %s: ", options->sandbox);
    if (!listing || !open_cache(daemon, former_fingerprint, error) || !find_ledgers(daemon, error))
        return false;

    mount_begin_calls(mount);
    mount->session->wake = on_wake;
    mount->session->wake_data = daemon;
    on_wake(daemon);
    connection_offer_stream(daemon->connection);
    mention_leftovers(options);
    bool replays = backlog_first(mount->cache->backlog) != NULL;
    if (replays)
        replay(daemon);
    if (daemon->is_resumed)
        handshake_drop_holders(daemon->connection);
    scanner_take_first(mount->scanner, listing, replays);
    if (tree_root(mount->cache->tree)->attr.inode)
        return true;
    g_autofree char *cli = quote_for_user(options->via ? options->via : options->cli);
    g_autofree char *directory = quote_for_user(options->directory);
    g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED,
                "cannot list %s in sandbox %s; try `islofs -o %s=%s --check %s:%s`",
                options->directory, options->sandbox, options->via ? "via" : "cli", cli,
                options->sandbox, directory);
    return false;
}

static bool listen_for_control(Daemon *daemon, GError **error)
{
    Mount *mount = &daemon->mount;
    g_autoptr(GPtrArray) mounts = mounts_list();
    const MountInfo *info = mounts_holding(mounts, mount->options->mountpoint);
    if (!info)
        mountpoint_set_not_mounted(mount->options->mountpoint, error);
    mount->device = info ? g_strdup(info->device) : NULL;
    daemon->waiters.server = info ? server_new(mount, daemon->connection, info, error) : NULL;
    mount_update_busy(mount);
    return daemon->waiters.server != NULL;
}

static void detach(Daemon *daemon)
{
    setsid();
    log_to_syslog(daemon->mount.options->debug);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    close(null);
    if (write(daemon->ready, "", 1) != 1)
        g_debug("nobody waits for the mount");
    close(daemon->ready);
}

static bool serve(Daemon *daemon, GError **error)
{
    Mount *mount = &daemon->mount;
    for (gsize i = 0; i < G_N_ELEMENTS(SIGNALS); i++)
        daemon->signal_watches[i] = g_unix_signal_add(SIGNALS[i], on_signal, daemon);
    if (!kernel_mount(mount, error)) {
        mountpoint_explain_refusal(*error, MOUNTPOINT_APPARMOR_PROFILE);
        return false;
    }
    bool listens = listen_for_control(daemon, error);
    if (listens) {
        if (daemon->ready >= 0)
            detach(daemon);
        Events *events = events_new(mount);
        hosting_start(mount);
        kernel_serve(mount, &mount->stopping);
        events_free(events);
        server_stop(daemon->waiters.server);
    }
    mount->ended = true;
    kernel_end(mount);
    open_file_close_all(mount->cache);
    locks_release_all(mount->locks);
    return listens && drain(daemon);
}

static void clean_up(Daemon *daemon)
{
    Mount *mount = &daemon->mount;
    /* A batch without an outcome needs its ledger. */
    bool needs_work = mount->session && push_is_sending(mount->pusher);
    if (mount->session) {
        mount->session->wake = NULL;
        pusher_stop(mount->pusher);
        locks_stop(mount->locks);
        cache_leave(mount->cache);
    }
    /* All that is left is tidying the sandbox, which a signal may cut short. */
    if (daemon->cache_directory && !needs_work)
        disk_remove_tree(daemon->cache_directory);
    for (gsize i = 0; i < G_N_ELEMENTS(SIGNALS); i++)
        g_clear_handle_id(&daemon->signal_watches[i], g_source_remove);
    if (!needs_work && handshake_end(daemon->connection) && mount->session)
        journal_set(mount->cache->journal, "work", NULL);
    waiters_clear(&daemon->waiters);
    if (mount->session)
        mount_end_calls(mount);
    connection_free(daemon->connection);
    if (daemon->cache_directory)
        disk_remove_tree(daemon->cache_directory);
    if (mount->cache)
        open_file_free_all(mount->cache);
    g_clear_pointer(&mount->cache, cache_free);
    g_clear_pointer(&mount->fuse, fuse_session_destroy);
    g_hash_table_destroy(mount->handles);
    g_free(daemon->cache_directory);
    g_free(mount->device);
    g_free(daemon->scratch);
    g_free(daemon->recorded_work);
}

static int run(const Options *options, int ready)
{
    ConnectionConfig config = options_connection(options);
    Daemon daemon = {
        .mount = {.options = options, .handles = g_hash_table_new(NULL, NULL), .busy = -1},
        .connection = connection_new(&config),
        .ready = ready,
    };
    daemon.mount.carrier = connection_carrier(daemon.connection);
    waiters_init(&daemon.waiters, &daemon.mount);
    signal(SIGPIPE, SIG_IGN);
    /* A limit on file size gives EFBIG at the write, rather than ending the mount. */
    signal(SIGXFSZ, SIG_IGN);
    umask(077);
    g_autoptr(GError) error = NULL;
    bool served = chdir("/") == 0 && kernel_prepare(&daemon.mount, &error) &&
                  mountpoint_prepare(options, &error) && check_journals(options, &error) &&
                  connect_sandbox(&daemon, &error) && serve(&daemon, &error);
    if (error)
        log_error(error);
    clean_up(&daemon);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}

int daemon_run(const Options *options)
{
    environment_avoid(options->mountpoint);
    if (options->foreground)
        return run(options, -1);
    /* Before GLib starts its threads, which a fork would lose. */
    int ready[2];
    pid_t child = pipe2(ready, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0) {
        g_message("cannot start the daemon: %s", g_strerror(errno));
        return EXIT_FAILURE;
    }
    close(ready[child ? 1 : 0]);
    if (!child)
        return run(options, ready[1]);
    char byte = 0;
    return read(ready[0], &byte, 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
