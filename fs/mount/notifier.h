/* Passes notifications to the kernel that may block, by way of a process of its own.
 *
 * Expiring a name takes its folder's lock, which a request that is parked here may hold. A thread
 * that waited for that lock would outlive a kill of the daemon, and keep /dev/fuse open for ever.
 * The process has a clone of that descriptor instead, so the kernel fails the daemon's requests
 * when the daemon dies. It runs each job in a thread, and one blocked folder does not delay the
 * rest. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The argument that makes islofs that process. */
#define NOTIFIER_ARGUMENT "--notify-kernel"

typedef struct Notifier Notifier;

/* `done` runs when jobs have ended. With `has_died` they may not have run, and it must be freed. */
typedef void (*NotifierDone)(bool has_died, gpointer data);

/* NULL if the process cannot be started. */
Notifier *notifier_new(int fuse, NotifierDone done, gpointer data);
void notifier_free(Notifier *notifier);

/* These add a message to a job. An expired name is looked up again, and keeps what is mounted on
 * it.
 */
void notifier_add_name(GString *job, guint64 parent, const char *name);
void notifier_add_node(GString *job, guint64 id, bool with_pages);
void notifier_send(Notifier *notifier, const GString *job);
/* Whether all jobs that were sent up to `time` have ended. */
bool notifier_is_done(const Notifier *notifier, gint64 time);

/* The process's main function. */
int notifier_run(void);
