/* Decides when to scan, and which directories.
 *
 * A listing is fresh while the lease covers it, and otherwise for the ttl. A request that finds it
 * missing or expired waits for a scan, which starts from an idle callback so that parallel programs
 * share it. The scan takes along the other directories in use. If misses follow each other closely,
 * a program is walking the tree, and the scan reaches further ahead. */
#pragma once

#include "fs/pull/listings/scan.h"

typedef struct Scanner Scanner;

Scanner *scanner_new(Session *session);
void scanner_free(Scanner *scanner);

/* The arguments of a scan of the top of the tree, for the call that opens the connection. */
GStrv scanner_first_arguments(guint64 attribute_capacity);

/* A reply that is `outdated`, by changes sent since, leaves nothing fresh. */
void scanner_take_first(Scanner *scanner, GBytes *reply, bool outdated);

/* Zero once the listing is fresh, or comes from a call that began after `tick`. */
int scanner_need(Scanner *scanner, Node *directory, guint64 tick);

/* The same, but only such a call will do. */
int scanner_need_newer(Scanner *scanner, Node *directory, guint64 tick);

/* How long the listing stays fresh. Zero or less if it is not. */
gint64 scanner_time_left(const Scanner *scanner, const Node *directory);

/* A look that rides at the end of another call, which may change anything in the sandbox. */
Scan *scanner_begin_trailing(Scanner *scanner);

/* Whether nothing has happened since that would outdate the trailing scan's answer. Batches that
 * were settled up to the tick `followed` are known to have run before it. */
bool scanner_trailing_holds(const Scanner *scanner, const Scan *trailing, guint64 followed);

/* Invalidates the cache, and then refreshes it from `reply`, if that is set. */
void scanner_end_trailing(Scanner *scanner, Scan *trailing, GBytes *reply);
