/* Keeps long scripts in the work directory, so that a call by the CLI need not bring them again. */
#pragma once

#include "fs/carrier/errand.h"
#include "fs/carrier/litter.h"

typedef struct Library Library;

/* Copies that are of no more use go to `litter`. */
Library *library_new(Litter *litter);
void library_free(Library *library);

/* The shell that defines what the errand's command needs. */
char *library_prelude(const Library *library, const Errand *errand);
/* `output` is that of a command which ran, or NULL after a failure, which a lost copy may explain.
 */
void library_take_result(Library *library, const Errand *errand, GBytes *output);
