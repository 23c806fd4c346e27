/* What takes calls to one sandbox. connection.h makes the real one, and the unit tests a fake.
 *
 * A failed call is reported, not repeated, since only its caller knows whether that is safe. The
 * carrier backs off by itself, so a caller may try again at once. Callbacks always run, from the
 * main loop, and never before the function that took them returns. */
#pragma once

#include "fs/carrier/call.h"

#define CONNECTION_ERROR (g_quark_from_static_string("islofs-link-error"))

typedef enum {
    CONNECTION_ERROR_FAILED, /* the operation may have run, be running, or start later */
    CONNECTION_ERROR_DENIED, /* the same, but retries fail until the user acts; the message says how
                              */
    CONNECTION_ERROR_LOST,   /* it did not run: the work directory, and all in it, is gone */
    CONNECTION_ERROR_GONE,   /* the sandbox is missing, deleted or replaced */
    CONNECTION_ERROR_REFUSED,     /* a retry cannot help */
    CONNECTION_ERROR_UNDELIVERED, /* nor can it help the payload on its way */
    CONNECTION_ERROR_CANCELLED,   /* by the caller, or by carrier_close */
} ConnectionError;

/* Whether the same call may work later. */
static inline bool connection_error_may_pass(const GError *error)
{
    return error->domain == CONNECTION_ERROR &&
           (error->code == CONNECTION_ERROR_FAILED || error->code == CONNECTION_ERROR_DENIED);
}

/* docs/internals/architecture.md has a table of them. */
typedef enum {
    CONNECTION_UP,
    CONNECTION_RETRYING,
    CONNECTION_RESUMING,
    CONNECTION_GONE,
    CONNECTION_OFFLINE, /* by the user's choice. Calls wait until that ends */
} ConnectionState;

/* Its strings last until the main loop next runs. */
typedef struct {
    ConnectionState state;
    bool is_asleep; /* the list has shown the sandbox as not running, and it has not answered since
                     */
    const char *halted; /* "stopped" or "failed", if the list last showed the sandbox so */
    const char *last_error;
    const char *work;      /* our private directory in the sandbox. A wipe gives it another name */
    const char *root;      /* the mounted directory, with symlinks resolved */
    const char *no_stream; /* why calls go by the CLI, or NULL if they go by the stream */
    guint64 calls;
    guint64
        payload_size; /* the best for one download: less after failures, or on a slow connection */
    gint64 round_trip, answered_at, failed_at;
    gint64 denied_at;    /* when the last failed try began, if that was CONNECTION_ERROR_DENIED; or
                            zero */
    gint64 heartbeat_at; /* when the stream last showed a sign of life, or zero if it is closed */
} ConnectionHealth;

/* One of `reply` and `error` is set. All are borrowed. */
typedef void (*CallDone)(GBytes *reply, GBytes *payload, const GError *error, gpointer data);

typedef struct Carrier Carrier;
struct Carrier {
    void (*call)(Carrier *carrier, Call *call, CallDone done, gpointer data);
    ConnectionHealth (*health)(const Carrier *carrier);
    void (*hurry)(Carrier *carrier);
    void (*close)(Carrier *carrier);
    gint64 timeout; /* for a sandbox that makes no progress */
    void (*discard)(Carrier *carrier, const char *name);
};

/* Takes over `call`. */
static inline void carrier_call(Carrier *carrier, Call *call, CallDone done, gpointer data)
{
    carrier->call(carrier, call, done, data);
}

static inline ConnectionHealth carrier_health(const Carrier *carrier)
{
    return carrier->health(carrier);
}

/* Cuts a long backoff short, because someone is waiting. */
static inline void carrier_hurry(Carrier *carrier)
{
    carrier->hurry(carrier);
}

/* Has the next call remove the files in the work directory whose names start with `name`. */
static inline void carrier_discard(Carrier *carrier, const char *name)
{
    carrier->discard(carrier, name);
}

/* Cancels every call, and runs the main loop until their callbacks are done. */
static inline void carrier_close(Carrier *carrier)
{
    carrier->close(carrier);
}
