/* The local terminal, which is raw while the command has one of its own. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Whether stdin and stdout are terminals, and we are not in the background. */
bool terminal_is_ours(void);

/* ROWSxCOLUMNS. */
char *terminal_size(void);

/* Until terminal_restore, or a signal that ends or stops the process. */
void terminal_make_raw(void);
void terminal_restore(void);

/* Call it when signals that were caught no longer are. */
void terminal_restore_on_signals(void);

/* Has Ctrl-C raise SIGINT here, for when keys do not reach the sandbox. */
void terminal_allow_interrupt(bool allows);

/* Prints a line of our own on stderr. */
G_GNUC_PRINTF(1, 2) void terminal_say(const char *format, ...);
