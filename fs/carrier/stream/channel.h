/* One connection of the stream: a bash in the sandbox that runs serve.sh, and takes many requests
 * at once. Whatever goes wrong ends the channel, and fails them all. */
#pragma once

#include "fs/carrier/carrier_request.h"

/* A command's payload comes along with its reply up to this size. serve.sh has the same. */
#define CHANNEL_LARGEST_ALONG (256 << 10)

typedef struct Channel Channel;

/* Both run from the main loop. The channel is freed when `ended` returns, and its requests fail
 * next. */
typedef struct {
    void (*opened)(Channel *channel, gpointer data);
    void (*ended)(Channel *channel, const char *cause, gpointer data);
    gpointer data;
} ChannelEvents;

/* `argv` gives a bash. Unless `work` is NULL, that must find it to be its user's own. */
Channel *channel_new(const char *const *argv, const char *work, gint64 time_limit,
                     const ChannelEvents *events);
void channel_end(Channel *channel, const char *cause);

bool channel_is_open(const Channel *channel);
/* While requests are under way, a healthy channel shows a sign of life about every second. */
gint64 channel_heard_at(const Channel *channel);
/* How many requests are under way. */
guint channel_load(const Channel *channel);

/* The channel is open, and `request` lasts until `done`. */
void channel_start(Channel *channel, CarrierRequest *request, ResponseDone done, gpointer data);
