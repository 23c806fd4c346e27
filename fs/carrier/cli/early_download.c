#include "fs/carrier/cli/early_download.h"

#include "fs/base/clock.h"

/* Below this, calls vary by more than would be gained. */
#define LEAST_DELAY (300 * MILLISECOND)

struct EarlyDownload {
    Queue *queue;
    CarrierRequest request;
    guint timer;
    bool is_under_way;
    GBytes *bytes;
    void (*done)(GBytes *bytes, gpointer data);
    gpointer data;
};

static void end_if_wanted(EarlyDownload *start)
{
    if (!start->done || start->is_under_way)
        return;
    start->done(start->bytes, start->data);
    g_clear_handle_id(&start->timer, g_source_remove);
    g_bytes_unref(start->bytes);
    g_free(start->request.name);
    g_free(start);
}

static void on_got(const Result *result, const GError *error, gpointer data)
{
    EarlyDownload *start = data;
    start->is_under_way = false;
    start->bytes = result ? g_bytes_ref(result->bytes) : NULL;
    end_if_wanted(start);
}

static gboolean set_out(gpointer data)
{
    EarlyDownload *start = data;
    start->timer = 0;
    start->is_under_way = true;
    queue_add(start->queue, &start->request, NULL, on_got, start);
    start->request.name = NULL;
    return G_SOURCE_REMOVE;
}

EarlyDownload *early_download_new(Queue *queue, const Call *call, const char *name)
{
    gint64 delay = queue_cli_delay(queue);
    if (!call->work_time || queue_health(queue).state != CONNECTION_UP || delay < LEAST_DELAY ||
        queue_uses_stream(queue) || queue_config(queue)->inline_bytes)
        return NULL;
    EarlyDownload *start = g_new(EarlyDownload, 1);
    *start = (EarlyDownload){queue,
                             {REQUEST_GET, CALL_WAITED_ON, .name = g_strdup(name),
                              .size = call->most_back, .is_guess = true, .call = call}};
    start->timer = clock_after(call->work_time + delay / 8, set_out, start);
    return start;
}

void early_download_finish(EarlyDownload *start, void (*done)(GBytes *bytes, gpointer data),
                           gpointer data)
{
    start->done = done;
    start->data = data;
    end_if_wanted(start);
}
