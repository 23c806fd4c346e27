/* The one lock in the sandbox that stands for all the local locks of one kind on one file.
 *
 * It covers the whole file. Taking it, making it stronger and releasing it are changes in the
 * ordered queue, so each follows what was written before. A caller waits for the first two, and not
 * for the release. A release that has not left yet is taken back if the lock is wanted again.
 *
 * A blocking wait must not hold up the queue. It is a call of its own, which takes the lock under a
 * new token as soon as it can. The usual step then finds that token held.
 *
 * Functions return zero, MUST_WAIT or a negative errno. */
#pragma once

#include "fs/locks/renewal.h"

/* What the claims of one mount share. */
typedef struct {
    Session *session;
    Scanner *scanner;
    Pusher *pusher;
    Renewal *renewal;
    guint waiting_calls;
} ClaimOwner;

typedef struct Claim Claim;

typedef struct {
    LockMode mode;
    guint64 tick;      /* a refusal from before this is no answer */
    pid_t sid;         /* of the caller */
    bool is_writable;  /* its descriptor */
    bool follows_name; /* nothing of the file has been read, so a newer one of its name will do */
} ClaimWish;

Claim *claim_new(ClaimOwner *owner, Node *file, bool is_flock);
void claim_free(Claim *claim);
/* Whether it has no lock, and waits for no answer. */
bool claim_is_idle(const Claim *claim);
/* NULL unless the sandbox has granted it. It may have lapsed since. */
Lock *claim_lock(const Claim *claim);
/* Whether the sandbox may have a lock of ours, if only until its release arrives. */
bool claim_may_hold(const Claim *claim);
/* When the sandbox last granted it after others may have held it. */
gint64 claim_taken_at(const Claim *claim);

/* Takes in the sandbox's answers. Call it whenever a call has ended. */
void claim_advance(Claim *claim);

/* Zero once the sandbox's lock is strong enough, and the file's folder has been looked at since.
 * -EAGAIN if a program in the sandbox is in the way. */
int claim_need(Claim *claim, const ClaimWish *wish);
/* After -EAGAIN: sees to it that claim_need asks again when the lock may be free. */
void claim_await(Claim *claim, const ClaimWish *wish);
/* Zero if the lock is known to hold, and -EIO if it is lost. */
int claim_check(Claim *claim);
/* Asks whether a program in the sandbox has a lock in the way. Returns the step that will have the
 * answer, or NULL if none can have. */
LockOp *claim_test(Claim *claim, const ClaimWish *wish, Range range);

/* Lets the sandbox's readers in, after the changes made so far. */
void claim_share(Claim *claim);
void claim_release(Claim *claim);
