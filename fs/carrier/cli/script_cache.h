/* Keeps long scripts in the work directory, so that a call by the CLI need not bring them again. */
#pragma once

#include "fs/carrier/carrier_request.h"
#include "fs/carrier/cleanup.h"

typedef struct ScriptCache ScriptCache;

/* Copies that are of no more use go to `cleanup`. */
ScriptCache *script_cache_new(Cleanup *cleanup);
void script_cache_free(ScriptCache *script_cache);

/* The shell that defines what the request's command needs. */
char *script_cache_prelude(const ScriptCache *script_cache, const CarrierRequest *request);
/* `output` is that of a command which ran, or NULL after a failure, which a lost copy may explain.
 */
void script_cache_take_result(ScriptCache *script_cache, const CarrierRequest *request,
                              GBytes *output);
