/* The names of files in the work directory that later commands are to remove in passing. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Litter Litter;

Litter *litter_new(void);
void litter_free(Litter *litter);

/* A name that `lingers` may not exist yet, so it is listed again and again for some minutes. */
void litter_add(Litter *litter, const char *name, bool lingers);
/* Appends the names for one command, each with a space. Pass the result to litter_forget once that
 * command has run. */
guint litter_list(Litter *litter, GString *names);
void litter_forget(Litter *litter, guint listed);
