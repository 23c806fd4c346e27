/* Learns how many bytes one copy may carry, in one direction, and still end well within its limit.
 *
 * The CLI shows nothing of an upload until it ends, so a large one on a slow connection looks like
 * a hang. Copies share the connection, so its rate is judged by all that arrived while one was
 * under way. */
#pragma once

#include <glib.h>

/* So many copies may share the connection. At 1 Mbit/s, that many of the least size take 8 s. */
#define PACE_COPIES 4
#define PACE_LEAST (256 << 10)
#define PACE_MOST (16 << 20)

typedef struct {
    guint64 size;    /* of one copy */
    guint64 arrived; /* all bytes so far */
} Pace;

typedef struct {
    gint64 elapsed;  /* what the copy took in all */
    gint64 overhead; /* what a call takes that moves nothing */
    gint64 wanted;   /* what moving the bytes of a copy should take */
} PaceTimes;

/* A copy of `bytes` has arrived. `before` is what `arrived` was when it set out. */
void pace_note_arrival(Pace *pace, guint64 bytes, guint64 before, PaceTimes times);
void pace_note_timeout(Pace *pace);
