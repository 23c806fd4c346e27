/* Fuzzes what reads a call's raw output: the frame, its gzip, and the text of errors. */
#include "fs/carrier/frame.h"
#include "fs/base/gzip.h"
#include "fs/base/text.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

#define NONCE "0123456789abcdef"
/* Small, so that short inputs reach it. */
#define LIMIT 1024

static void check_as_output(const char *output, gsize size)
{
    g_autoptr(GBytes) payload = NULL;
    FrameStatus status = frame_parse(output, size, NONCE, LIMIT, &payload);
    g_assert_true((status == FRAME_DAMAGED) == (payload == NULL));
    g_assert_true(!payload || g_bytes_get_size(payload) <= LIMIT);
    g_autoptr(GBytes) unpacked = gzip_unpack(output, size, LIMIT);
    g_assert_true(!unpacked || g_bytes_get_size(unpacked) <= LIMIT);
}

/* A fuzzer cannot guess a checksum, so the input also goes through a well-made frame. */
static void check_as_payload(const char *bytes, gsize size)
{
    g_autoptr(GBytes) packed = gzip_pack(bytes, size);
    g_autofree char *body =
        g_base64_encode(g_bytes_get_data(packed, NULL), g_bytes_get_size(packed));
    g_autofree char *frame =
        g_strdup_printf("<<" NONCE " %s %zu ok " NONCE ">>", body, strlen(body));
    g_autoptr(GBytes) payload = NULL;
    g_assert_cmpint(frame_parse(frame, size % strlen(frame), NONCE, LIMIT, &payload), ==,
                    FRAME_DAMAGED);
    g_assert_cmpint(frame_parse(frame, strlen(frame), NONCE, LIMIT, &payload), ==,
                    size <= LIMIT ? FRAME_OK : FRAME_DAMAGED);
    g_autoptr(GBytes) expected = g_bytes_new_static(bytes, size);
    g_assert_true(!payload || g_bytes_equal(payload, expected));
}

static void check_as_message(const char *output, gsize size)
{
    g_autofree char *message = g_strndup(output, size);
    g_autofree char *shown = text_printable(message);
    g_autofree char *summary = text_summary(output, size);
    fuzz_check_printable(shown);
    fuzz_check_printable(summary);
    g_assert_cmpint(text_errno(message), >, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_as_output((const char *)data, size);
    check_as_payload((const char *)data, size);
    check_as_message((const char *)data, size);
    return 0;
}
