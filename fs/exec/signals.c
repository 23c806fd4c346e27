#include "fs/exec/signals.h"

#include "fs/base/clock.h"
#include "fs/exec/io/terminal.h"

#include <glib-unix.h>

/* Enough for a look at the list and a call, with a retry, on a slow connection. */
#define LONGEST_PATIENCE (10 * SECOND)
/* A second signal sooner than this is no impatience: timeout(1) sends each one twice. */
#define LEAST_PATIENCE SECOND

static const int CAUGHT[] = {SIGINT, SIGTERM, SIGHUP};

typedef struct {
    Signals *signals;
    int number;
    guint source;
} Catcher;

typedef struct {
    int number;
    char detail[sizeof "65535x65535"]; /* as exec_signal in exec.sh takes it */
} Notice;

struct Signals {
    Carrier *carrier;
    const char *spool;
    SignalsOverdue overdue;
    gpointer data;
    Catcher catchers[G_N_ELEMENTS(CAUGHT)];
    GArray *notices;
    guint delivered, timer, closed_streams, size_watch;
    int last;
    gint64 last_at;
    bool sending, stopped;
};

static void send_next(Signals *signals);

static void on_sent(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Signals *signals = data;
    signals->sending = false;
    if (reply)
        signals->delivered++;
    /* The polls meet any other error too, and report it. */
    if (reply || connection_error_may_pass(error))
        send_next(signals);
}

static void send_next(Signals *signals)
{
    if (signals->stopped || signals->sending || signals->delivered == signals->notices->len)
        return;
    const Notice *notice = &g_array_index(signals->notices, Notice, signals->delivered);
    Call *call = call_new("exec_signal", CALL_WAITED_ON);
    call_add(call, signals->spool);
    /* The sandbox takes them in the order of their names. */
    g_ptr_array_add(call->arguments, g_strdup_printf("%09u", signals->delivered));
    call_add_number(call, notice->number);
    call_add(call, notice->detail);
    signals->sending = true;
    carrier_call(signals->carrier, call, on_sent, signals);
}

static void enqueue(Signals *signals, int number, const char *detail)
{
    Notice notice = {number};
    g_strlcpy(notice.detail, detail, sizeof notice.detail);
    g_array_append_val(signals->notices, notice);
    send_next(signals);
}

static bool are_delivered(const Signals *signals)
{
    return signals->delivered == signals->notices->len;
}

static gboolean on_overdue(gpointer data)
{
    Signals *signals = data;
    signals->timer = 0;
    signals->overdue(signals->last, are_delivered(signals), signals->data);
    return G_SOURCE_REMOVE;
}

static gboolean on_signal(gpointer data)
{
    const Catcher *catcher = data;
    Signals *signals = catcher->signals;
    bool is_insistent = signals->timer && clock_now() - signals->last_at > LEAST_PATIENCE;
    bool were_delivered = are_delivered(signals);
    signals->last = catcher->number;
    if (is_insistent)
        signals->overdue(signals->last, were_delivered, signals->data);
    if (signals->stopped)
        return G_SOURCE_CONTINUE;
    if (were_delivered || !signals->timer) {
        signals->last_at = clock_now();
        g_clear_handle_id(&signals->timer, g_source_remove);
        signals->timer =
            clock_after(MIN(signals->carrier->timeout, LONGEST_PATIENCE), on_overdue, signals);
    }
    enqueue(signals, catcher->number, "0");
    return G_SOURCE_CONTINUE;
}

static bool is_under_nohup(void)
{
    struct sigaction action;
    return sigaction(SIGHUP, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

Signals *signals_new(Carrier *carrier, const char *spool, SignalsOverdue overdue, gpointer data)
{
    Signals *signals = g_new(Signals, 1);
    *signals = (Signals){.carrier = carrier, .spool = spool, .overdue = overdue, .data = data};
    signals->notices = g_array_new(FALSE, FALSE, sizeof(Notice));
    for (gsize i = 0; i < G_N_ELEMENTS(CAUGHT); i++) {
        Catcher *catcher = &signals->catchers[i];
        *catcher = (Catcher){signals, CAUGHT[i]};
        if (CAUGHT[i] != SIGHUP || !is_under_nohup())
            catcher->source = g_unix_signal_add(CAUGHT[i], on_signal, catcher);
    }
    return signals;
}

static gboolean on_resized(gpointer data)
{
    Signals *signals = data;
    g_autofree char *size = terminal_size();
    /* Dragging a corner gives many sizes, and only the last matters. */
    guint count = signals->notices->len;
    if (count > signals->delivered + 1 &&
        g_array_index(signals->notices, Notice, count - 1).number == SIGWINCH)
        g_array_set_size(signals->notices, count - 1);
    enqueue(signals, SIGWINCH, size);
    return G_SOURCE_CONTINUE;
}

void signals_follow_size(Signals *signals, const char *size)
{
    signals->size_watch = g_unix_signal_add(SIGWINCH, on_resized, signals);
    g_autofree char *now = terminal_size();
    if (!g_str_equal(now, size))
        on_resized(signals);
}

void signals_close_stream(Signals *signals, int stream)
{
    if (signals->closed_streams & (1U << stream))
        return;
    signals->closed_streams |= 1U << stream;
    enqueue(signals, SIGPIPE, stream == STDOUT_FILENO ? "1" : "2");
}

void signals_stop(Signals *signals)
{
    signals->stopped = true;
    g_clear_handle_id(&signals->size_watch, g_source_remove);
    g_clear_handle_id(&signals->timer, g_source_remove);
    for (gsize i = 0; i < G_N_ELEMENTS(CAUGHT); i++)
        g_clear_handle_id(&signals->catchers[i].source, g_source_remove);
}

void signals_free(Signals *signals)
{
    g_array_unref(signals->notices);
    g_free(signals);
}
