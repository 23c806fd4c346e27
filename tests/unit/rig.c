#include "tests/unit/rig.h"

#include "fs/helper/format.h"

#include <string.h>

typedef struct {
    Call *call;
    CallDone done;
    gpointer data;
} Pending;

static void take_call(Carrier *carrier, Call *call, CallDone done, gpointer data)
{
    g_queue_push_tail(&((Rig *)carrier)->calls,
                      g_memdup2(&(Pending){call, done, data}, sizeof(Pending)));
}

static ConnectionHealth tell_health(const Carrier *carrier)
{
    return ((const Rig *)carrier)->health;
}

static void ignore(Carrier *carrier)
{
}

static void ignore_discard(Carrier *carrier, const char *name)
{
}

static void end_call(Rig *rig, GBytes *reply, GBytes *payload, const GError *error)
{
    g_autofree Pending *pending = g_queue_pop_head(&rig->calls);
    g_assert_nonnull(pending);
    *(reply ? &rig->health.answered_at : &rig->health.failed_at) = clock_now();
    pending->done(reply, payload, error, pending->data);
    call_free(pending->call);
}

void rig_answer(Rig *rig, const char *records, const char *payload)
{
    g_autoptr(GBytes) reply =
        g_bytes_new_take(g_strdelimit(g_strdup(records), "\n", '\0'), strlen(records));
    g_autoptr(GBytes) bytes = payload ? g_bytes_new(payload, strlen(payload)) : NULL;
    end_call(rig, reply, bytes, NULL);
}

void rig_fail(Rig *rig, ConnectionError code)
{
    g_autoptr(GError) error = g_error_new(CONNECTION_ERROR, (int)code, "No space left on device");
    end_call(rig, NULL, NULL, error);
}

static GPtrArray *oldest_batch(Rig *rig)
{
    const char *settings = rig_expect(rig, "apply")->arguments->pdata[0];
    guint64 batch = g_ascii_strtoull(strstr(settings, "batch=") + strlen("batch="), NULL, 10);
    GPtrArray *changes = g_ptr_array_new();
    for (const GList *item = backlog_first(rig->scene->cache->backlog); item; item = item->next) {
        if (((const Change *)item->data)->batch == batch)
            g_ptr_array_add(changes, item->data);
    }
    return changes;
}

void rig_assert_batch(Rig *rig, const char *expected)
{
    g_autoptr(GPtrArray) changes = oldest_batch(rig);
    scene_assert_changes(changes, expected);
}

void rig_judge(Rig *rig, int error)
{
    g_autoptr(GPtrArray) changes = oldest_batch(rig);
    g_autoptr(GString) ledger = g_string_new("H " LEDGER_FORMAT "\n");
    for (guint i = 0; i < changes->len; i++) {
        g_string_append_printf(ledger, "%c %" G_GUINT64_FORMAT, error ? 'L' : 'B',
                               ((const Change *)changes->pdata[i])->number);
        g_string_append_printf(ledger, error ? " 1 -\nC %d\n" : " -\nR -\n", error);
    }
    rig_answer(rig, g_string_append(ledger, error ? "Z stopped\n" : "Z whole\n")->str, NULL);
}

const Call *rig_expect(Rig *rig, const char *operation)
{
    fake_clock_advance(0);
    /* A payload is packed in a thread. */
    while (!rig->calls.length && push_is_calling(rig->pusher))
        g_main_context_iteration(NULL, TRUE);
    const Pending *pending = g_queue_peek_head(&rig->calls);
    g_assert_nonnull(pending);
    g_assert_cmpstr(pending->call->operation, ==, operation);
    return pending->call;
}

void rig_assert_calls(Rig *rig, gint64 time, guint count)
{
    fake_clock_advance(time);
    while (rig->calls.length < MIN(count, rig->session->batches) && push_is_calling(rig->pusher))
        g_main_context_iteration(NULL, TRUE);
    g_assert_cmpuint(rig->calls.length, ==, count);
    g_assert_true(count || !push_is_calling(rig->pusher));
}

bool rig_mentions(Rig *rig, const char *text)
{
    const GPtrArray *arguments = ((const Pending *)g_queue_peek_head(&rig->calls))->call->arguments;
    for (guint i = 0; i < arguments->len; i++) {
        if (strstr(arguments->pdata[i], text))
            return true;
    }
    return false;
}

static void start(Rig *rig)
{
    rig->session = session_new(rig->scene->cache, &rig->carrier, RIG_TTL, NULL);
    rig->scanner = scanner_new(rig->session);
    rig->fetcher = fetcher_new(rig->session);
    rig->pusher = pusher_new(rig->session, rig->scanner);
}

static void stop(Rig *rig)
{
    pusher_stop(rig->pusher);
    while (rig->calls.length)
        rig_fail(rig, CONNECTION_ERROR_CANCELLED);
    pusher_free(rig->pusher);
    fetcher_free(rig->fetcher);
    scanner_free(rig->scanner);
    session_free(rig->session);
}

void rig_restart(Rig *rig)
{
    stop(rig);
    scene_close(rig->scene);
    scene_open(rig->scene);
    start(rig);
}

static void run_test(Scene *scene)
{
    Rig rig = {
        .carrier = {take_call, tell_health, ignore, ignore, RIG_TIMEOUT, ignore_discard},
        .health = {.work = "/tmp/work", .payload_size = 8 << 20, .round_trip = 400 * MILLISECOND},
        .scene = scene,
    };
    start(&rig);
    ((void (*)(Rig *))scene->variant)(&rig);
    stop(&rig);
}

void rig_add_test(const char *name, void (*test)(Rig *rig))
{
    scene_add_variant(name, run_test, (GCallback)test);
}
