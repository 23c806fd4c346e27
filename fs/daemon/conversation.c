#include "fs/daemon/conversation.h"

#include "cache/journal/salvage.h"
#include "cache/write/spill.h"
#include "fs/base/clock.h"
#include "fs/control/client.h"
#include "fs/control/mounts.h"
#include "fs/daemon/advice.h"
#include "fs/daemon/hosting.h"
#include "fs/daemon/status.h"
#include "fs/mount/waits.h"
#include "fs/pull/bytes/prefill.h"
#include "fs/push/barrier.h"
#include "fs/push/plan.h"
#include "fs/push/push.h"

#include <errno.h>

#define PROGRESS_INTERVAL (200 * MILLISECOND)
/* How long a status waits to learn whether conflict copies are still there. */
#define STATUS_PATIENCE (3 * SECOND)

/* Returns the answer, or NULL to be asked again. */
typedef cJSON *(*Step)(Conversation *conversation);

typedef struct {
    char *command;
    gint64 pid, since;
} Running;

struct Conversation {
    Mount *mount;
    Connection *connection;
    cJSON *request;
    Step step, after_barrier;
    Barrier barrier;
    Scan *trailing; /* from exec-begin to exec-end */
    char *spool;
    guint64 tick;
    bool is_catching_up;
    guint64 last_event; /* that exec-end waits for */
    GQueue *commands;
    Running running; /* in `commands`, from exec-begin to exec-end */
    gint64 began_at, reported_at, outwait_until, expired_at;
    Prefill *prefill;
    Run *run; /* from run-begin to run-end */
};

static const char *field(const Conversation *conversation, const char *name)
{
    return cJSON_GetStringValue(cJSON_GetObjectItem(conversation->request, name));
}

static gint64 pid_of(const Conversation *conversation)
{
    const char *pid = field(conversation, "pid");
    return pid ? g_ascii_strtoll(pid, NULL, 10) : 0;
}

static bool may_wait(const Conversation *conversation)
{
    return waits_judge(conversation->mount, conversation->began_at, WAIT_OF_COMMAND) == MUST_WAIT;
}

static cJSON *refusal(const char *message)
{
    cJSON *answer = cJSON_CreateObject();
    cJSON_AddStringToObject(answer, "error", message);
    return answer;
}

static cJSON *tell_conflicts(const Conversation *conversation, cJSON *answer)
{
    const Mount *mount = conversation->mount;
    g_autofree char *line =
        conflicts_tell(push_conflicts(mount->pusher), mount->options->mountpoint);
    if (line)
        cJSON_AddStringToObject(answer, "notice", line);
    return answer;
}

static cJSON *answer_synced(Conversation *conversation)
{
    return tell_conflicts(conversation, cJSON_CreateObject());
}

static cJSON *answer_unknown(Conversation *conversation)
{
    return refusal("the mount does not know this request; mount again with this version of islofs");
}

static cJSON *answer_status(Conversation *conversation)
{
    Mount *mount = conversation->mount;
    bool waits = carrier_health(mount->carrier).state == CONNECTION_UP &&
                 clock_now() - conversation->began_at < STATUS_PATIENCE &&
                 conflicts_need_listings(push_conflicts(mount->pusher), mount->scanner,
                                         conversation->tick) == MUST_WAIT;
    if (waits)
        return NULL;
    cJSON *status = status_describe(mount, conversation->connection);
    cJSON *list = cJSON_AddArrayToObject(status, "commands");
    for (const GList *item = conversation->commands->head; item; item = item->next) {
        const Running *running = item->data;
        gint64 seconds = (clock_now() - running->since) / SECOND;
        cJSON *row = cJSON_CreateObject();
        cJSON_AddItemToArray(list, row);
        status_add_text(row, "command", running->command);
        cJSON_AddNumberToObject(row, "pid", (double)running->pid);
        cJSON_AddNumberToObject(row, "seconds", (double)seconds);
    }
    return status;
}

static cJSON *await_look(Conversation *conversation)
{
    if (connection_is_looking(conversation->connection) &&
        clock_now() - conversation->began_at < STATUS_PATIENCE)
        return NULL;
    return status_describe(conversation->mount, conversation->connection);
}

static cJSON *begin_look(Conversation *conversation)
{
    connection_look(conversation->connection);
    conversation->step = await_look;
    return await_look(conversation);
}

static cJSON *await_barrier(Conversation *conversation)
{
    Mount *mount = conversation->mount;
    const Change *refused = NULL;
    int result = barrier_check(mount->pusher, &conversation->barrier, &refused);
    if (result == MUST_WAIT && !may_wait(conversation))
        result = -ETIMEDOUT;
    if (result == MUST_WAIT)
        return NULL;
    if (!result)
        return conversation->after_barrier(conversation);
    g_autofree char *message = advice_explain_failure(mount, result, refused);
    cJSON *answer = refusal(message);
    cJSON_AddBoolToObject(answer, "held", refused != NULL);
    return tell_conflicts(conversation, answer);
}

/* What cannot be sent now waits for the return. */
static cJSON *answer_offline(Conversation *conversation)
{
    Mount *mount = conversation->mount;
    if (conversation->commands->head)
        return refusal("islofs-exec is running a command, and would go on calling the sandbox; end "
                       "it first. `islofs --status` lists it");
    if (barrier_check(mount->pusher, &conversation->barrier, NULL) == MUST_WAIT &&
        carrier_health(mount->carrier).state == CONNECTION_UP && may_wait(conversation))
        return NULL;
    connection_set_offline(conversation->connection, true);
    cJSON *answer = cJSON_CreateObject();
    g_autofree char *left = advice_explain_failure(mount, -ETIMEDOUT, NULL);
    if (backlog_totals(mount->cache->backlog).changes)
        cJSON_AddStringToObject(answer, "notice", left);
    return answer;
}

static cJSON *begin_online(Conversation *conversation)
{
    connection_set_offline(conversation->connection, false);
    session_invalidate(conversation->mount->session);
    conversation->step = await_barrier;
    return await_barrier(conversation);
}

/* A git hook may run the command, and pass it a lock file that so far exists only here. */
static cJSON *await_git_locks(Conversation *conversation)
{
    Mount *mount = conversation->mount;
    GitCaller caller = {mount->git_locks, (pid_t)pid_of(conversation), conversation};
    int result = git_locks_take_for_hook(caller);
    if (result == MUST_WAIT && may_wait(conversation))
        return NULL;
    if (result)
        git_locks_give_up(caller);
    if (result == -EBUSY)
        return refusal("git in the sandbox is changing the same repository; run git again");
    if (result) {
        g_autofree char *message =
            advice_explain_failure(mount, result == MUST_WAIT ? -ETIMEDOUT : result, NULL);
        return refusal(message);
    }
    conversation->step = await_barrier;
    return await_barrier(conversation);
}

/* A copy of the mount in another namespace would keep the kernel from ending this one. */
static cJSON *answer_unmounted(Conversation *conversation)
{
    Mount *mount = conversation->mount;
    g_autoptr(GPtrArray) mounts = mounts_list();
    const MountInfo *ours = mounts_holding(mounts, mount->options->mountpoint);
    if (!mount->ended && ours && g_str_equal(ours->device, mount->device))
        return refusal("every change is sent, but the mount stays in the mount namespace where it "
                       "was made; unmount it there");
    mount->stopping = true;
    return cJSON_CreateObject();
}

static void end_trailing(Conversation *conversation, GBytes *scan)
{
    Scanner *scanner = conversation->mount->scanner;
    Scan *trailing = g_steal_pointer(&conversation->trailing);
    if (!trailing)
        return;
    scan_restart(trailing);
    scanner_end_trailing(scanner, trailing,
                         scanner_trailing_holds(scanner, trailing, 0) ? scan : NULL);
}

static void end_running(Conversation *conversation)
{
    g_queue_remove(conversation->commands, &conversation->running);
    g_clear_pointer(&conversation->running.command, g_free);
}

static void begin_running(Conversation *conversation)
{
    end_running(conversation);
    conversation->running =
        (Running){g_strdup(field(conversation, "command")), pid_of(conversation), clock_now()};
    g_queue_push_tail(conversation->commands, &conversation->running);
}

static void describe_stream(const Connection *connection, const char *obstacle, cJSON *answer)
{
    cJSON_AddBoolToObject(answer, "streams", !obstacle);
    if (obstacle && g_str_equal(connection_carrier_name(connection), "cli") &&
        !connection_is_connecting(connection))
        cJSON_AddStringToObject(answer, "no_ssh", obstacle);
}

static cJSON *answer_exec_begin(Conversation *conversation)
{
    const ConnectionConfig *config = connection_config(conversation->connection);
    const ConnectionIdentity *identity = connection_identity(conversation->connection);
    if (carrier_health(conversation->mount->carrier).state == CONNECTION_OFFLINE) {
        g_autofree char *why = advice_explain_failure(conversation->mount, -ETIMEDOUT, NULL);
        return refusal(why);
    }

    end_trailing(conversation, NULL);
    begin_running(conversation);
    conversation->trailing = scanner_begin_trailing(conversation->mount->scanner);
    const char *spool = field(conversation, "spool");
    if (!conversation->spool && spool && g_regex_match_simple("^exec-[0-9a-f]{16}\\z", spool, 0, 0))
        conversation->spool = g_strdup(spool);
    g_auto(GStrv) words = scan_arguments(conversation->trailing);

    cJSON *answer = cJSON_CreateObject();
    cJSON_AddStringToObject(answer, "cli", config->cli ? config->cli : "");
    cJSON_AddStringToObject(answer, "sandbox", config->sandbox);
    cJSON_AddStringToObject(answer, "directory", config->directory);
    cJSON_AddNumberToObject(answer, "timeout", (double)config->timeout / SECOND);
    cJSON_AddBoolToObject(answer, "create", config->create);
    cJSON_AddBoolToObject(answer, "inline", config->inline_bytes);
    cJSON_AddBoolToObject(answer, "only_stream", config->way == WAY_STREAM);
    cJSON_AddBoolToObject(answer, "relays", config->way != WAY_CLI);
    describe_stream(conversation->connection,
                    carrier_health(conversation->mount->carrier).no_stream, answer);
    if (config->via)
        cJSON_AddStringToObject(answer, "via", config->via);
    if (identity->id)
        cJSON_AddStringToObject(answer, "id", identity->id);
    cJSON_AddStringToObject(answer, "fingerprint", identity->fingerprint);
    cJSON_AddStringToObject(answer, "work", identity->work);
    cJSON_AddStringToObject(answer, "root", identity->root);
    cJSON_AddBoolToObject(answer, "verified", connection_is_verified(conversation->connection));
    cJSON_AddItemToObject(
        answer, "scan",
        cJSON_CreateStringArray((const char *const *)words, (int)g_strv_length(words)));
    return tell_conflicts(conversation, answer);
}

static cJSON *await_kernel(Conversation *conversation)
{
    const Mount *mount = conversation->mount;
    /* Not for later ones, which a busy sandbox would bring without end. */
    if (conversation->is_catching_up)
        conversation->last_event = mount->events_queued;
    conversation->is_catching_up &= follower_is_catching_up(mount->follower);
    bool is_behind =
        (conversation->is_catching_up || mount->events_raised < conversation->last_event ||
         (mount->kernel && !kernel_cache_is_told(mount->kernel, conversation->expired_at))) &&
        clock_now() - conversation->began_at < mount->options->timeout;
    if (is_behind || clock_now() < conversation->outwait_until)
        return NULL;
    shown_forget_all(mount->cache->shown);
    return cJSON_CreateObject();
}

static cJSON *begin_exec_end(Conversation *conversation)
{
    const char *encoded = field(conversation, "scan");
    gsize size = 0;
    guchar *decoded = encoded ? g_base64_decode(encoded, &size) : NULL;
    g_autoptr(GBytes) scan = decoded ? g_bytes_new_take(decoded, size) : NULL;
    end_trailing(conversation, scan);
    follower_catch_up(conversation->mount->follower);
    end_running(conversation);
    lease_note_use(conversation->mount->lease);
    if (conversation->mount->kernel)
        kernel_cache_advance(conversation->mount->kernel);
    conversation->expired_at = clock_now() + MILLISECOND;
    /* The command may have been the cure. */
    push_retry_held(conversation->mount->pusher);
    push_now(conversation->mount->pusher);
    conversation->outwait_until = conversation->mount->kernel_expiry;
    conversation->is_catching_up = true;
    conversation->step = await_kernel;
    return await_kernel(conversation);
}

static cJSON *answer_fetch(Conversation *conversation)
{
    Mount *mount = conversation->mount;
    if (!conversation->prefill) {
        const char *list = field(conversation, "paths");
        g_auto(GStrv) paths = g_strsplit(list ? list : "", "//", -1);
        conversation->prefill =
            prefill_new(mount->session, mount->scanner, mount->fetcher, (const char *const *)paths);
    }
    lease_note_use(mount->lease);
    g_autofree char *why = NULL;
    int result = prefill_advance(conversation->prefill, &why);
    if (result == MUST_WAIT &&
        waits_judge(mount, MAX(conversation->began_at, mount->session->fetched_at),
                    WAIT_FOR_DATA) == MUST_WAIT)
        return NULL;
    g_clear_pointer(&conversation->prefill, prefill_free);
    ConnectionHealth health = carrier_health(mount->carrier);
    if (result && (health.denied_at || health.state == CONNECTION_GONE))
        return refusal(health.last_error);
    return !result ? cJSON_CreateObject()
                   : refusal(why ? why : "the sandbox does not answer; see islofs --status");
}

static cJSON *answer_run_begin(Conversation *conversation)
{
    return hosting_begin(conversation->mount, field(conversation, "options"), &conversation->run);
}

static cJSON *answer_run_enter(Conversation *conversation)
{
    return conversation->run &&
                   runs_enter(conversation->run, (pid_t)pid_of(conversation),
                              field(conversation, "namespace"), field(conversation, "device"))
               ? cJSON_CreateObject()
               : refusal(
                     "the mount's daemon cannot see this process; use --run outside the container");
}

static cJSON *answer_run_end(Conversation *conversation)
{
    if (!conversation->run)
        return answer_unknown(conversation);
    return tell_conflicts(
        conversation, hosting_end(conversation->mount, g_steal_pointer(&conversation->run), true));
}

static cJSON *answer_salvage(Conversation *conversation)
{
    Mount *mount = conversation->mount;
    const char *folder = field(conversation, "directory");
    bool is_gone = carrier_health(mount->carrier).state == CONNECTION_GONE;
    if (!folder)
        return answer_unknown(conversation);
    plan_mark_blocked(mount->cache);
    if (is_gone ? push_is_calling(mount->pusher) : plan_is_sending_salvage(mount->cache->backlog)) {
        if (may_wait(conversation))
            return NULL;
        return refusal("a change is on its way, and the sandbox does not answer; stop the mount, "
                       "and then salvage");
    }
    g_autoptr(GPtrArray) changes = plan_choose_salvage(mount->cache, is_gone);
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) files = salvage_changes(
        mount->cache, changes, folder, is_gone ? NULL : mount->options->mountpoint, &error);
    if (files && is_gone)
        push_abandon(mount->pusher);
    push_now(mount->pusher);
    mount_update_busy(mount);
    if (!files)
        return refusal(error->message);
    cJSON *answer = cJSON_CreateObject();
    cJSON *list = cJSON_AddArrayToObject(answer, "files");
    for (guint i = 0; i < files->len; i++)
        cJSON_AddItemToArray(list, cJSON_CreateString(files->pdata[i]));
    return answer;
}

void conversation_hear(Conversation *conversation, cJSON *request)
{
    static const struct {
        const char *name;
        Step step, after_barrier;
    } REQUESTS[] = {
        {"status", answer_status},
        {"sync", await_barrier, answer_synced},
        {"salvage", answer_salvage},
        {"exec-begin", await_git_locks, answer_exec_begin},
        {"exec-end", begin_exec_end},
        {"exec-begin-now", answer_exec_begin},
        {"unmounted", answer_unmounted},
        {"fetch", answer_fetch},
        {"look", begin_look},
        {"offline", answer_offline},
        {"online", begin_online, answer_synced},
        {"run-begin", answer_run_begin},
        {"run-enter", answer_run_enter},
        {"run-end", await_barrier, answer_run_end},
    };
    cJSON_Delete(conversation->request);
    conversation->request = request;
    conversation->began_at = conversation->reported_at = clock_now();
    conversation->tick = tree_tick(conversation->mount->cache->tree);
    conversation->barrier = (Barrier){.general = true};
    conversation->step = answer_unknown;
    for (gsize i = 0; i < G_N_ELEMENTS(REQUESTS); i++) {
        if (g_strcmp0(field(conversation, "request"), REQUESTS[i].name) == 0) {
            conversation->step = REQUESTS[i].step;
            conversation->after_barrier = REQUESTS[i].after_barrier;
        }
    }
}

static cJSON *describe_progress(const Conversation *conversation)
{
    const Mount *mount = conversation->mount;
    ConnectionHealth health = carrier_health(mount->carrier);
    BacklogTotals unsent = backlog_totals(mount->cache->backlog);
    PrefillTotals left = conversation->prefill ? prefill_left(conversation->prefill)
                                               : (PrefillTotals){unsent.changes, unsent.bytes};
    guint64 arrived =
        conversation->prefill ? fetch_arrived(mount->fetcher) : push_arrived(mount->pusher);
    cJSON *message = cJSON_CreateObject();
    cJSON *progress = cJSON_AddObjectToObject(message, "progress");
    cJSON_AddNumberToObject(progress, conversation->prefill ? "files" : "changes",
                            (double)left.files);
    cJSON_AddNumberToObject(progress, "bytes", (double)(left.bytes - MIN(arrived, left.bytes)));
    status_add_text(progress, "obstacle", health.state == CONNECTION_UP ? NULL : health.last_error);
    return message;
}

cJSON *conversation_advance(Conversation *conversation, bool welcome)
{
    if (!conversation->step)
        return NULL;
    cJSON *message = conversation->step(conversation);
    if (message) {
        conversation->step = NULL;
    } else if (welcome && clock_now() - conversation->reported_at >= PROGRESS_INTERVAL) {
        conversation->reported_at = clock_now();
        message = describe_progress(conversation);
    }
    return message;
}

bool conversation_is_waiting(const Conversation *conversation)
{
    return conversation->step != NULL;
}

Conversation *conversation_new(Mount *mount, Connection *connection, GQueue *commands)
{
    Conversation *conversation = g_new0(Conversation, 1);
    conversation->commands = commands;
    conversation->mount = mount;
    conversation->connection = connection;
    return conversation;
}

void conversation_free(Conversation *conversation)
{
    end_trailing(conversation, NULL);
    end_running(conversation);
    if (conversation->spool)
        carrier_discard(conversation->mount->carrier, conversation->spool);
    g_free(conversation->spool);
    if (conversation->run)
        cJSON_Delete(hosting_end(conversation->mount, conversation->run, false));
    g_clear_pointer(&conversation->prefill, prefill_free);
    cJSON_Delete(conversation->request);
    g_free(conversation);
}
