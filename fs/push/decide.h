/* Decides what becomes of each change of a batch, from what the ledger reports.
 *
 * An executor stops at the first step that cannot run, and reports what is in the way of that step
 * and of the later ones. For each, the decision is one of three: there is nothing left to do; the
 * change is refused, and held; or it goes again. Before it goes again, its bases take the version
 * that the sandbox has, from which compile.c knows what to keep as a conflict copy. */
#pragma once

#include "cache/cache.h"
#include "fs/push/ledger.h"

/* Notes the locks that have lapsed. Call it first. */
void decide_about_locks(const Ledger *ledger);
/* Moves a backup link back among the changes that are not done, if the batch stopped before the
 * save that it belongs to. The two names would otherwise stay one file. */
void decide_about_backups(Cache *cache, GArray *reports);

/* The Outcomes of the changes that the executor carried out. */
GArray *decide_done(const GArray *reports);

/* Those of all the others. Settle the first kind before, since these start from what they left.
 * `room` is the free space in the workspace. */
GArray *decide_rest(Cache *cache, const Ledger *ledger, guint64 room);
