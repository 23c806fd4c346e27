#include "fs/exec/poller.h"

#include "fs/base/clock.h"
#include "fs/exec/permit.h"

/* Under the connection's idle spell, so that a signal needs no look at the list first. */
#define LONG_WAIT (8 * SECOND)
/* An outage is waited out only for a command that is known to run, so that is learnt early. */
#define FIRST_WAIT (2 * SECOND)
/* On a short permit: how long a poll waits in the sandbox, and how long a quiet one then rests. */
#define SHORT_WAIT SECOND
/* By the CLI, output waits this long for the command's end, so that a short one needs one call. */
#define GATHER_TIME (300 * MILLISECOND)
#define PERMIT_INTERVAL (25 * MILLISECOND)
/* The holders of the permits may have been stopped. */
#define LONGEST_PERMIT_WAIT (15 * SECOND)
/* Over the stream. Together they stay under the three segments that the sandbox spools. */
#define POLLS_AT_ONCE 3
#define STREAM_CHUNK_BYTES (4 << 20)
/* The mount takes a scan to be as new as its arrival. */
#define LONGEST_SCAN_WAIT (100 * MILLISECOND)

typedef enum {
    SLOT_DUE,
    SLOT_ASKING,
    SLOT_FAILED, /* it is due again once it is the first */
    SLOT_ANSWERED,
    SLOT_WRITING,
} SlotState;

/* The poll for one chunk. */
typedef struct {
    Poller *poller;
    SlotState state;
    guint64 offset;
    Reply *reply;
    bool is_part; /* more of its chunk is to come */
    GSocket *permit;
    bool may_wait_long;
    gint64 asked_at, answered_at;
} Slot;

struct Poller {
    Carrier *carrier;
    const MountInfo *mount;
    const Task *task;
    Patience *patience;
    PollerEvents events;
    Slot slots[POLLS_AT_ONCE];
    guint64 first; /* the chunks before it have been written */
    Retry retry;
    gint64 permit_wanted_at;
    guint timer;
    bool has_asked, is_stopped;
};

static void ask_all(Poller *poller);

static Slot *slot_of(Poller *poller, guint64 chunk)
{
    return &poller->slots[chunk % POLLS_AT_ONCE];
}

static gboolean on_rested(gpointer data)
{
    Poller *poller = data;
    poller->timer = 0;
    ask_all(poller);
    return G_SOURCE_REMOVE;
}

static void rest(Poller *poller, gint64 delay)
{
    if (!poller->timer)
        poller->timer = clock_after(delay, on_rested, poller);
}

static void hand_over(Poller *poller)
{
    Slot *slot = slot_of(poller, poller->first);
    if (slot->state != SLOT_ANSWERED)
        return;
    /* It has lain unread through a suspend, or behind a slow reader. */
    if (clock_now() - slot->asked_at > poller->carrier->timeout ||
        clock_now() - slot->answered_at > LONGEST_SCAN_WAIT)
        g_clear_pointer(&slot->reply->scan, g_bytes_unref);
    slot->state = SLOT_WRITING;
    slot->is_part = slot->reply->step == REPLY_PART;
    slot->offset = slot->is_part ? slot->offset + slot->reply->out_size + slot->reply->err_size : 0;
    poller->events.replied(g_steal_pointer(&slot->reply), poller->events.data);
}

/* Without an `error`, the answer was of no use, because of `cause`. */
static void take_failure(Slot *slot, const GError *error, const char *cause)
{
    Poller *poller = slot->poller;
    slot->state = SLOT_FAILED;
    if (slot != slot_of(poller, poller->first))
        return;
    if (error ? retry_allows(&poller->retry, poller->patience, error)
              : retry_allows_briefly(&poller->retry, poller->patience)) {
        rest(poller, retry_pause(&poller->retry));
        return;
    }
    g_autoptr(GError) failure =
        error ? g_error_copy(error)
              : g_error_new_literal(CONNECTION_ERROR, CONNECTION_ERROR_FAILED, cause);
    poller->events.failed(failure, poller->events.data);
}

static void on_polled(GBytes *bytes, GBytes *payload, const GError *error, gpointer data)
{
    Slot *slot = data;
    Poller *poller = slot->poller;
    g_clear_object(&slot->permit);
    if (poller->is_stopped)
        return;
    g_autoptr(Reply) reply = error ? NULL : reply_parse(bytes, payload);
    if (!reply || reply->step == REPLY_EARLY) {
        take_failure(slot, error, reply ? "it does not start there" : "its reply makes no sense");
        return;
    }
    poller->patience->has_started = true;
    if (slot == slot_of(poller, poller->first))
        poller->retry.failures = 0;
    if (reply->step == REPLY_IDLE) {
        slot->state = SLOT_DUE;
        rest(poller, slot->may_wait_long ? 0 : SHORT_WAIT);
        return;
    }
    slot->state = SLOT_ANSWERED;
    slot->answered_at = clock_now();
    slot->reply = g_steal_pointer(&reply);
    hand_over(poller);
}

static bool take_turn(Poller *poller, Slot *slot)
{
    if (!poller->permit_wanted_at)
        poller->permit_wanted_at = clock_now();
    slot->permit = permit_take(poller->mount, &slot->may_wait_long);
    if (!slot->permit && clock_now() - poller->permit_wanted_at < LONGEST_PERMIT_WAIT) {
        rest(poller, PERMIT_INTERVAL);
        return false;
    }
    poller->permit_wanted_at = 0;
    return true;
}

static void ask(Poller *poller, guint64 chunk, bool by_stream)
{
    Slot *slot = slot_of(poller, chunk);
    const Task *task = poller->task;
    bool has_started = poller->patience->has_started;
    slot->may_wait_long = true;
    if (!by_stream && !take_turn(poller, slot))
        return;
    gint64 wait = !slot->may_wait_long ? SHORT_WAIT : has_started ? LONG_WAIT : FIRST_WAIT;
    Poll poll = {
        .chunk = chunk,
        .offset = slot->offset,
        .most = by_stream ? STREAM_CHUNK_BYTES
                          : MIN(carrier_health(poller->carrier).payload_size, REPLY_MOST_OUTPUT),
        .wait = MIN(wait, poller->carrier->timeout / 3),
        .gather = by_stream || (task->terminal && has_started) ? 0 : GATHER_TIME,
        .needed = poller->first,
    };
    slot->state = SLOT_ASKING;
    slot->asked_at = clock_now();
    poller->has_asked = true;
    retry_begin(&poller->retry);
    carrier_call(poller->carrier,
                 has_started ? task_poll_call(task, &poll) : task_start_call(task, &poll),
                 on_polled, slot);
}

static void ask_all(Poller *poller)
{
    bool by_stream = poller->has_asked ? !carrier_health(poller->carrier).no_stream
                                       : poller->task->expects_stream;
    bool is_wide = by_stream && poller->patience->has_started && !poller->retry.failures;
    for (guint i = 0; i < (is_wide ? POLLS_AT_ONCE : 1) && !poller->is_stopped; i++) {
        const Slot *slot = slot_of(poller, poller->first + i);
        if (slot->reply && slot->reply->step == REPLY_EXIT)
            break;
        if (slot->state == SLOT_DUE || (slot->state == SLOT_FAILED && i == 0))
            ask(poller, poller->first + i, by_stream);
    }
}

void poller_next(Poller *poller)
{
    Slot *slot = slot_of(poller, poller->first);
    slot->state = SLOT_DUE;
    poller->first += !slot->is_part;
    hand_over(poller);
    ask_all(poller);
}

bool poller_is_failing(const Poller *poller)
{
    return poller->retry.failures > 0;
}

Poller *poller_new(Carrier *carrier, const MountInfo *mount, const Task *task, Patience *patience,
                   const PollerEvents *events)
{
    Poller *poller = g_memdup2(&(Poller){carrier, mount, task, patience, *events}, sizeof(Poller));
    for (guint i = 0; i < POLLS_AT_ONCE; i++)
        poller->slots[i].poller = poller;
    rest(poller, 0);
    return poller;
}

void poller_stop(Poller *poller)
{
    poller->is_stopped = true;
    g_clear_handle_id(&poller->timer, g_source_remove);
}

void poller_free(Poller *poller)
{
    for (guint i = 0; i < POLLS_AT_ONCE; i++)
        g_clear_pointer(&poller->slots[i].reply, reply_free);
    g_free(poller);
}
