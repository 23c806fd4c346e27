/* Puts bytes into a command's spool, by upload, so that they reach no command line. */
#pragma once

#include "fs/carrier/carrier.h"

typedef struct Delivery Delivery;

/* Told once, of a failure that retries did not cure. */
typedef void (*DeliveryFailed)(const GError *error, gpointer data);

/* Sends the request: what to run, and with which variables. */
Delivery *delivery_of_request(Carrier *carrier, const char *spool, GBytes *request,
                              DeliveryFailed failed, gpointer data);

/* Sends stdin piece by piece, as it comes and as fast as the command reads it. */
Delivery *delivery_of_input(Carrier *carrier, const char *spool, DeliveryFailed failed,
                            gpointer data);

/* Starts nothing more. Close the carrier between this and delivery_free. */
void delivery_stop(Delivery *delivery);
void delivery_free(Delivery *delivery);
