/* Makes text from the sandbox or the CLI safe to show, and reads errors out of it. */
#pragma once

#include <glib.h>

/* Valid UTF-8 on one line: control characters and stray bytes become \xNN. */
char *text_printable(const char *text);

/* The last few lines of a program's output as one printable line, without the CLI's trailer. */
char *text_summary(const char *output, gsize length);

/* The positive errno that a C-locale tool's message ends in or implies, else EIO. */
int text_errno(const char *message);
