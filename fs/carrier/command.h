/* A call of one shell function in the sandbox, and the `bash -c` text that makes it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Command Command;

/* `function` is defined by the embedded scripts that follow it, up to a NULL. */
Command *command_new(const char *function, ...) G_GNUC_NULL_TERMINATED;
void command_free(Command *command);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Command, command_free)

void command_add(Command *command, const char *argument);
void command_addf(Command *command, const char *format, ...) G_GNUC_PRINTF(2, 3);
void command_add_all(Command *command, const char *const *arguments);

/* Whether the whole stays under the CLI's argument cap. A command that does not cannot run. */
bool command_fits(Command *command);

const char *command_function(const Command *command);

/* The text for `bash -c`. `context` holds the leading arguments of `call` in call.sh. */
char *command_render(Command *command, const char *const *context);

/* Sixteen random hexadecimal digits, for nonces and for names that must not collide. */
char *command_token(void);
