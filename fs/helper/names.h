/* The steps that give and take names. Each returns an errno.
 *
 * A step's guard has held a moment before it runs, but a program may write to the file just then.
 * So what a step displaces is looked at again afterwards, and kept as a copy if it has changed. */
#pragma once

#include "fs/helper/run.h"

int names_put(Run *run);
int names_copy(Run *run);
int names_link(Run *run);
int names_rename(Run *run);
int names_remove(Run *run);

/* Copies the bytes of the file at the step's path to the name for its copy. */
int names_keep_bytes(Run *run);
