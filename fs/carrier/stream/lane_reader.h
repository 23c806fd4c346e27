/* Cuts what a lane prints into messages, and skips the noise between them. Nothing is trusted.
 *
 *     =TOKEN ID TEXT_SIZE FILE_SIZE <newline> TEXT FILE =TOKEN <newline> */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* More than this between two messages is no banner. */
#define LANE_MOST_NOISE (1 << 20)

typedef struct {
    /* Whether such a message is expected. Nothing larger is ever buffered. */
    bool (*admits)(guint64 id, guint64 text_size, guint64 file_size, gpointer data);
    void (*take)(guint64 id, GBytes *text, GBytes *file, gpointer data);
    gpointer data;
} LaneListener;

typedef struct LaneReader LaneReader;

LaneReader *lane_reader_new(const char *token, const LaneListener *listener);
void lane_reader_free(LaneReader *reader);

/* False once the lane has made no sense. Feed it no more then. */
bool lane_reader_feed(LaneReader *reader, const void *bytes, gsize size);

/* How many bytes have come of a message that is not whole yet, and which one that is. */
gsize lane_reader_partial(const LaneReader *reader, guint64 *id);
