/* One call that looks at directories: what to ask of scan.sh, and how its answer is taken in.
 *
 * A directory that is not cached is listed whole. For a cached one, the sandbox is asked only what
 * has changed since a stamp of its own clock, and lists it again if its own times have moved. A
 * budget lets the answer go on into directories that nobody has asked for yet. */
#pragma once

#include "fs/pull/session.h"

typedef struct Scan Scan;

/* `budget` is how many entries may come that were not asked for. */
Scan *scan_new(Session *session, guint budget);
void scan_free(Scan *scan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scan, scan_free)

guint64 scan_tick(const Scan *scan);

/* Asks for a directory, or what changed in it. Returns false if the command has no room left. */
bool scan_add(Scan *scan, Node *directory, bool awaited);

/* Offers an unlisted directory, to be listed if the budget allows. */
bool scan_guess(Scan *scan, Node *directory);

/* Has the scan end with the watcher's report, even though no watcher is known yet. */
void scan_want_report(Scan *scan);

bool scan_has(const Scan *scan, const Node *directory);
/* The same once the answer is taken, since the call may have left it off. */
bool scan_had_room_for(const Scan *scan, const Node *directory);

/* The arguments of `scan`, of which any number may be left off the end. */
GStrv scan_arguments(const Scan *scan);

/* Those of the first look at a sandbox, made before there is a cache. Its answer is for a scan
 * that holds just the root. */
GStrv scan_first_arguments(guint budget);

/* For one that looked at the end of a command, however long that ran. */
void scan_restart(Scan *scan);

/* Lets others wait for this scan, until it is freed. */
void scan_announce(Scan *scan);

/* Merges the answer, as that of a call which began at `tick`. Fails awaited directories that it
 * could not list. */
void scan_take(Scan *scan, GBytes *reply, guint64 tick);

void scan_fail(Scan *scan, int error);
