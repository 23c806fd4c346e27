/* The shell text that makes a call: the scripts that it needs, and one line that runs it. */
#pragma once

#include "fs/carrier/call.h"

typedef struct Command Command;

/* `wrappers` are functions of blob.sh to run the operation under, with their arguments, or NULL.
 * Leaves off optional arguments as need be. NULL if it is too long for the CLI all the same. */
Command *command_new(const Call *call, const char *const *wrappers);
void command_free(Command *command);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Command, command_free)

const char *command_operation(const Command *command);
const char *command_scripts(const Command *command);

/* Those of every operation, and `serve`. */
char *command_all_scripts(void);

/* `context` holds the leading arguments of `call` in call.sh. */
char *command_line(const Command *command, const char *const *context);

/* Sixteen random hexadecimal digits, for nonces and for names that must not collide. */
char *command_token(void);
