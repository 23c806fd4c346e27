/* Turns any bytes into bash words that are pure ASCII. */
#pragma once

#include <glib.h>

/* Appends one word that bash reads back as exactly `text`. */
void quote_append(GString *command, const char *text);
/* Appends NAME=VALUE and a space, or nothing for a value that is NULL or empty. */
void quote_assign(GString *command, const char *name, const char *value);
void quote_assign_number(GString *command, const char *name, guint64 value);
/* A word for a command that a person is to paste into any shell. */
char *quote_for_user(const char *text);
