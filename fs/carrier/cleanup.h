/* The names of files in the work directory that later commands are to remove in passing. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Cleanup Cleanup;

Cleanup *cleanup_new(void);
void cleanup_free(Cleanup *cleanup);

/* A name that `lingers` may not exist yet, so it is listed again and again for some minutes. */
void cleanup_add(Cleanup *cleanup, const char *name, bool lingers);
/* Appends the names for one command, each with a space. Pass the result to cleanup_forget once that
 * command has run. */
guint cleanup_list(Cleanup *cleanup, GString *names);
void cleanup_forget(Cleanup *cleanup, guint listed);
