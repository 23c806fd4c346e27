/* Runs a request as one process of the islo CLI. */
#pragma once

#include "fs/carrier/carrier_request.h"
#include "fs/carrier/process.h"
#include "fs/carrier/sandbox_state.h"

/* `done` always runs, and never before this returns. The result lasts until then, and is NULL if
 * nothing was started. */
Process *cli_start(const ConnectionConfig *config, CarrierRequest *request, ResponseDone done,
                   gpointer data);
