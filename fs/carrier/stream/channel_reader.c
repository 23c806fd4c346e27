#include "fs/carrier/stream/channel_reader.h"

#include <string.h>

/* After the mark: three numbers. */
#define LONGEST_HEADER 64

struct ChannelReader {
    ChannelListener listener;
    char *mark;
    GString *head; /* what has come since the last message, but for noise */
    gsize noise;
    guint64 id, text_size, file_size;
    char *body; /* NULL until the header is whole */
    gsize filled;
};

ChannelReader *channel_reader_new(const char *token, const ChannelListener *listener)
{
    ChannelReader reader = {*listener, g_strconcat("=", token, NULL), g_string_new(NULL)};
    return g_memdup2(&reader, sizeof reader);
}

void channel_reader_free(ChannelReader *reader)
{
    g_string_free(reader->head, TRUE);
    g_free(reader->mark);
    g_free(reader->body);
    g_free(reader);
}

static gsize body_size(const ChannelReader *reader)
{
    return reader->text_size + reader->file_size + strlen(reader->mark) + 1;
}

static bool begin_body(ChannelReader *reader)
{
    g_auto(GStrv) words = g_strsplit(reader->head->str, " ", 4);
    guint64 *numbers[] = {&reader->id, &reader->text_size, &reader->file_size};
    if (g_strv_length(words) != 4)
        return false;
    for (gsize i = 0; i < G_N_ELEMENTS(numbers); i++) {
        if (!g_ascii_string_to_unsigned(words[i + 1], 10, 0, G_MAXINT32, numbers[i], NULL))
            return false;
    }
    if (!reader->listener.admits(reader->id, reader->text_size, reader->file_size,
                                 reader->listener.data))
        return false;
    g_string_truncate(reader->head, 0);
    reader->body = g_malloc(body_size(reader));
    reader->noise = reader->filled = 0;
    return true;
}

/* The mark has its first byte only once, so a mismatch needs no looking back. */
static bool take_head_byte(ChannelReader *reader, char byte)
{
    GString *head = reader->head;
    bool has_mark = head->len >= strlen(reader->mark);
    if (has_mark && byte == '\n')
        return begin_body(reader);
    if (!has_mark && byte != reader->mark[head->len])
        g_string_truncate(head, 0);
    if (has_mark || byte == reader->mark[head->len])
        g_string_append_c(head, byte);
    return ++reader->noise <= CHANNEL_MOST_NOISE &&
           head->len <= strlen(reader->mark) + LONGEST_HEADER;
}

/* Bytes that were added or lost on the way move the closing mark. */
static bool end_body(ChannelReader *reader)
{
    const char *closing = reader->body + reader->text_size + reader->file_size;
    if (memcmp(closing, reader->mark, strlen(reader->mark)) != 0)
        return false;
    g_autoptr(GBytes) body = g_bytes_new_take(g_steal_pointer(&reader->body), reader->filled);
    g_autoptr(GBytes) text = g_bytes_new_from_bytes(body, 0, reader->text_size);
    g_autoptr(GBytes) file = g_bytes_new_from_bytes(body, reader->text_size, reader->file_size);
    reader->listener.take(reader->id, text, file, reader->listener.data);
    return true;
}

bool channel_reader_feed(ChannelReader *reader, const void *bytes, gsize size)
{
    for (const char *at = bytes, *end = at + size; at < end;) {
        if (!reader->body) {
            if (!take_head_byte(reader, *at++))
                return false;
            continue;
        }
        gsize count = MIN((gsize)(end - at), body_size(reader) - reader->filled);
        memcpy(reader->body + reader->filled, at, count);
        reader->filled += count;
        at += count;
        if (reader->filled == body_size(reader) && !end_body(reader))
            return false;
    }
    return true;
}

gsize channel_reader_partial(const ChannelReader *reader, guint64 *id)
{
    *id = reader->id;
    return reader->body ? reader->filled : 0;
}
