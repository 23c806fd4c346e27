#include "fs/carrier/frame.h"

#include "fs/base/gzip.h"

#include <string.h>

/* Plain payloads hold at most a path and a sentence. */
#define PLAIN_BYTES 8192

static char *cut_last_word(char *text)
{
    char *space = strrchr(text, ' ');
    if (!space)
        return NULL;
    *space = '\0';
    return space + 1;
}

FrameStatus frame_parse(const char *output, gsize length, const char *nonce, gsize limit,
                        GBytes **payload)
{
    g_autofree char *opening = g_strdup_printf("<<%s ", nonce);
    g_autofree char *closing = g_strdup_printf(" %s>>", nonce);
    const char *start = length ? memmem(output, length, opening, strlen(opening)) : NULL;
    if (!start)
        return FRAME_DAMAGED;
    start += strlen(opening);
    const char *end = memmem(start, length - (gsize)(start - output), closing, strlen(closing));
    if (!end)
        return FRAME_DAMAGED;

    g_autofree char *body = g_strndup(start, (gsize)(end - start));
    const char *status = cut_last_word(body);
    const char *stated = cut_last_word(body);
    gsize size = strlen(body);
    if (!status || !stated || !g_ascii_string_to_unsigned(stated, 10, size, size, NULL, NULL))
        return FRAME_DAMAGED;

    if (g_str_equal(status, "ok")) {
        gsize packed_size = 0;
        g_autofree guchar *packed = g_base64_decode(body, &packed_size);
        *payload = gzip_unpack(packed, packed_size, limit);
        return *payload ? FRAME_OK : FRAME_DAMAGED;
    }
    FrameStatus plain = g_str_equal(status, "blob")      ? FRAME_BLOB
                        : g_str_equal(status, "lost")    ? FRAME_LOST
                        : g_str_equal(status, "refused") ? FRAME_REFUSED
                                                         : FRAME_DAMAGED;
    if (plain == FRAME_DAMAGED || size > MIN(limit, PLAIN_BYTES))
        return FRAME_DAMAGED;
    *payload = g_bytes_new_take(g_steal_pointer(&body), size);
    return plain;
}
