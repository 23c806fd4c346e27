/* Fuzzes the reader of a channel. The first byte says in what steps the rest arrives. */
#include "fs/carrier/stream/channel_reader.h"
#include "tests/fuzz/fuzz.h"

#define MOST_BYTES 1000

static bool admits(guint64 id, guint64 text_size, guint64 file_size, gpointer data)
{
    return id < 10 && text_size + file_size <= MOST_BYTES;
}

static void take(guint64 id, GBytes *text, GBytes *file, gpointer data)
{
    g_assert_true(admits(id, g_bytes_get_size(text), g_bytes_get_size(file), NULL));
    g_string_append_printf(data, "%u %u %u;", (guint)id, g_bytes_hash(text), g_bytes_hash(file));
}

static char *read_in_steps(const uint8_t *data, size_t size, size_t step)
{
    GString *messages = g_string_new(NULL);
    ChannelReader *reader = channel_reader_new("ab", &(ChannelListener){admits, take, messages});
    for (size_t at = 0; at < size && channel_reader_feed(reader, data + at, MIN(step, size - at));
         at += step)
        continue;
    channel_reader_free(reader);
    return g_string_free(messages, FALSE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    g_autofree char *whole = read_in_steps(data + 1, size - 1, size);
    g_autofree char *in_steps = read_in_steps(data + 1, size - 1, data[0] % 16 + 1);
    g_assert_cmpstr(whole, ==, in_steps);
    return 0;
}
