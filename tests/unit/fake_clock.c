#include "tests/unit/fake_clock.h"

typedef struct {
    GSource source;
    gint64 interval, due;
} Timer;

static gint64 now = 1000 * SECOND;
static gint64 next_due;

gint64 clock_now(void)
{
    return now;
}

/* The cache's clock, which stops during a suspend. */
gint64 g_get_monotonic_time(void)
{
    return now;
}

static gboolean is_due(GSource *source, gint *timeout)
{
    next_due = MIN(next_due, ((Timer *)source)->due);
    return ((Timer *)source)->due <= now;
}

static gboolean run(GSource *source, GSourceFunc function, gpointer data)
{
    ((Timer *)source)->due = now + ((Timer *)source)->interval;
    return function(data);
}

guint clock_after(gint64 delay, GSourceFunc function, gpointer data)
{
    static GSourceFuncs functions = {.prepare = is_due, .dispatch = run};
    g_autoptr(GSource) source = g_source_new(&functions, sizeof(Timer));
    ((Timer *)source)->interval = delay;
    ((Timer *)source)->due = now + delay;
    g_source_set_callback(source, function, data, NULL);
    return g_source_attach(source, NULL);
}

void fake_clock_advance(gint64 time)
{
    for (gint64 end = now + time;; now = MAX(now, next_due)) {
        do
            next_due = end;
        while (g_main_context_iteration(NULL, FALSE));
        if (now == end)
            return;
    }
}
