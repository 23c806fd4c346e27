/* Where we stand with the sandbox: which one it is, whether it answers, and what must be made sure
 * of before the next call, so that none reaches another sandbox or creates one. It makes no calls.
 */
#pragma once

#include "fs/carrier/carrier.h"

#define RESUMING_CAUSE "the sandbox is resuming, which can take minutes"
#define OFFLINE_CAUSE "the mount is offline"

typedef enum {
    WAY_ANY, /* the stream when it is open, and else the CLI */
    WAY_CLI,
    WAY_STREAM,
} Way;

typedef struct {
    const char *cli, *sandbox, *directory;
    const char *scratch; /* a private local directory for blobs in transit, made on demand */
    gint64 timeout;
    bool create, inline_bytes;
    Way way;
    const char
        *via; /* a command line that reaches the sandbox in the place of ssh, with no CLI at all */
} ConnectionConfig;

/* What was found at the other end. */
typedef struct {
    char *id;          /* from the list; NULL under `create` */
    char *fingerprint; /* tells sandboxes apart from within */
    char *work;        /* our private directory there, whose presence proves the sandbox */
    char *root;        /* the mounted directory, with symlinks resolved */
} ConnectionIdentity;

typedef struct {
    ConnectionConfig config;
    ConnectionIdentity identity;
    ConnectionState state;
    bool is_replaced; /* another has its name, until the list shows ours again */
    bool is_adopted;  /* another process made the work directory */
    bool is_unlisted; /* it was last found by its name, beyond the end of the list */
    bool needs_list, needs_wake;
    bool is_offline;    /* by the user's choice, whatever `state` is */
    bool is_asleep;     /* as the list last showed it, and it has not answered since */
    const char *halted; /* see LinkHealth */
    gint64 denied_at;
    char *gone_because, *last_error;
    guint failures;
    gint64 failed_at, not_before, heard_at, answered_at;
    gint64 lag_ends; /* set from a wipe until the new work directory exists */
} SandboxState;

void sandbox_state_clear(SandboxState *sandbox_state);

/* Whether the list must be read before the next call. */
bool sandbox_state_needs_list(const SandboxState *sandbox_state);
/* How long the next call must wait. */
gint64 sandbox_state_delay(const SandboxState *sandbox_state);
const char *sandbox_state_cause(const SandboxState *sandbox_state);

/* Whether the next call may resume the sandbox, or make a new one. */
bool sandbox_state_may_sleep(const SandboxState *sandbox_state);
/* No call follows the list that has shown it so. */
void sandbox_state_let_sleep(SandboxState *sandbox_state);

/* `sandboxes` is from sandboxes_parse, and took `elapsed` to get. */
void sandbox_state_take_list(SandboxState *sandbox_state, const GPtrArray *sandboxes,
                             gint64 elapsed);
/* A call that only wakes the sandbox does not end the backoff. */
void sandbox_state_note_answer(SandboxState *sandbox_state, bool was_wake);
/* A sandbox that resumes keeps its caller waiting, so only a failure that `is_prompt` refutes that.
 * Returns whether the cause is one that only the user can cure. */
bool sandbox_state_note_failure(SandboxState *sandbox_state, const char *said, bool is_prompt,
                                gint64 elapsed);
/* The work directory is missing: wiped, or this is another sandbox under the same name. Returns
 * whether another will be made. */
bool sandbox_state_note_lost(SandboxState *sandbox_state, const char *fingerprint);
void sandbox_state_hurry(SandboxState *sandbox_state);
void sandbox_state_set_offline(SandboxState *sandbox_state, bool is_offline);
