#include "fs/carrier/stream/channel.h"

#include "fs/base/clock.h"
#include "fs/base/quote.h"
#include "fs/base/text.h"
#include "fs/carrier/process.h"
#include "fs/carrier/stream/channel_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <string.h>

/* Silence is counted in ticks, so that a stall of this machine is not taken for one of the
 * connection. */
#define TICK (500 * MILLISECOND)
#define TICKS_TO_PING 2
#define TICKS_TO_END 8
/* The longest frame of call.sh. */
#define LONGEST_TEXT (1 << 20)
#define PIPE_BYTES (1 << 20)
#define SAID_BYTES 2048

typedef struct {
    guint64 id;
    CarrierRequest *request;
    gint64 began_at;
    ResponseDone done;
    gpointer data;
} Pending;

typedef enum {
    CHANNEL_OPENING,
    CHANNEL_OPEN,
    CHANNEL_ENDED,
} ChannelState;

struct Channel {
    ChannelState state;
    ChannelEvents events;
    char *token, *cause;
    ResponseEnd end;
    GPid pid;
    int in, out, err;
    guint writing, reading, listening, ticker;
    GQueue unwritten; /* GBytes */
    ChannelReader *reader;
    GString *said; /* the end of stderr, while it opens */
    GQueue pending;
    guint64 last_id;
    guint silent_ticks;
    gint64 open_by, heard_at;
    gint64 moved_at; /* when a reply, or more of a file, last arrived */
};

static gboolean on_ended(gpointer data)
{
    g_autofree Channel *channel = data;
    channel->events.ended(channel, channel->cause, channel->events.data);
    for (Pending *pending; (pending = g_queue_pop_head(&channel->pending)); g_free(pending)) {
        g_autoptr(GBytes) nothing = g_bytes_new(NULL, 0);
        pending->done(
            &(Response){channel->end, nothing, channel->cause, clock_now() - pending->began_at},
            pending->data);
    }
    g_queue_clear_full(&channel->unwritten, (GDestroyNotify)g_bytes_unref);
    channel_reader_free(channel->reader);
    g_string_free(channel->said, TRUE);
    g_free(channel->token);
    g_free(channel->cause);
    return G_SOURCE_REMOVE;
}

void channel_end(Channel *channel, const char *cause)
{
    if (channel->state == CHANNEL_ENDED)
        return;
    channel->state = CHANNEL_ENDED;
    channel->cause = g_strdup(cause);
    guint *sources[] = {&channel->writing, &channel->reading, &channel->listening,
                        &channel->ticker};
    for (gsize i = 0; i < G_N_ELEMENTS(sources); i++)
        g_clear_handle_id(sources[i], g_source_remove);
    if (channel->pid) {
        process_abandon(channel->pid);
        close(channel->in);
        close(channel->out);
        close(channel->err);
    }
    g_idle_add_full(G_PRIORITY_DEFAULT, on_ended, channel, NULL);
}

/* A failed write is left for the reading side to explain. */
static gboolean on_writable(int fd, GIOCondition condition, gpointer data)
{
    Channel *channel = data;
    while (channel->unwritten.head) {
        g_autoptr(GBytes) bytes = g_queue_pop_head(&channel->unwritten);
        gsize size = g_bytes_get_size(bytes);
        ssize_t written = write(fd, g_bytes_get_data(bytes, NULL), size);
        gsize taken = written >= 0 ? (gsize)written : errno == EAGAIN ? 0 : size;
        if (taken < size) {
            g_queue_push_head(&channel->unwritten,
                              g_bytes_new_from_bytes(bytes, taken, size - taken));
            return G_SOURCE_CONTINUE;
        }
    }
    channel->writing = 0;
    return G_SOURCE_REMOVE;
}

static void send_bytes(Channel *channel, GBytes *bytes)
{
    g_queue_push_tail(&channel->unwritten, bytes);
    if (!channel->writing)
        channel->writing = g_unix_fd_add(channel->in, G_IO_OUT | G_IO_ERR, on_writable, channel);
}

static void send_text(Channel *channel, char *text)
{
    send_bytes(channel, g_bytes_new_take(text, strlen(text)));
}

static Pending *find_pending(const Channel *channel, guint64 id)
{
    const GList *node = channel->pending.head;
    while (node && ((const Pending *)node->data)->id != id)
        node = node->next;
    return node ? node->data : NULL;
}

static bool admits(guint64 id, guint64 text_size, guint64 file_size, gpointer data)
{
    const Channel *channel = data;
    const Pending *pending = find_pending(channel, id);
    guint64 most = !pending                                ? 0
                   : pending->request->kind == REQUEST_GET ? pending->request->size
                                                           : CHANNEL_LARGEST_ALONG;
    return (pending || (channel->state == CHANNEL_OPENING && !id)) && text_size <= LONGEST_TEXT &&
           file_size <= most;
}

static void take_greeting(Channel *channel, GBytes *refusal)
{
    if (g_bytes_get_size(refusal)) {
        g_autofree char *cause =
            text_summary(g_bytes_get_data(refusal, NULL), g_bytes_get_size(refusal));
        channel_end(channel, cause);
        return;
    }
    channel->state = CHANNEL_OPEN;
    channel->events.opened(channel, channel->events.data);
}

static void take(guint64 id, GBytes *text, GBytes *file, gpointer data)
{
    Channel *channel = data;
    if (channel->state == CHANNEL_OPENING)
        take_greeting(channel, text);
    g_autofree Pending *pending = channel->state == CHANNEL_OPEN ? find_pending(channel, id) : NULL;
    if (!pending)
        return;
    g_queue_remove(&channel->pending, pending);
    channel->moved_at = clock_now();
    bool runs = pending->request->kind == REQUEST_RUN;
    pending->done(&(Response){RESPONSE_ARRIVED, runs ? text : file, "the reply was cut or damaged",
                              channel->moved_at - pending->began_at,
                              runs && g_bytes_get_size(file) ? file : NULL},
                  pending->data);
}

static void note_life(Channel *channel)
{
    channel->silent_ticks = 0;
    channel->heard_at = clock_now();
}

gint64 channel_heard_at(const Channel *channel)
{
    return channel->heard_at;
}

/* Files are stored one at a time, by a dd that prints a CR and its count each second. A full count
 * may trail the reply, and would be taken for the next file's. */
static void follow_put(Channel *channel, const char *said)
{
    const GList *node = channel->pending.head;
    while (node && ((const Pending *)node->data)->request->kind != REQUEST_PUT)
        node = node->next;
    CarrierRequest *request = node ? ((const Pending *)node->data)->request : NULL;
    const char *report = strrchr(said, '\r');
    guint64 count = report ? g_ascii_strtoull(report + 1, NULL, 10) : 0;
    if (request && count < request->size && carrier_request_note_moved(request, count))
        channel->moved_at = clock_now();
}

static void follow_get(Channel *channel)
{
    guint64 id = 0;
    gsize count = channel_reader_partial(channel->reader, &id);
    const Pending *pending = find_pending(channel, id);
    if (pending && carrier_request_note_moved(pending->request, count))
        channel->moved_at = clock_now();
}

static gboolean on_said(int fd, GIOCondition condition, gpointer data)
{
    Channel *channel = data;
    char buffer[SAID_BYTES + 1] = "";
    ssize_t got = read(fd, buffer, SAID_BYTES);
    if (got > 0)
        note_life(channel);
    follow_put(channel, buffer);
    if (got > 0 && channel->state == CHANNEL_OPENING) {
        g_string_append_len(channel->said, buffer, got);
        g_string_erase(channel->said, 0, MAX((gssize)channel->said->len - SAID_BYTES, 0));
    }
    if (got == 0)
        g_clear_handle_id(&channel->listening, g_source_remove);
    return G_SOURCE_CONTINUE;
}

static gboolean on_readable(int fd, GIOCondition condition, gpointer data)
{
    Channel *channel = data;
    static char buffer[PIPE_BYTES / 4];
    ssize_t got = read(fd, buffer, sizeof buffer);
    if (got > 0) {
        note_life(channel);
        if (!channel_reader_feed(channel->reader, buffer, (gsize)got))
            channel_end(channel, "what comes over the connection makes no sense");
        follow_get(channel);
    } else if (got == 0 || errno != EAGAIN) {
        on_said(channel->err, G_IO_IN, channel);
        g_autofree char *said = text_summary(channel->said->str, channel->said->len);
        channel_end(channel, *said && channel->state == CHANNEL_OPENING
                                 ? said
                                 : "the connection was closed");
    }
    return G_SOURCE_CONTINUE;
}

/* A file may have to wait for others before it. */
static bool has_overdue(const Channel *channel)
{
    for (const GList *node = channel->pending.head; node; node = node->next) {
        const Pending *pending = node->data;
        gint64 since =
            MAX(pending->began_at, pending->request->kind == REQUEST_RUN ? 0 : channel->moved_at);
        if (clock_now() - since > pending->request->time_limit)
            return true;
    }
    return channel->state == CHANNEL_OPENING && clock_now() > channel->open_by;
}

static gboolean on_tick(gpointer data)
{
    Channel *channel = data;
    channel->silent_ticks = channel->pending.length ? channel->silent_ticks + 1 : 0;
    if (channel->silent_ticks == TICKS_TO_PING)
        send_text(channel, g_strdup_printf("?%s ping\n", channel->token));
    if (channel->silent_ticks >= TICKS_TO_END || has_overdue(channel)) {
        channel->end = RESPONSE_TIMED_OUT;
        channel_end(channel, channel->silent_ticks >= TICKS_TO_END
                                 ? "the connection has gone silent"
                                 : "the call timed out");
    }
    return G_SOURCE_CONTINUE;
}

/* The braces make bash read it all before it runs any, so a cut leaves nothing half done. */
static void send_scripts(Channel *channel, const char *work)
{
    g_autofree char *scripts = command_all_scripts();
    g_autofree char *word = quote_for_user(work ? work : "");
    send_text(channel,
              g_strdup_printf("{\n%sserve %s %s\nexit\n}\n", scripts, channel->token, word));
}

Channel *channel_new(const char *const *argv, const char *work, gint64 time_limit,
                     const ChannelEvents *events)
{
    Channel *channel = g_new(Channel, 1);
    *channel = (Channel){.events = *events,
                         .token = command_token(),
                         .end = RESPONSE_FAILED,
                         .said = g_string_new(NULL),
                         .open_by = clock_now() + time_limit};
    channel->reader = channel_reader_new(channel->token, &(ChannelListener){admits, take, channel});
    g_autoptr(GError) error = NULL;
    channel->pid = process_spawn(argv, &channel->in, &channel->out, &channel->err, &error);
    if (!channel->pid) {
        channel_end(channel, error->message);
        return channel;
    }
    fcntl(channel->in, F_SETPIPE_SZ, PIPE_BYTES);
    fcntl(channel->out, F_SETPIPE_SZ, PIPE_BYTES);
    channel->reading = g_unix_fd_add(channel->out, G_IO_IN | G_IO_HUP, on_readable, channel);
    channel->listening = g_unix_fd_add(channel->err, G_IO_IN | G_IO_HUP, on_said, channel);
    channel->ticker = clock_after(TICK, on_tick, channel);
    send_scripts(channel, work);
    return channel;
}

bool channel_is_open(const Channel *channel)
{
    return channel && channel->state == CHANNEL_OPEN;
}

guint channel_load(const Channel *channel)
{
    return channel->pending.length;
}

void channel_start(Channel *channel, CarrierRequest *request, ResponseDone done, gpointer data)
{
    static const char *const VERBS[] = {
        [REQUEST_RUN] = "run", [REQUEST_PUT] = "put", [REQUEST_GET] = "get"};
    Pending pending = {++channel->last_id, request, clock_now(), done, data};
    g_queue_push_tail(&channel->pending, g_memdup2(&pending, sizeof pending));
    bool runs = request->kind == REQUEST_RUN;
    send_text(channel,
              g_strdup_printf("?%s %s %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT
                              " %" G_GUINT64_FORMAT " %s/%s%s\n%s",
                              channel->token, VERBS[request->kind], pending.id,
                              runs ? strlen(request->line) : request->size, request->offset,
                              request->work ? request->work : "/dev/null", request->name,
                              runs ? REQUEST_OUTBOX : "", runs ? request->line : ""));
    if (request->bytes)
        send_bytes(channel, g_bytes_ref(request->bytes));
}
