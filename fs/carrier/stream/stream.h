/* The quick way to the sandbox: one channel for commands, and a few for bulk. It opens when there
 * is work, closes when there has been none for a while, and is tried ever more rarely if it
 * fails. */
#pragma once

#include "fs/carrier/carrier_request.h"
#include "fs/carrier/sandbox_state.h"

typedef struct Stream Stream;

/* It has opened, or it has failed with `cause`. */
typedef void (*StreamChanged)(const char *cause, gpointer data);

Stream *stream_new(SandboxState *sandbox_state, StreamChanged changed, gpointer data);
/* For good. Runs the main loop until its requests have failed. */
void stream_close(Stream *stream);
void stream_free(Stream *stream);

/* Begins to open it, if a try is due. Connecting may create a sandbox, so the list comes first. */
void stream_want(Stream *stream);
/* Closes it until it is next wanted. */
void stream_rest(Stream *stream, const char *cause);
/* Something has come over it damaged. */
void stream_distrust(Stream *stream);
bool stream_is_opening(const Stream *stream);
bool stream_is_open(const Stream *stream);
/* Zero unless it is open. */
gint64 stream_heard_at(const Stream *stream);
/* Whether it has been open, and has closed only for lack of work. */
bool stream_is_resting(const Stream *stream);
/* Why it is not open, with the cure. NULL if it is. */
const char *stream_obstacle(const Stream *stream);

/* It is open, and `request` lasts until `done`. */
void stream_start(Stream *stream, CarrierRequest *request, ResponseDone done, gpointer data);
