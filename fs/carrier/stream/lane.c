#include "fs/carrier/stream/lane.h"

#include "fs/base/clock.h"
#include "fs/base/quote.h"
#include "fs/base/text.h"
#include "fs/carrier/process.h"
#include "fs/carrier/stream/lane_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <string.h>

/* Silence is counted in ticks, so that a stall of this machine is not taken for one of the link. */
#define TICK (500 * MILLISECOND)
#define TICKS_TO_PING 2
#define TICKS_TO_END 8
/* The longest frame of call.sh. */
#define LONGEST_TEXT (1 << 20)
#define PIPE_BYTES (1 << 20)
#define SAID_BYTES 2048

typedef struct {
    guint64 id;
    Errand *errand;
    gint64 began_at;
    TripDone done;
    gpointer data;
} Pending;

typedef enum {
    LANE_OPENING,
    LANE_OPEN,
    LANE_ENDED,
} LaneState;

struct Lane {
    LaneState state;
    LaneEvents events;
    char *token, *cause;
    TripEnd end;
    GPid pid;
    int in, out, err;
    guint writing, reading, listening, ticker;
    GQueue unwritten; /* GBytes */
    LaneReader *reader;
    GString *said; /* the end of stderr, while it opens */
    GQueue pending;
    guint64 last_id;
    guint silent_ticks;
    gint64 open_by, heard_at;
    gint64 moved_at; /* when a reply, or more of a file, last arrived */
};

static gboolean on_ended(gpointer data)
{
    g_autofree Lane *lane = data;
    lane->events.ended(lane, lane->cause, lane->events.data);
    for (Pending *pending; (pending = g_queue_pop_head(&lane->pending)); g_free(pending)) {
        g_autoptr(GBytes) nothing = g_bytes_new(NULL, 0);
        pending->done(&(Trip){lane->end, nothing, lane->cause, clock_now() - pending->began_at},
                      pending->data);
    }
    g_queue_clear_full(&lane->unwritten, (GDestroyNotify)g_bytes_unref);
    lane_reader_free(lane->reader);
    g_string_free(lane->said, TRUE);
    g_free(lane->token);
    g_free(lane->cause);
    return G_SOURCE_REMOVE;
}

void lane_end(Lane *lane, const char *cause)
{
    if (lane->state == LANE_ENDED)
        return;
    lane->state = LANE_ENDED;
    lane->cause = g_strdup(cause);
    guint *sources[] = {&lane->writing, &lane->reading, &lane->listening, &lane->ticker};
    for (gsize i = 0; i < G_N_ELEMENTS(sources); i++)
        g_clear_handle_id(sources[i], g_source_remove);
    if (lane->pid) {
        process_abandon(lane->pid);
        close(lane->in);
        close(lane->out);
        close(lane->err);
    }
    g_idle_add_full(G_PRIORITY_DEFAULT, on_ended, lane, NULL);
}

/* A failed write is left for the reading side to explain. */
static gboolean on_writable(int fd, GIOCondition condition, gpointer data)
{
    Lane *lane = data;
    while (lane->unwritten.head) {
        g_autoptr(GBytes) bytes = g_queue_pop_head(&lane->unwritten);
        gsize size = g_bytes_get_size(bytes);
        ssize_t written = write(fd, g_bytes_get_data(bytes, NULL), size);
        gsize taken = written >= 0 ? (gsize)written : errno == EAGAIN ? 0 : size;
        if (taken < size) {
            g_queue_push_head(&lane->unwritten, g_bytes_new_from_bytes(bytes, taken, size - taken));
            return G_SOURCE_CONTINUE;
        }
    }
    lane->writing = 0;
    return G_SOURCE_REMOVE;
}

static void send_bytes(Lane *lane, GBytes *bytes)
{
    g_queue_push_tail(&lane->unwritten, bytes);
    if (!lane->writing)
        lane->writing = g_unix_fd_add(lane->in, G_IO_OUT | G_IO_ERR, on_writable, lane);
}

static void send_text(Lane *lane, char *text)
{
    send_bytes(lane, g_bytes_new_take(text, strlen(text)));
}

static Pending *find_pending(const Lane *lane, guint64 id)
{
    const GList *node = lane->pending.head;
    while (node && ((const Pending *)node->data)->id != id)
        node = node->next;
    return node ? node->data : NULL;
}

static bool admits(guint64 id, guint64 text_size, guint64 file_size, gpointer data)
{
    const Lane *lane = data;
    const Pending *pending = find_pending(lane, id);
    guint64 most = !pending                              ? 0
                   : pending->errand->kind == ERRAND_GET ? pending->errand->size
                                                         : LANE_LARGEST_ALONG;
    return (pending || (lane->state == LANE_OPENING && !id)) && text_size <= LONGEST_TEXT &&
           file_size <= most;
}

static void take_greeting(Lane *lane, GBytes *refusal)
{
    if (g_bytes_get_size(refusal)) {
        g_autofree char *cause =
            text_summary(g_bytes_get_data(refusal, NULL), g_bytes_get_size(refusal));
        lane_end(lane, cause);
        return;
    }
    lane->state = LANE_OPEN;
    lane->events.opened(lane, lane->events.data);
}

static void take(guint64 id, GBytes *text, GBytes *file, gpointer data)
{
    Lane *lane = data;
    if (lane->state == LANE_OPENING)
        take_greeting(lane, text);
    g_autofree Pending *pending = lane->state == LANE_OPEN ? find_pending(lane, id) : NULL;
    if (!pending)
        return;
    g_queue_remove(&lane->pending, pending);
    lane->moved_at = clock_now();
    bool runs = pending->errand->kind == ERRAND_RUN;
    pending->done(&(Trip){TRIP_ARRIVED, runs ? text : file, "the reply was cut or damaged",
                          lane->moved_at - pending->began_at,
                          runs && g_bytes_get_size(file) ? file : NULL},
                  pending->data);
}

static void note_life(Lane *lane)
{
    lane->silent_ticks = 0;
    lane->heard_at = clock_now();
}

gint64 lane_heard_at(const Lane *lane)
{
    return lane->heard_at;
}

/* Files are stored one at a time, by a dd that prints a CR and its count each second. A full count
 * may trail the reply, and would be taken for the next file's. */
static void follow_put(Lane *lane, const char *said)
{
    const GList *node = lane->pending.head;
    while (node && ((const Pending *)node->data)->errand->kind != ERRAND_PUT)
        node = node->next;
    Errand *errand = node ? ((const Pending *)node->data)->errand : NULL;
    const char *report = strrchr(said, '\r');
    guint64 count = report ? g_ascii_strtoull(report + 1, NULL, 10) : 0;
    if (errand && count < errand->size && errand_note_moved(errand, count))
        lane->moved_at = clock_now();
}

static void follow_get(Lane *lane)
{
    guint64 id = 0;
    gsize count = lane_reader_partial(lane->reader, &id);
    const Pending *pending = find_pending(lane, id);
    if (pending && errand_note_moved(pending->errand, count))
        lane->moved_at = clock_now();
}

static gboolean on_said(int fd, GIOCondition condition, gpointer data)
{
    Lane *lane = data;
    char buffer[SAID_BYTES + 1] = "";
    ssize_t got = read(fd, buffer, SAID_BYTES);
    if (got > 0)
        note_life(lane);
    follow_put(lane, buffer);
    if (got > 0 && lane->state == LANE_OPENING) {
        g_string_append_len(lane->said, buffer, got);
        g_string_erase(lane->said, 0, MAX((gssize)lane->said->len - SAID_BYTES, 0));
    }
    if (got == 0)
        g_clear_handle_id(&lane->listening, g_source_remove);
    return G_SOURCE_CONTINUE;
}

static gboolean on_readable(int fd, GIOCondition condition, gpointer data)
{
    Lane *lane = data;
    static char buffer[PIPE_BYTES / 4];
    ssize_t got = read(fd, buffer, sizeof buffer);
    if (got > 0) {
        note_life(lane);
        if (!lane_reader_feed(lane->reader, buffer, (gsize)got))
            lane_end(lane, "what comes over the connection makes no sense");
        follow_get(lane);
    } else if (got == 0 || errno != EAGAIN) {
        on_said(lane->err, G_IO_IN, lane);
        g_autofree char *said = text_summary(lane->said->str, lane->said->len);
        lane_end(lane, *said && lane->state == LANE_OPENING ? said : "the connection was closed");
    }
    return G_SOURCE_CONTINUE;
}

/* A file may have to wait for others before it. */
static bool has_overdue(const Lane *lane)
{
    for (const GList *node = lane->pending.head; node; node = node->next) {
        const Pending *pending = node->data;
        gint64 since =
            MAX(pending->began_at, pending->errand->kind == ERRAND_RUN ? 0 : lane->moved_at);
        if (clock_now() - since > pending->errand->time_limit)
            return true;
    }
    return lane->state == LANE_OPENING && clock_now() > lane->open_by;
}

static gboolean on_tick(gpointer data)
{
    Lane *lane = data;
    lane->silent_ticks = lane->pending.length ? lane->silent_ticks + 1 : 0;
    if (lane->silent_ticks == TICKS_TO_PING)
        send_text(lane, g_strdup_printf("?%s ping\n", lane->token));
    if (lane->silent_ticks >= TICKS_TO_END || has_overdue(lane)) {
        lane->end = TRIP_TIMED_OUT;
        lane_end(lane, lane->silent_ticks >= TICKS_TO_END ? "the connection has gone silent"
                                                          : "the call timed out");
    }
    return G_SOURCE_CONTINUE;
}

/* The braces make bash read it all before it runs any, so a cut leaves nothing half done. */
static void send_scripts(Lane *lane, const char *work)
{
    g_autofree char *scripts = command_all_scripts();
    g_autofree char *word = quote_for_user(work ? work : "");
    send_text(lane, g_strdup_printf("{\n%sserve %s %s\nexit\n}\n", scripts, lane->token, word));
}

Lane *lane_new(const char *const *argv, const char *work, gint64 time_limit,
               const LaneEvents *events)
{
    Lane *lane = g_new(Lane, 1);
    *lane = (Lane){.events = *events,
                   .token = command_token(),
                   .end = TRIP_FAILED,
                   .said = g_string_new(NULL),
                   .open_by = clock_now() + time_limit};
    lane->reader = lane_reader_new(lane->token, &(LaneListener){admits, take, lane});
    g_autoptr(GError) error = NULL;
    lane->pid = process_spawn(argv, &lane->in, &lane->out, &lane->err, &error);
    if (!lane->pid) {
        lane_end(lane, error->message);
        return lane;
    }
    fcntl(lane->in, F_SETPIPE_SZ, PIPE_BYTES);
    fcntl(lane->out, F_SETPIPE_SZ, PIPE_BYTES);
    lane->reading = g_unix_fd_add(lane->out, G_IO_IN | G_IO_HUP, on_readable, lane);
    lane->listening = g_unix_fd_add(lane->err, G_IO_IN | G_IO_HUP, on_said, lane);
    lane->ticker = clock_after(TICK, on_tick, lane);
    send_scripts(lane, work);
    return lane;
}

bool lane_is_open(const Lane *lane)
{
    return lane && lane->state == LANE_OPEN;
}

guint lane_load(const Lane *lane)
{
    return lane->pending.length;
}

void lane_start(Lane *lane, Errand *errand, TripDone done, gpointer data)
{
    static const char *const VERBS[] = {
        [ERRAND_RUN] = "run", [ERRAND_PUT] = "put", [ERRAND_GET] = "get"};
    Pending pending = {++lane->last_id, errand, clock_now(), done, data};
    g_queue_push_tail(&lane->pending, g_memdup2(&pending, sizeof pending));
    bool runs = errand->kind == ERRAND_RUN;
    send_text(lane, g_strdup_printf("?%s %s %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT
                                    " %" G_GUINT64_FORMAT " %s/%s%s\n%s",
                                    lane->token, VERBS[errand->kind], pending.id,
                                    runs ? strlen(errand->line) : errand->size, errand->offset,
                                    errand->work ? errand->work : "/dev/null", errand->name,
                                    runs ? ERRAND_OUTBOX : "", runs ? errand->line : ""));
    if (errand->bytes)
        send_bytes(lane, g_bytes_ref(errand->bytes));
}
