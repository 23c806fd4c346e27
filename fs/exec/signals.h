/* Passes signals on to the command's process group in the sandbox, each exactly once. */
#pragma once

#include "fs/carrier/carrier.h"

typedef struct Signals Signals;

/* Told a while after each signal, since the user must not be left waiting on something stuck. */
typedef void (*SignalsOverdue)(int number, bool delivered, gpointer data);

/* Catches INT, TERM and HUP. */
Signals *signals_new(Carrier *carrier, const char *spool, SignalsOverdue overdue, gpointer data);

/* Also passes on changes of the terminal's size, which the command starts with as `size`. */
void signals_follow_size(Signals *signals, const char *size);

/* Sends SIGPIPE and closes `stream`, 1 or 2, unless that has been done. */
void signals_close_stream(Signals *signals, int stream);

/* Catches and sends nothing more. Close the carrier between this and signals_free. */
void signals_stop(Signals *signals);
void signals_free(Signals *signals);
