/* One connection of the stream: a bash in the sandbox that runs serve.sh, and takes many errands at
 * once. Whatever goes wrong ends the lane, and fails them all. */
#pragma once

#include "fs/carrier/errand.h"

/* A command's payload comes along with its reply up to this size. serve.sh has the same. */
#define LANE_LARGEST_ALONG (256 << 10)

typedef struct Lane Lane;

/* Both run from the main loop. The lane is freed when `ended` returns, and its errands fail next.
 */
typedef struct {
    void (*opened)(Lane *lane, gpointer data);
    void (*ended)(Lane *lane, const char *cause, gpointer data);
    gpointer data;
} LaneEvents;

/* `argv` gives a bash. Unless `work` is NULL, that must find it to be its user's own. */
Lane *lane_new(const char *const *argv, const char *work, gint64 time_limit,
               const LaneEvents *events);
void lane_end(Lane *lane, const char *cause);

bool lane_is_open(const Lane *lane);
/* While errands are under way, a healthy lane shows a sign of life about every second. */
gint64 lane_heard_at(const Lane *lane);
/* How many errands are under way. */
guint lane_load(const Lane *lane);

/* The lane is open, and `errand` lasts until `done`. */
void lane_start(Lane *lane, Errand *errand, TripDone done, gpointer data);
