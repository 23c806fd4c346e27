/* The clock behind every deadline and expiry. It counts suspend, so caches age while asleep. */
#pragma once

#include <glib.h>
#include <time.h>

#define MILLISECOND G_GINT64_CONSTANT(1000)
#define SECOND G_GINT64_CONSTANT(1000000)

/* Microseconds since boot. */
static inline gint64 clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

/* Runs `function` from the main loop once `delay` microseconds have passed. */
static inline guint clock_after(gint64 delay, GSourceFunc function, gpointer data)
{
    return g_timeout_add((guint)((MAX(delay, 0) + MILLISECOND - 1) / MILLISECOND), function, data);
}
