/* Compares what an executor found in the sandbox with what the mount knows.
 *
 * A guard fails for a mere chmod, and a lost ledger leaves open whether a change has run. In both
 * cases attributes, and digests of the bytes where those are known, are the evidence on which
 * decide.h chooses between sending again, keeping a conflict copy, and holding the change. */
#pragma once

#include "fs/push/ledger.h"

/* Whether replacing the sighted file loses no more than replacing the base's version would. A chmod
 * moves the ctime just as a write does, so then the bytes decide, if we know them. */
bool evidence_is_version(const Base *base, const Sighting *found);

/* Whether the file at the change's path has the very bytes that the change puts there. */
bool evidence_has_our_bytes(const Report *report);

typedef enum {
    EVIDENCE_UNCLEAR,
    EVIDENCE_NOT_RUN, /* or running it again does no harm */
    EVIDENCE_PARTIAL, /* it has begun to write in place, and nothing else has written since */
    EVIDENCE_DONE,
} Evidence;

/* Whether a change in doubt has run. For an append, sets how many of its bytes have arrived. */
Evidence evidence_weigh(const Report *report, guint64 *arrived);
