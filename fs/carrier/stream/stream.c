#include "fs/carrier/stream/stream.h"

#include "fs/base/clock.h"
#include "fs/carrier/stream/channel.h"
#include "fs/carrier/stream/ssh.h"

/* The first is for commands. SSH gives each channel a window of 2 MB, which limits its rate. */
#define CHANNELS 4
#define FIRST_CHANNELS 3
/* An open connection keeps a sandbox awake. */
#define IDLE_TIME (30 * SECOND)
#define FIRST_BACKOFF (4 * SECOND)
#define LONGEST_BACKOFF (900 * SECOND)

typedef enum {
    STREAM_CLOSED,
    STREAM_ASKING, /* ssh, for its configuration */
    STREAM_OPENING,
    STREAM_OPEN,
    STREAM_RESTING,
    STREAM_STOPPED,
} StreamState;

struct Stream {
    SandboxState *sandbox_state;
    StreamState state;
    Process *question;
    Channel *channels[CHANNELS];
    guint tried_channels; /* since it began to open */
    guint live_channels;  /* with those that are ending */
    guint idle_timer, failures;
    gint64 opened_at, used_at, not_before;
    char *obstacle;
    char *answer; /* ssh's, to the question */
    StreamChanged changed;
    gpointer data;
};

static void shut(Stream *stream, StreamState state, const char *cause)
{
    stream->state = state;
    g_free(stream->obstacle);
    stream->obstacle = g_strdup(cause);
    g_clear_handle_id(&stream->idle_timer, g_source_remove);
    for (guint i = 0; i < CHANNELS; i++) {
        if (stream->channels[i])
            channel_end(g_steal_pointer(&stream->channels[i]), cause);
    }
    stream->tried_channels = 0;
}

static void fail(Stream *stream, const char *cause)
{
    /* The sandbox may have been deleted. */
    stream->sandbox_state->needs_list |= stream->state == STREAM_OPEN;
    if (stream->state == STREAM_OPEN && clock_now() - stream->opened_at > IDLE_TIME)
        stream->failures = 0;
    stream->not_before =
        clock_now() + MIN(FIRST_BACKOFF << MIN(2 * stream->failures, 16), LONGEST_BACKOFF);
    stream->failures++;
    g_debug("no stream: %s", cause);
    shut(stream, STREAM_CLOSED, cause);
    stream->changed(cause, stream->data);
}

void stream_rest(Stream *stream, const char *cause)
{
    stream->not_before = 0;
    /* A question to ssh calls nobody, so it may run to its end. */
    if (stream->state == STREAM_CLOSED || stream->state == STREAM_ASKING)
        return;
    stream->failures = 0;
    shut(stream, STREAM_RESTING, cause);
}

static gboolean on_idle_timer(gpointer data)
{
    Stream *stream = data;
    for (guint i = 0; i < CHANNELS; i++) {
        if (stream->channels[i] && channel_load(stream->channels[i]))
            stream->used_at = clock_now();
    }
    if (clock_now() - stream->used_at >= IDLE_TIME)
        stream_rest(stream, "closed while the mount is idle");
    return G_SOURCE_CONTINUE;
}

static void on_channel_opened(Channel *channel, gpointer data)
{
    Stream *stream = data;
    if (channel != stream->channels[0])
        return;
    stream->state = STREAM_OPEN;
    stream->opened_at = stream->used_at = clock_now();
    stream->idle_timer = clock_after(SECOND, on_idle_timer, stream);
    g_debug("the stream is open");
    stream->changed(NULL, stream->data);
}

/* It does without a channel for bulk that was turned away, or that closed with nothing on it. */
static void on_channel_ended(Channel *channel, const char *cause, gpointer data)
{
    Stream *stream = data;
    stream->live_channels--;
    for (guint i = 0; i < CHANNELS; i++) {
        if (stream->channels[i] != channel)
            continue;
        stream->channels[i] = NULL;
        if (i && !channel_load(channel))
            return;
        /* The user has been told the cure, which should then take effect within about a minute. */
        if (ssh_doubts_host_key(cause))
            stream->failures = MIN(stream->failures, 2);
        g_autofree char *advised =
            stream->state == STREAM_OPENING && !stream->sandbox_state->config.via
                ? ssh_explain_failure(stream->sandbox_state->config.sandbox, cause)
                : g_strdup(cause);
        fail(stream, advised);
    }
}

static void add_channel(Stream *stream)
{
    const ConnectionConfig *config = &stream->sandbox_state->config;
    g_auto(GStrv) argv = NULL;
    g_autofree char *line = config->via ? g_strconcat(config->via, " bash", NULL) : NULL;
    if (line)
        g_shell_parse_argv(line, NULL, &argv, NULL);
    else
        argv = ssh_connection(config->sandbox, stream->answer);
    const char *work = config->way == WAY_ANY ? stream->sandbox_state->identity.work : NULL;
    stream->live_channels++;
    stream->channels[stream->tried_channels++] =
        channel_new((const char *const *)argv, work, config->timeout,
                    &(ChannelEvents){on_channel_opened, on_channel_ended, stream});
}

static void open_channels(Stream *stream)
{
    stream->state = STREAM_OPENING;
    while (stream->tried_channels < FIRST_CHANNELS)
        add_channel(stream);
}

static void on_answered(const ProcessResult *answer, gpointer data)
{
    Stream *stream = data;
    stream->question = NULL;
    if (stream->state == STREAM_STOPPED)
        return;
    g_free(stream->answer);
    stream->answer = g_strdup(answer->out->str);
    g_autofree char *refusal = ssh_refuse_answer(answer);
    if (!refusal)
        refusal = g_strdup(ssh_refuse_name(stream->sandbox_state->config.sandbox));
    if (refusal)
        fail(stream, refusal);
    else if (stream->sandbox_state->is_replaced || stream->sandbox_state->is_offline ||
             sandbox_state_needs_list(stream->sandbox_state))
        fail(stream, "the sandbox may be gone");
    else
        open_channels(stream);
}

void stream_want(Stream *stream)
{
    const ConnectionConfig *config = &stream->sandbox_state->config;
    bool is_due = config->way == WAY_STREAM ||
                  (config->way == WAY_ANY && stream->sandbox_state->identity.work &&
                   clock_now() >= stream->not_before);
    if (!is_due || stream->sandbox_state->is_offline ||
        (stream->state != STREAM_CLOSED && stream->state != STREAM_RESTING))
        return;
    if (config->via) {
        open_channels(stream);
        return;
    }
    g_auto(GStrv) argv = ssh_question(config->sandbox);
    stream->state = STREAM_ASKING;
    stream->question =
        process_start((const char *const *)argv, config->timeout, on_answered, stream);
}

static Channel *choose_channel(Stream *stream, const CarrierRequest *request)
{
    if (request->kind == REQUEST_RUN || request->size <= CHANNEL_LARGEST_ALONG)
        return stream->channels[0];
    Channel *best = NULL;
    for (guint i = 1; i < CHANNELS; i++) {
        if (channel_is_open(stream->channels[i]) &&
            (!best || channel_load(stream->channels[i]) < channel_load(best)))
            best = stream->channels[i];
    }
    if (best && channel_load(best) > 1 && stream->tried_channels < CHANNELS)
        add_channel(stream);
    return best ? best : stream->channels[0];
}

void stream_start(Stream *stream, CarrierRequest *request, ResponseDone done, gpointer data)
{
    stream->used_at = clock_now();
    channel_start(choose_channel(stream, request), request, done, data);
}

void stream_distrust(Stream *stream)
{
    if (stream_is_open(stream))
        channel_end(stream->channels[0], "what comes over the connection is damaged");
}

bool stream_is_opening(const Stream *stream)
{
    return stream->state == STREAM_ASKING || stream->state == STREAM_OPENING;
}

bool stream_is_open(const Stream *stream)
{
    return channel_is_open(stream->channels[0]);
}

gint64 stream_heard_at(const Stream *stream)
{
    return stream_is_open(stream) ? channel_heard_at(stream->channels[0]) : 0;
}

bool stream_is_resting(const Stream *stream)
{
    return stream->state == STREAM_RESTING;
}

const char *stream_obstacle(const Stream *stream)
{
    if (stream->sandbox_state->config.way == WAY_CLI)
        return "turned off by -o carrier=cli";
    if (stream->state == STREAM_OPEN)
        return NULL;
    return stream->failures || stream->state == STREAM_RESTING ? stream->obstacle : "connecting";
}

Stream *stream_new(SandboxState *sandbox_state, StreamChanged changed, gpointer data)
{
    return g_memdup2(&(Stream){sandbox_state, .changed = changed, .data = data}, sizeof(Stream));
}

void stream_close(Stream *stream)
{
    shut(stream, STREAM_STOPPED, "cancelled");
    if (stream->question)
        process_stop(stream->question, "cancelled");
    while (stream->question || stream->live_channels)
        g_main_context_iteration(NULL, TRUE);
}

void stream_free(Stream *stream)
{
    g_free(stream->obstacle);
    g_free(stream->answer);
    g_free(stream);
}
