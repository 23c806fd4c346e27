/* Reads the sandbox's answer to a poll. Nothing in it is trusted.
 *
 * It is a line "STEP OUT ERR WHERE", where OUT and ERR count bytes of stdout and stderr. Those
 * bytes follow, if WHERE is "-", and are the payload if it is "+". When STEP is the exit status,
 * the output of `scan` comes next, and then Y if that worked, or N. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The most output that one reply may announce, which is also what is held in memory. */
#define REPLY_MOST_OUTPUT (8 << 20)

typedef enum {
    REPLY_EARLY, /* the command has not been claimed yet */
    REPLY_IDLE,  /* it runs, and has nothing to show */
    REPLY_PART,  /* the chunk goes on */
    REPLY_WHOLE, /* the chunk ends here */
    REPLY_EXIT,  /* so does the command */
} ReplyStep;

typedef struct {
    ReplyStep step;
    int status;
    gsize out_size, err_size;
    GBytes *output;
    GBytes *scan; /* may be NULL */
} Reply;

/* NULL if `bytes` make no sense. */
Reply *reply_parse(GBytes *bytes, GBytes *payload);
void reply_free(Reply *reply);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Reply, reply_free)
