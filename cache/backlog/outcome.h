/* What the sandbox said of one change, and what an applied change makes of its file.
 *
 * An applied change leaves a new version in the sandbox. If that is just what the change should
 * have made, it is ours: later changes start from it, and its bytes stay cached. Otherwise
 * something there has written too, so the cached bytes are dropped, and the base is marked as
 * holding writes that nobody here has seen. */
#pragma once

#include "cache/journal/journal.h"

/* With neither `applied` nor `error`, the change is to be sent again. */
typedef struct {
    Change *change;
    bool applied;
    bool differed; /* what the sandbox has there is not what the mount shows */
    bool unsure;   /* an earlier try may have applied it */
    bool again; /* something in the sandbox spoilt this try, so the error counts only in the end */
    bool lost;  /* the sandbox has removed the earlier pieces of its spill */
    bool partial; /* it has begun to write in place, and has not finished */
    bool flushed, flush_failed;
    guint64 arrived; /* of a partial append */
    bool has_attr;
    Attr attr; /* of the file afterwards */
    int error;
    const char *cause;
    LockAnswer lock_answer; /* of a CHANGE_LOCK */
} Outcome;

/* Whether the file afterwards is just what the change should have made of the version we knew. */
bool outcome_is_ours(const Outcome *outcome);

/* Moves the change's bases on to the new version, and adds to `write` what the journal needs. */
void outcome_move_bases(const Outcome *outcome, bool ours, Tree *tree, Journal *journal,
                        JournalWrite *write);

void outcome_update_node(const Outcome *outcome, bool ours, gint64 now, guint64 tick);
/* Has the locks on a file follow an applied change. Call it before its bases move. */
void outcome_move_locks(const Outcome *outcome, bool ours, const GQueue *locks, Journal *journal);
/* Gives an applied CHANGE_LOCK its answer, and its lock the state that follows from that. */
void outcome_answer_lock(const Outcome *outcome, Tree *tree, Journal *journal, guint64 tick);
/* After a failure in place, the next try must expect what this one has left. */
void outcome_take_partial(const Outcome *outcome);
/* Notes whether the sandbox's disk has the applied change, and the name that it is under. */
void outcome_take_flush(const Outcome *outcome);
