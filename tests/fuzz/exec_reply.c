/* Fuzzes the parser of the replies that islofs-exec gets to its polls. */
#include "fs/exec/reply.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) bytes = g_bytes_new_static(data, size);
    g_autoptr(Reply) reply = reply_parse(bytes, bytes);
    if (!reply)
        return 0;
    gsize announced = reply->out_size + reply->err_size;
    g_assert_cmpuint(announced, <=, REPLY_MOST_OUTPUT);

    g_assert_true(g_bytes_get_size(reply->output) == announced);
    g_assert_true(reply->status >= 0 && reply->status <= 255);
    g_assert_true(reply->step == REPLY_EXIT || !reply->scan);
    g_assert_true(!reply->scan || g_bytes_get_size(reply->scan) + announced < size);
    return 0;
}
