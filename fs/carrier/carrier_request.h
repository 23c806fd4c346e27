/* One trip to the sandbox. A call with a payload takes several. */
#pragma once

#include "fs/carrier/command.h"

/* After a command's nonce, the name of the payload that it leaves. blob.sh has the same. */
#define REQUEST_OUTBOX ".out"

typedef enum {
    REQUEST_RUN,
    REQUEST_PUT,  /* a file into the work directory */
    REQUEST_GET,  /* one out of it */
    REQUEST_LIST, /* its name is "--all", or the one sandbox to ask about */
} RequestKind;

typedef struct {
    RequestKind kind;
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
} CarrierRequest;

/* Tells its call that `bytes` have arrived in all. Returns whether that is more than before. */
bool carrier_request_note_moved(CarrierRequest *request, guint64 bytes);
/* It has failed, so its bytes count for nothing. */
void carrier_request_forget_moved(CarrierRequest *request);

typedef enum {
    RESPONSE_ARRIVED, /* for a command, that says nothing of its output */
    RESPONSE_FAILED,
    RESPONSE_TIMED_OUT,
    RESPONSE_REFUSED, /* by this machine */
} ResponseEnd;

typedef struct {
    ResponseEnd end;
    GBytes *output;    /* of a command or the list, or the file that was got */
    const char *cause; /* of a failure, or of output that makes no sense */
    gint64 elapsed;
    GBytes *along; /* a command's payload, if that came with its output */
} Response;

typedef void (*ResponseDone)(const Response *response, gpointer data);
