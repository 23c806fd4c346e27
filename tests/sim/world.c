#include "tests/sim/world.h"

#include "cache/backlog/invariants.h"
#include "cache/journal/restore.h"
#include "cache/journal/salvage.h"
#include "cache/write/open_file.h"
#include "fs/mount/handlers/request.h"
#include "fs/push/plan.h"
#include "tests/unit/fake_clock.h"

#include <grp.h>
#include <string.h>
#include <sys/prctl.h>

/* A file of more than an eighth of this is sent in pieces. */
#define BYTE_CAPACITY (1 << 20)
#define ATTRIBUTE_CAPACITY (1 << 20)
#define IDLE_STEP (20 * MILLISECOND)
#define MOST_LATE 4
#define NOBODY 65534

typedef struct {
    Call *call;
    CallDone done;
    gpointer data;
    char *words, *work;
    GBytes *payload;
    bool has_run;
    GBytes *reply, *back;
} Response;

/* These two take the place of GLib's, so that neither a thread nor the date can alter a run. */
void g_task_run_in_thread(GTask *task, GTaskThreadFunc function)
{
    function(task, NULL, g_task_get_task_data(task), NULL);
}

gint64 g_get_real_time(void)
{
    static gint64 start;
    start = start ? start : time(NULL) * SECOND;
    return start;
}

void world_note(World *world, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_string_append_vprintf(world->trace, format, values);
    va_end(values);
    g_string_append_c(world->trace, '\n');
}

static void response_free(gpointer data)
{
    Response *response = data;
    g_clear_pointer(&response->call, call_free);
    g_bytes_unref(response->payload);
    g_bytes_unref(response->reply);
    g_bytes_unref(response->back);
    g_free(response->words);
    g_free(response->work);
    g_free(response);
}

static void take_call(Carrier *carrier, Call *call, CallDone done, gpointer data)
{
    World *world = (World *)carrier;
    Response response = {call,
                         done,
                         data,
                         sandbox_words(call),
                         g_strdup(world->sandbox->work),
                         call->payload ? g_bytes_ref(call->payload->bytes) : NULL};
    g_ptr_array_add(world->calls, g_memdup2(&response, sizeof response));
}

static ConnectionHealth tell_health(const Carrier *carrier)
{
    return ((const World *)carrier)->health;
}

static void ignore_hurry(Carrier *carrier)
{
}

/* A batch that was not answered may yet run, or run again. */
static void end_call(World *world, guint index, ConnectionError code, bool lingers)
{
    Response *response = g_ptr_array_steal_index(world->calls, index);
    g_autoptr(GError) error =
        response->reply ? NULL : g_error_new(CONNECTION_ERROR, (int)code, "failed");
    *(response->reply ? &world->health.answered_at : &world->health.failed_at) = clock_now();
    bool is_batch = g_str_equal(response->call->operation, "apply");
    response->done(response->reply, response->back, error, response->data);
    if (lingers && is_batch && world->late->len < MOST_LATE)
        g_ptr_array_add(world->late, response);
    else
        response_free(response);
}

static void close_calls(Carrier *carrier)
{
    World *world = (World *)carrier;
    while (world->calls->len) {
        g_clear_pointer(&((Response *)world->calls->pdata[0])->reply, g_bytes_unref);
        end_call(world, 0, CONNECTION_ERROR_CANCELLED, world->mishaps.repeat > 0);
    }
}

static void discard_files(Carrier *carrier, const char *name)
{
    g_autofree char *path = g_build_filename(((World *)carrier)->sandbox->work, name, NULL);
    unlink(path);
}

static bool reaches_sandbox(const World *world, const Response *response)
{
    return g_str_equal(response->work, world->sandbox->work);
}

static void run_call(World *world, Response *response)
{
    g_clear_pointer(&response->reply, g_bytes_unref);
    g_clear_pointer(&response->back, g_bytes_unref);
    response->reply =
        sandbox_call(world->sandbox, response->words, response->payload, &response->back);
    gsize size = 0;
    const char *reply = response->reply ? g_bytes_get_data(response->reply, &size) : NULL;
    /* A batch that follows another would have waited for it, more often than not. */
    bool is_queued = size >= 2 && memcmp(reply + size - 2, "Q", 2) == 0;
    response->has_run = !is_queued || world_chance(world, 0.05);
    if (g_getenv("ISLOFS_SIM_VERBOSE") && g_str_equal(response->call->operation, "apply")) {
        world_note(world, "    %s", response->words);
        for (const char *record = reply; record < reply + size; record += strlen(record) + 1)
            world_note(world, "      %s", record);
    }
}

static void advance_call(World *world)
{
    guint choices = world_chance(world, 0.3) ? world->calls->len : 1;
    guint index = (guint)g_rand_int_range(world->random, 0, (gint32)choices);
    Response *response = world->calls->pdata[index];
    const char *name = response->call->operation;
    if (!response->has_run && !reaches_sandbox(world, response)) {
        g_clear_pointer(&response->reply, g_bytes_unref);
        end_call(world, index, CONNECTION_ERROR_LOST, false);
    } else if (world_chance(world, response->has_run ? world->mishaps.lose_reply
                                                     : world->mishaps.lose_call)) {
        world_note(world, "  lose %s %s", response->has_run ? "the reply to" : "the call", name);
        g_clear_pointer(&response->reply, g_bytes_unref);
        end_call(world, index, CONNECTION_ERROR_FAILED, world_chance(world, 0.5));
    } else if (response->has_run) {
        world_note(world, "  answer %s", name);
        end_call(world, index, CONNECTION_ERROR_FAILED, world_chance(world, world->mishaps.repeat));
    } else {
        world_note(world, "  run %s", name);
        run_call(world, response);
    }
}

static void on_wake(gpointer data)
{
    request_run_parked(&((World *)data)->mount);
}

void world_set_ttl(World *world, gint64 ttl)
{
    world->options.ttl = world->mount.session->ttl = ttl;
}

void world_wait(World *world, gint64 time)
{
    fake_clock_advance(time);
    request_run_parked(&world->mount);
    fake_clock_advance(0);
}

void world_step(World *world)
{
    fake_clock_advance(0);
    if (world->late->len && world_chance(world, 0.1)) {
        Response *response = g_ptr_array_steal_index(world->late, 0);
        world_note(world, "  run a late call");
        if (reaches_sandbox(world, response))
            run_call(world, response);
        response_free(response);
    }
    bool is_idle = !world->calls->len;
    if (!is_idle)
        advance_call(world);
    world_wait(world, is_idle ? IDLE_STEP : MILLISECOND);
    invariants_check(world->mount.cache);
}

int world_sync(World *world)
{
    Barrier barrier = {.general = true};
    gint64 deadline = clock_now() + 600 * SECOND;
    int result = 0;
    while ((result = barrier_check(world->mount.pusher, &barrier, NULL)) == MUST_WAIT) {
        if (clock_now() > deadline)
            return -ETIMEDOUT;
        push_hurry(world->mount.pusher);
        world_step(world);
    }
    return result;
}

void world_lose_batch(World *world, bool runs)
{
    for (;; world_step(world)) {
        push_hurry(world->mount.pusher);
        fake_clock_advance(0);
        Response *response = world->calls->len ? world->calls->pdata[0] : NULL;
        if (!response || !g_str_equal(response->call->operation, "apply"))
            continue;
        world_note(world, "  lose %s apply", runs ? "the reply to" : "the call");
        if (runs)
            run_call(world, response);
        g_clear_pointer(&response->reply, g_bytes_unref);
        end_call(world, 0, CONNECTION_ERROR_FAILED, false);
        return;
    }
}

static void ignore_wait(gpointer data)
{
}

/* As fs/daemon/daemon.c does. */
static void start_daemon(World *world)
{
    g_autofree char *state = g_build_filename(world->sandbox->folder, "journal", NULL);
    g_autofree char *bytes = g_build_filename(world->sandbox->folder, "bytes", NULL);
    g_autoptr(GError) error = NULL;
    Journal *journal = journal_open(state, &error);
    g_assert_no_error(error);
    world->mount = (Mount){
        .options = &world->options,
        .cache = cache_new(journal, bytes, BYTE_CAPACITY, ATTRIBUTE_CAPACITY),
        .carrier = &world->carrier,
        .on_wait = ignore_wait,
        .handles = g_hash_table_new(NULL, NULL),
        .busy = -1,
    };
    mount_begin_calls(&world->mount);
    world->mount.session->wake = on_wake;
    world->mount.session->wake_data = world;
    world_sync(world);
    restore_pending(world->mount.cache);
}

static void stop_daemon(World *world)
{
    Mount *mount = &world->mount;
    g_queue_clear_full(&mount->retries, g_free);
    g_autoptr(GList) handles = g_hash_table_get_keys(mount->handles);
    for (GList *item = handles; item; item = item->next)
        request_remove_handle(mount, item->data);
    g_hash_table_destroy(mount->handles);
    mount_end_calls(mount);
    open_file_free_all(mount->cache);
    cache_free(mount->cache);
}

static void ignore_message(const char *domain, GLogLevelFlags level, const char *text,
                           gpointer data)
{
}

void world_prepare_process(void)
{
    if (!geteuid()) {
        g_assert_no_errno(setgroups(1, (gid_t[]){NOBODY}));
        g_assert_no_errno(setgid(NOBODY));
        g_assert_no_errno(setuid(NOBODY));
        /* Or neither the shell executor nor LeakSanitizer could look at this process. */
        prctl(PR_SET_DUMPABLE, 1);
    }
    g_assert_no_errno(chdir("/"));
    umask(022);
    g_log_set_handler(G_LOG_DOMAIN, G_LOG_LEVEL_MESSAGE | G_LOG_LEVEL_DEBUG, ignore_message, NULL);
}

World *world_new(guint32 seed, bool uses_helper, bool has_one_mount)
{
    World *world = g_new(World, 1);
    *world = (World){
        .carrier = {take_call, tell_health, ignore_hurry, close_calls, 30 * SECOND, discard_files},
        .health = {.payload_size = 8 << 20, .round_trip = 40 * MILLISECOND},
        .options = {.ttl = 2 * SECOND,
                    .timeout = 30 * SECOND,
                    .linger = 120 * SECOND,
                    .no_helper = !uses_helper},
        .sandbox = sandbox_new(has_one_mount),
        .process = getpid(),
        .random = g_rand_new_with_seed(seed),
        .calls = g_ptr_array_new(),
        .late = g_ptr_array_new_with_free_func(response_free),
        .trace = g_string_new(NULL),
    };
    g_random_set_seed(seed);
    world->health.work = world->sandbox->work;
    world->health.root = world->options.directory = world->sandbox->root;
    world->options.mountpoint = world->sandbox->folder;
    start_daemon(world);
    return world;
}

void world_free(World *world)
{
    stop_daemon(world);
    sandbox_free(world->sandbox);
    g_ptr_array_unref(world->calls);
    g_ptr_array_unref(world->late);
    g_rand_free(world->random);
    g_string_free(world->trace, TRUE);
    g_free(world);
}

void world_crash(World *world)
{
    world_note(world, "crash");
    stop_daemon(world);
    start_daemon(world);
    sandbox_kill_holders(world->sandbox);
}

void world_wipe(World *world)
{
    world_note(world, "wipe");
    sandbox_wipe(world->sandbox);
    world->health.work = world->sandbox->work;
}

void world_salvage(World *world)
{
    Cache *cache = world->mount.cache;
    while (push_is_sending(world->mount.pusher))
        world_step(world);
    g_autoptr(GPtrArray) changes = plan_choose_salvage(cache, false);
    g_autofree char *folder = g_build_filename(world->sandbox->folder, "salvage", NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) files = salvage_changes(cache, changes, folder, "", &error);
    g_assert_no_error(error);
    g_assert_nonnull(files);
    push_now(world->mount.pusher);
}
