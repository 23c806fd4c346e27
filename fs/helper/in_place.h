/* The steps that alter a file where it is. Each returns an errno. */
#pragma once

#include "fs/helper/run.h"

int in_place_write(Run *run);
int in_place_set_attributes(Run *run);
