/* Runs an errand as one process of the islo CLI. */
#pragma once

#include "fs/carrier/errand.h"
#include "fs/carrier/process.h"
#include "fs/carrier/standing.h"

/* `done` always runs, and never before this returns. The result lasts until then, and is NULL if
 * nothing was started. */
Process *cli_start(const LinkConfig *config, Errand *errand, TripDone done, gpointer data);
