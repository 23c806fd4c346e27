#include "fs/carrier/cli/head_start.h"

#include "fs/base/clock.h"

/* Below this, calls vary by more than would be gained. */
#define LEAST_DELAY (300 * MILLISECOND)

struct HeadStart {
    Queue *queue;
    Errand errand;
    guint timer;
    bool is_under_way;
    GBytes *bytes;
    void (*done)(GBytes *bytes, gpointer data);
    gpointer data;
};

static void end_if_wanted(HeadStart *start)
{
    if (!start->done || start->is_under_way)
        return;
    start->done(start->bytes, start->data);
    g_clear_handle_id(&start->timer, g_source_remove);
    g_bytes_unref(start->bytes);
    g_free(start->errand.name);
    g_free(start);
}

static void on_got(const Result *result, const GError *error, gpointer data)
{
    HeadStart *start = data;
    start->is_under_way = false;
    start->bytes = result ? g_bytes_ref(result->bytes) : NULL;
    end_if_wanted(start);
}

static gboolean set_out(gpointer data)
{
    HeadStart *start = data;
    start->timer = 0;
    start->is_under_way = true;
    queue_add(start->queue, &start->errand, NULL, on_got, start);
    start->errand.name = NULL;
    return G_SOURCE_REMOVE;
}

HeadStart *head_start_new(Queue *queue, const Call *call, const char *name)
{
    gint64 delay = queue_cli_delay(queue);
    if (!call->work_time || queue_health(queue).state != LINK_UP || delay < LEAST_DELAY ||
        queue_uses_stream(queue) || queue_config(queue)->inline_bytes)
        return NULL;
    HeadStart *start = g_new(HeadStart, 1);
    *start = (HeadStart){queue,
                         {ERRAND_GET, CALL_WAITED_ON, .name = g_strdup(name),
                          .size = call->most_back, .is_guess = true, .call = call}};
    start->timer = clock_after(call->work_time + delay / 8, set_out, start);
    return start;
}

void head_start_finish(HeadStart *start, void (*done)(GBytes *bytes, gpointer data), gpointer data)
{
    start->done = done;
    start->data = data;
    end_if_wanted(start);
}
