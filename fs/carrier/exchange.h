/* Carries out one call: sends its payload, runs its command, and fetches what that leaves. */
#pragma once

#include "fs/carrier/queue.h"

/* As carrier_call. `unfinished` counts it until its callback has run. */
void exchange_start(Queue *queue, Call *call, guint *unfinished, CallDone done, gpointer data);
