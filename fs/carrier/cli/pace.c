#include "fs/carrier/cli/pace.h"

void pace_note_arrival(Pace *pace, guint64 bytes, guint64 before, gint64 elapsed, gint64 wanted)
{
    pace->arrived += bytes;
    double rate = (double)(pace->arrived - before) / (double)MAX(elapsed, 1);
    guint64 fitting = (guint64)CLAMP(rate * (double)wanted / PACE_COPIES, PACE_LEAST, PACE_MOST);
    /* A quick copy may have been too small to fill the connection, so it gives only a lower
     * bound. */
    pace->size = elapsed > wanted ? fitting : MAX(pace->size, fitting);
}

void pace_note_timeout(Pace *pace)
{
    pace->size = PACE_LEAST;
}
