/* The way to one sandbox: a queue of CLI calls that never reach another sandbox or create one.
 *
 * A failed call is reported, not repeated, since only its caller knows whether that is safe. The
 * link backs off by itself, so a caller may submit again at once. Callbacks always run, from the
 * main loop, and never before the function that took them returns. */
#pragma once

#include "fs/carrier/command.h"

#include <gio/gio.h>

#define LINK_RESUMING "the sandbox is resuming, which can take minutes"

#define LINK_ERROR (link_error_quark())
GQuark link_error_quark(void);

typedef enum {
    LINK_ERROR_FAILED,    /* the command may have run, be running, or start later */
    LINK_ERROR_LOST,      /* it did not run: the work directory, and all in it, is gone */
    LINK_ERROR_GONE,      /* the sandbox is missing, deleted or replaced */
    LINK_ERROR_REFUSED,   /* a retry cannot help */
    LINK_ERROR_CANCELLED, /* by the caller, or by link_close */
} LinkError;

typedef struct {
    const char *cli, *sandbox, *directory;
    const char *scratch; /* a private local directory for blobs in transit, made on demand */
    gint64 timeout;
    bool create, inline_bytes;
} LinkConfig;

/* What was found at the other end. */
typedef struct {
    char *id;          /* from the list; NULL under `create` */
    char *fingerprint; /* tells sandboxes apart from within */
    char *work;        /* our private directory there, whose presence proves the sandbox */
    char *root;        /* the mounted directory, with symlinks resolved */
} LinkIdentity;

typedef struct {
    const char *state; /* "up", "retrying", "resuming" or "gone" */
    const char *last_error;
    guint64 calls;
    gint64 latency, answered_at, failed_at;
    bool verified; /* heard from so lately that no look at the list is due */
} LinkHealth;

typedef enum {
    LINK_WAITED_ON = 0,
    LINK_BACKGROUND = 1 << 0, /* leaves room for calls that someone waits on */
    LINK_PATIENT = 1 << 1,    /* waits in the sandbox: gets the whole timeout, and is not timed */
    LINK_LOGGABLE = 1 << 2, /* holds no file bytes, so it may come in replies if `cp` has a limit */
} LinkFlags;

typedef struct Link Link;

/* One of `reply` and `error` is set. Both are borrowed. */
typedef void (*LinkDone)(GBytes *reply, const GError *error, gpointer data);

/* The strings in `config` must outlive the link. */
Link *link_new(const LinkConfig *config);

/* Cancels every call, and runs the main loop until their callbacks are done. */
void link_close(Link *link);
void link_free(Link *link);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Link, link_free)

/* For a caller that learns where its scratch directory is only once the link is open. */
void link_set_scratch(Link *link, const char *scratch);

/* Joins a sandbox that another process has opened. A lost work directory is then final. */
void link_adopt(Link *link, const LinkIdentity *identity, bool verified);

/* Runs `command`, which the link takes over. A reply too long for the CLI comes as a blob. */
void link_run(Link *link, Command *command, LinkFlags flags, GCancellable *cancellable,
              LinkDone done, gpointer data);

/* One `islo cp` to, or from, `name` in the work directory. `local` for a download must be alone in
 * its directory, which may not grow past `size`. See transfer.h for whole blobs. */
void link_copy_up(Link *link, const char *local, const char *name, LinkFlags flags, LinkDone done,
                  gpointer data);
void link_copy_down(Link *link, const char *name, const char *local, guint64 size, LinkFlags flags,
                    LinkDone done, gpointer data);

/* Has the next command remove the files in the work directory whose names start with `name`. */
void link_discard(Link *link, const char *name);
/* The same for files that a call which failed may yet make. */
void link_abandon(Link *link, const char *name);

/* Has the next call look in the list first, however lately the sandbox was heard from. */
void link_doubt(Link *link);

/* Cuts a long backoff short, because someone is waiting. */
void link_hurry(Link *link);

/* How many bytes one `islo cp` should carry: less after failures, more while the link is quick. */
guint64 link_part_size(const Link *link);

const LinkConfig *link_config(const Link *link);
LinkIdentity *link_identity(Link *link);
LinkHealth link_health(const Link *link);
