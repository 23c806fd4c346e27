/* Keeps listings fresh: decides when to look at the sandbox, and at which directories. */
#pragma once

#include "fs/sync/survey.h"

Scanner *scanner_new(Sync *sync);
void scanner_free(Scanner *scanner);

/* The function and arguments that list the top of the tree, for the call that opens the link. */
GStrv scan_first_call(guint64 attribute_capacity);

/* A reply that is `outdated`, by changes sent since, leaves nothing fresh. */
void scan_take_first(Scanner *scanner, GBytes *reply, bool outdated);

/* Zero once the listing is fresh, or comes from a call that began after `tick`. */
int scan_need(Scanner *scanner, Node *directory, guint64 tick);

/* The same, but only such a call will do. */
int scan_need_newer(Scanner *scanner, Node *directory, guint64 tick);

/* How long the listing stays fresh. Zero or less if it is not. */
gint64 scan_time_left(const Scanner *scanner, const Node *directory);

/* Looks at the directories in use before they expire. Call while someone is waiting. */
void scan_keep_fresh(Scanner *scanner);

/* A look that rides at the end of another call, which may change anything in the sandbox. */
Survey *scan_begin_rider(Scanner *scanner);

/* Whether nothing has happened since that would outdate the rider's answer. */
bool scan_rider_holds(const Scanner *scanner, const Survey *rider);

/* Invalidates the cache, and then refreshes it from `reply`, if that is set. */
void scan_end_rider(Scanner *scanner, Survey *rider, GBytes *reply);
