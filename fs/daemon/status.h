/* The daemon's account of itself. islofs(1) lists the fields. */
#pragma once

#include "fs/carrier/connection.h"
#include "fs/mount/mount.h"

#include <cJSON.h>

cJSON *status_describe(Mount *mount, const Connection *connection);

/* Adds `text`, made printable, or null. */
void status_add_text(cJSON *object, const char *name, const char *text);
