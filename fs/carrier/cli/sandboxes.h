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

/* "stopped" or "failed" if the sandbox is so, and else NULL. The string is static. */
const char *sandbox_halt(const Sandbox *sandbox);
/* Says that of such a sandbox, and what to do. */
char *sandbox_explain_halt(const Sandbox *sandbox);

/* The sandbox called `name`, or NULL. Of several it is the one with `preferred_id`, or else one
 * that can run, since a failed creation leaves a row with the name. */
const Sandbox *sandboxes_find(const GPtrArray *sandboxes, const char *name,
                              const char *preferred_id);

/* The list may be only its first page. Returns whether there is no need to ask by name as well. */
bool sandboxes_suffice(const GPtrArray *sandboxes, const char *name, const char *id);

/* The names, for a message. */
char *sandboxes_describe(const GPtrArray *sandboxes);
