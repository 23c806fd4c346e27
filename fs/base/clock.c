#include "fs/base/clock.h"

#include <time.h>

gint64 clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

guint clock_after(gint64 delay, GSourceFunc function, gpointer data)
{
    return g_timeout_add((guint)((MAX(delay, 0) + MILLISECOND - 1) / MILLISECOND), function, data);
}
