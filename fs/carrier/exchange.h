/* Carries out one call, which may take several requests.
 *
 * A payload is uploaded beside the command, which waits in the sandbox until it is whole, so the
 * two take one call's time. If the reply says that the command has left a payload or a long reply
 * in the work directory, that is then downloaded and checked. */
#pragma once

#include "fs/carrier/queue.h"

/* As carrier_call. `unfinished` counts it until its callback has run. */
void exchange_start(Queue *queue, Call *call, guint *unfinished, CallDone done, gpointer data);
