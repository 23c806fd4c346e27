/* Asks the daemon for something that takes a while, and shows on a terminal how far it has come. */
#pragma once

#include "fs/control/client.h"

/* As client_ask. `verb` says what is going on, such as "sending". Nothing shows until `quiet`
 * microseconds have passed. */
cJSON *progress_ask(Client *client, const char *request, const char *const *fields,
                    const char *verb, gint64 quiet, GError **error);
