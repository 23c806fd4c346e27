/* Cuts what a channel prints into messages, and skips the noise between them. Nothing is trusted.
 *
 *     =TOKEN ID TEXT_SIZE FILE_SIZE <newline> TEXT FILE =TOKEN <newline> */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* More than this between two messages is no banner. */
#define CHANNEL_MOST_NOISE (1 << 20)

typedef struct {
    /* Whether such a message is expected. Nothing larger is ever buffered. */
    bool (*admits)(guint64 id, guint64 text_size, guint64 file_size, gpointer data);
    void (*take)(guint64 id, GBytes *text, GBytes *file, gpointer data);
    gpointer data;
} ChannelListener;

typedef struct ChannelReader ChannelReader;

ChannelReader *channel_reader_new(const char *token, const ChannelListener *listener);
void channel_reader_free(ChannelReader *reader);

/* False once the channel has made no sense. Feed it no more then. */
bool channel_reader_feed(ChannelReader *reader, const void *bytes, gsize size);

/* How many bytes have come of a message that is not whole yet, and which one that is. */
gsize channel_reader_partial(const ChannelReader *reader, guint64 *id);
