/* One trip to the sandbox. A call with a payload takes several. */
#pragma once

#include "fs/carrier/command.h"

/* After a command's nonce, the name of the payload that it leaves. blob.sh has the same. */
#define ERRAND_OUTBOX ".out"

typedef enum {
    ERRAND_RUN,
    ERRAND_PUT,  /* a file into the work directory */
    ERRAND_GET,  /* one out of it */
    ERRAND_LIST, /* its name is "--all", or the one sandbox to ask about */
} ErrandKind;

typedef struct {
    ErrandKind kind;
    CallFlags flags;
    Command *command;
    char *name;           /* of the file; for a command, its nonce */
    GBytes *bytes;        /* to put */
    guint64 offset, size; /* of the file's bytes. Only the stream can get part of a file */
    bool is_guess;     /* a get of a file that may not be there yet, whose failure means nothing */
    bool needs_stream; /* it fails, rather than go by the CLI */
    const Call *call;  /* whose payload it moves, or NULL */
    guint64 moved;     /* of `size`, so far */
    /* Set as it starts. */
    char *work, *line;
    char *prelude; /* by the CLI: the shell that comes before the line */
    gint64 time_limit;
} Errand;

/* Tells its call that `bytes` have arrived in all. Returns whether that is more than before. */
bool errand_note_moved(Errand *errand, guint64 bytes);
/* It has failed, so its bytes count for nothing. */
void errand_forget_moved(Errand *errand);

typedef enum {
    TRIP_ARRIVED, /* for a command, that says nothing of its output */
    TRIP_FAILED,
    TRIP_TIMED_OUT,
    TRIP_REFUSED, /* by this machine */
} TripEnd;

typedef struct {
    TripEnd end;
    GBytes *output;    /* of a command or the list, or the file that was got */
    const char *cause; /* of a failure, or of output that makes no sense */
    gint64 elapsed;
    GBytes *along; /* a command's payload, if that came with its output */
} Trip;

typedef void (*TripDone)(const Trip *trip, gpointer data);
