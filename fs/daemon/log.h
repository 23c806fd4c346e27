/* Sends GLib's messages to stderr, or from the background to syslog. */
#pragma once

#include <glib.h>
#include <stdbool.h>

void log_to_stderr(bool debug);
void log_to_syslog(bool debug);

/* One line for the person who ran the command. */
void log_error(const GError *error);
