/* Puts bytes into a command's spool, by upload, so that they reach no command line. */
#pragma once

#include "fs/exec/retry.h"

typedef struct Delivery Delivery;

typedef struct {
    Carrier *carrier;
    const char *spool;
    Patience *patience;
    /* Told once, of a failure that retries did not cure. */
    void (*failed)(const GError *error, gpointer data);
    gpointer data;
} DeliveryRoute;

/* Sends the request: what to run, and with which variables. */
Delivery *delivery_of_request(const DeliveryRoute *route, GBytes *request);

/* Sends stdin piece by piece, as it comes and as fast as the command reads it. Over the stream,
 * what `is_typed` does not wait for the piece before. */
Delivery *delivery_of_input(const DeliveryRoute *route, bool is_typed);

/* Whether a piece has been on its way for longer than someone who typed it would wait. */
bool delivery_is_stuck(const Delivery *delivery);

/* Starts nothing more. Close the carrier between this and delivery_free. */
void delivery_stop(Delivery *delivery);
void delivery_free(Delivery *delivery);
