/* The clock behind every deadline and expiry. It counts suspend, so caches age while asleep. */
#pragma once

#include <glib.h>

#define MILLISECOND G_GINT64_CONSTANT(1000)
#define SECOND G_GINT64_CONSTANT(1000000)

/* Microseconds since boot. */
gint64 clock_now(void);

/* Runs `function` from the main loop once `delay` microseconds have passed. */
guint clock_after(gint64 delay, GSourceFunc function, gpointer data);
