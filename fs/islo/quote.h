/* Turns any bytes into bash words that are pure ASCII. */
#pragma once

#include <glib.h>

/* Appends one word that bash reads back as exactly `text`. */
void quote_append(GString *command, const char *text);
