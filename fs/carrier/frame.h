/* Finds the one framed reply in a call's output, among whatever noise surrounds it.
 *
 *     <<NONCE PAYLOAD LENGTH STATUS NONCE>>
 *
 * PAYLOAD is base64 of gzip for `ok`, and plain text for every other status. */
#pragma once

#include <glib.h>

typedef enum {
    FRAME_DAMAGED,
    FRAME_OK,
    FRAME_BLOB,    /* too long for the output cap; the payload is "SIZE MD5" of a blob */
    FRAME_LOST,    /* our work directory is missing; the payload is the sandbox's fingerprint */
    FRAME_REFUSED, /* a retry cannot help; the payload says why */
} FrameStatus;

/* Sets `payload`, of at most `limit` bytes, unless the frame is damaged. */
FrameStatus frame_parse(const char *output, gsize length, const char *nonce, gsize limit,
                        GBytes **payload);
