#include "fs/carrier/cli/pace.h"

void pace_note_arrival(Pace *pace, guint64 bytes, guint64 before, PaceTimes times)
{
    pace->arrived += bytes;
    /* The overhead is only an estimate. With this bound, even a wrong one leads to copies that take
     * at most four times as long as wanted, which is about their time limit. */
    gint64 moving = MAX(times.elapsed - times.overhead, times.elapsed / 4 + 1);
    double rate = (double)(pace->arrived - before) / (double)moving;
    guint64 fitting =
        (guint64)CLAMP(rate * (double)times.wanted / PACE_COPIES, PACE_LEAST, PACE_MOST);
    /* A quick copy may have been too small to fill the connection, so it gives only a lower
     * bound. */
    pace->size = moving > times.wanted ? fitting : MAX(pace->size, fitting);
}

void pace_note_timeout(Pace *pace)
{
    pace->size = PACE_LEAST;
}
