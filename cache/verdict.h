/* What the sandbox said of one change, and what an applied change makes of its file. */
#pragma once

#include "cache/journal.h"

/* With neither `applied` nor `error`, it never got to it. */
typedef struct {
    Change *change;
    bool applied;
    bool differed; /* the file there was not the version that we knew */
    bool rescued;  /* and that version has been kept as a conflict copy */
    bool unsure;   /* it failed, but an earlier try may have applied it */
    bool has_attr;
    Attr attr; /* of the file afterwards */
    int error;
    const char *cause;
} Verdict;

/* Whether the file afterwards is just what the change should have made of the version we knew. */
bool verdict_is_ours(const Verdict *verdict);

/* Moves the change's bases on to the new version, and adds to `write` what the journal needs. */
void verdict_move_bases(const Verdict *verdict, bool ours, Tree *tree, Journal *journal,
                        JournalWrite *write);

void verdict_update_node(const Verdict *verdict, bool ours, gint64 now, guint64 tick);
