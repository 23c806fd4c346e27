/* gzip in memory, with a bound on what a stream may grow into. */
#pragma once

#include <glib.h>

GBytes *gzip_pack(const void *data, gsize length);

/* NULL if the stream is damaged, has trailing bytes, or holds more than `limit`. */
GBytes *gzip_unpack(const void *data, gsize length, gsize limit);
