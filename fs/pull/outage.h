/* Once one wait has timed out on a silent sandbox, others fail at once. Calls go on in the
 * background for a while after each use, so that the mount notices the end of the outage. */
#pragma once

#include "fs/pull/session.h"

typedef struct Outage Outage;

/* Free it with g_free, after closing the carrier. */
Outage *outage_new(Session *session);

/* A wait has timed out. */
void outage_note_timeout(Outage *outage);
/* The mount has done without a connection that is down, and must still notice its return. */
void outage_keep_probing(Outage *outage);
/* Whether a wait that began at `began_at` should end now. A `patient` one gets time for one try. */
bool outage_ends_wait(Outage *outage, gint64 began_at, bool patient);
