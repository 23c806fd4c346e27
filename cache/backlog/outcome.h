/* What the sandbox said of one change, and what an applied change makes of its file. */
#pragma once

#include "cache/backlog/journal.h"

/* With neither `applied` nor `error`, it never got to it. */
typedef struct {
    Change *change;
    bool applied;
    bool differed; /* the file there was not the version that we knew */
    bool rescued;  /* and that version has been kept as a conflict copy */
    bool unsure;   /* it failed, but an earlier try may have applied it */
    bool again;    /* it failed since the sandbox removed a file of ours */
    bool lost;     /* and that file held the earlier pieces of a spill */
    bool partial;  /* it failed after writing in place */
    bool flushed, flush_failed;
    guint64 arrived;
    const char *digest; /* of the version that a failed change found, and had expected */
    bool has_attr;
    Attr attr; /* of the file afterwards */
    int error;
    const char *cause;
} Outcome;

/* Whether the file afterwards is just what the change should have made of the version we knew. */
bool outcome_is_ours(const Outcome *outcome);

/* Moves the change's bases on to the new version, and adds to `write` what the journal needs. */
void outcome_move_bases(const Outcome *outcome, bool ours, Tree *tree, Journal *journal,
                        JournalWrite *write);

void outcome_update_node(const Outcome *outcome, bool ours, gint64 now, guint64 tick);
/* After a failure in place, the next try must expect what this one has left. */
void outcome_take_partial(const Outcome *outcome);
/* Notes whether the sandbox's disk has the applied change, and the name that it is under. */
void outcome_take_flush(const Outcome *outcome);
