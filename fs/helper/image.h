/* The helper as a static program for the sandbox, embedded at build time. */
#pragma once

#include <stddef.h>

extern const unsigned char helper_image[];
extern const size_t helper_image_size;
