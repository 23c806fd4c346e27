/* Reads the CLI's list of sandboxes. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    char *id, *name, *status;
} Sandbox;

/* Letters, digits and hyphens; a leading hyphen would read as an option. */
bool sandbox_name_is_valid(const char *name);

/* The sandboxes that are not deleted, from `ls` output with any noise around it.
 * NULL if the output holds no list. */
GPtrArray *sandboxes_parse(const char *output, gsize length);

/* The same from the output of `status`, which shows one. NULL if the output holds none. */
GPtrArray *sandboxes_parse_status(const char *output, gsize length);

/* The sandbox called `name`; of several, the one with `preferred_id`. NULL if there is none. */
const Sandbox *sandboxes_find(const GPtrArray *sandboxes, const char *name,
                              const char *preferred_id);

/* The names, for a message. */
char *sandboxes_describe(const GPtrArray *sandboxes);
