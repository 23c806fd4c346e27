/* One request to the sandbox: an operation, its arguments, and perhaps a payload. */
#pragma once

#include <gio/gio.h>
#include <stdbool.h>

typedef enum {
    CALL_WAITED_ON = 0,
    CALL_BACKGROUND = 1 << 0, /* leaves room for calls that someone waits on */
    CALL_PATIENT = 1 << 1,    /* waits in the sandbox: gets the whole timeout, and is not timed */
    CALL_UNASKED = 1 << 2,    /* nobody needs it, so it fails rather than resume a sandbox */
    CALL_BY_CLI = 1 << 3,     /* it records the environment of `islo use`, if there is a CLI */
} CallFlags;

/* Bytes for an operation. One payload serves all the tries of a call. */
typedef struct {
    GBytes *bytes;
    bool is_private; /* it must stay out of the service's logs */
    /* The carrier's own. */
    char *md5; /* NULL until it is needed */
    bool went_by_stream;
    char *stored_as; /* where in the sandbox it is already, after a call that failed */
    guint tries;
} Payload;

Payload *payload_new(GBytes *bytes, bool is_private);
void payload_free(Payload *payload);
/* The CLI needs it. For a large payload the first use takes long, and is best made in a thread. */
const char *payload_md5(Payload *payload);

typedef struct {
    char *operation; /* a function in fs/remote */
    CallFlags flags;
    GPtrArray *arguments;
    guint
        optional; /* so many of the last arguments may be left off, if there is no room for them */
    /* The rest is optional, and borrowed until the call is done. */
    Payload *payload;  /* if it does not arrive whole, the operation runs without it */
    guint64 most_back; /* the largest payload that the answer may bring */
    gint64 work_time;  /* how long the operation is likely to take until that payload is ready; zero
                          if unknown */
    gint64 *progress;  /* is told the time whenever part of a payload arrives */
    guint64 *arrived;  /* is set along with `progress`, and counts those bytes */
    GCancellable *cancellable;
} Call;

Call *call_new(const char *operation, CallFlags flags);
void call_free(Call *call);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Call, call_free)

void call_add(Call *call, const char *argument);
void call_add_number(Call *call, guint64 number);
void call_add_all(Call *call, const char *const *arguments);
/* These come last. */
void call_add_optional(Call *call, const char *const *arguments);
