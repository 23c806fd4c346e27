/* How an executor under test tells the simulation where it is: a byte each way. */
#pragma once

#define PAUSE_IN 20
#define PAUSE_OUT 21

typedef enum {
    PAUSE_BETWEEN = 'b', /* two steps, or before the first */
    PAUSE_GUARDED = 'g', /* the step's guard has held, and it is about to act */
    PAUSE_ACTED = 'a',   /* and has yet to record that */
} PausePoint;

#define PAUSE_GO_ON '+'
#define PAUSE_DIE '!'
