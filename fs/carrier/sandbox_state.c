#include "fs/carrier/sandbox_state.h"

#include "fs/base/clock.h"
#include "fs/carrier/cli/sandboxes.h"
#include "fs/carrier/command.h"

#include <string.h>

/* After this much silence the sandbox may be gone, and `use` would create another. */
#define IDLE_SPELL (10 * SECOND)
/* The list trails a deletion by seconds. */
#define LIST_LAG (3 * SECOND)
#define FIRST_BACKOFF (50 * MILLISECOND)
#define HURRIED_BACKOFF SECOND
#define LONGEST_BACKOFF (30 * SECOND)
/* The CLI's words are unknown. A refusal in other words is retried like any failure. */
#define LOGIN_WORDS                                                                                \
    "not logged in|islo login|unauthori[sz]ed|unauthenticated|invalid api.key|"                    \
    "(login|token|session|credentials?) (has |have |is )?expired"
#define CREDIT_WORDS "insufficient credit|payment required"

void sandbox_state_clear(SandboxState *sandbox_state)
{
    g_free(sandbox_state->identity.id);
    g_free(sandbox_state->identity.fingerprint);
    g_free(sandbox_state->identity.work);
    g_free(sandbox_state->identity.root);
    g_free(sandbox_state->gone_because);
    g_free(sandbox_state->last_error);
}

static void set_state(SandboxState *sandbox_state, ConnectionState state)
{
    sandbox_state->state =
        state == CONNECTION_UP && sandbox_state->failures ? CONNECTION_RETRYING : state;
    g_warn_if_fail((state == CONNECTION_GONE) == (sandbox_state->gone_because != NULL));
    g_warn_if_fail(state == CONNECTION_GONE ? sandbox_state->needs_list
                                            : !sandbox_state->is_replaced);
}

bool sandbox_state_needs_list(const SandboxState *sandbox_state)
{
    return !sandbox_state->config.create && !sandbox_state->config.via &&
           (sandbox_state->needs_list || clock_now() - sandbox_state->heard_at > IDLE_SPELL);
}

gint64 sandbox_state_delay(const SandboxState *sandbox_state)
{
    return MAX(sandbox_state->not_before, sandbox_state->lag_ends) - clock_now();
}

const char *sandbox_state_cause(const SandboxState *sandbox_state)
{
    if (sandbox_state->state == CONNECTION_GONE)
        return sandbox_state->gone_because;
    return sandbox_state->state == CONNECTION_RESUMING ? RESUMING_CAUSE : sandbox_state->last_error;
}

/* Under `create` there is no list to go by. */
bool sandbox_state_may_sleep(const SandboxState *sandbox_state)
{
    bool is_unknown = sandbox_state->failures || clock_now() - sandbox_state->heard_at > IDLE_SPELL;
    return sandbox_state->is_asleep || (sandbox_state->config.create && is_unknown);
}

void sandbox_state_let_sleep(SandboxState *sandbox_state)
{
    if (!sandbox_state->is_asleep)
        return;
    sandbox_state->needs_list = true;
    sandbox_state->failures = 0;
    set_state(sandbox_state, CONNECTION_UP);
}

static void note_gone(SandboxState *sandbox_state, char *message)
{
    if (sandbox_state->state != CONNECTION_GONE && sandbox_state->identity.fingerprint &&
        !sandbox_state->is_adopted)
        g_message("%s", message);
    g_free(sandbox_state->gone_because);
    sandbox_state->gone_because = message;
    sandbox_state->needs_list = true;
    sandbox_state->not_before = clock_now() + HURRIED_BACKOFF;
    set_state(sandbox_state, CONNECTION_GONE);
}

static void note_replaced(SandboxState *sandbox_state)
{
    sandbox_state->is_replaced = true;
    note_gone(sandbox_state,
              g_strdup_printf(
                  "another sandbox has the name %s. After `islo switch`, switch back. Otherwise "
                  "yours was deleted and replaced: if you did not create the new one, a "
                  "call that raced the deletion did, and it is billed; see `islo ls`",
                  sandbox_state->config.sandbox));
}

/* No call follows, since what `use` does to such a sandbox is unknown. */
static void note_halted(SandboxState *sandbox_state, const Sandbox *sandbox, gint64 elapsed)
{
    g_autofree char *cause = sandbox_explain_halt(sandbox);
    sandbox_state->is_asleep = false;
    sandbox_state_note_failure(sandbox_state, cause, true, elapsed);
    sandbox_state->denied_at = sandbox_state->failed_at - elapsed;
}

static void note_listed(SandboxState *sandbox_state, const Sandbox *sandbox)
{
    ConnectionIdentity *identity = &sandbox_state->identity;
    if (!identity->id)
        identity->id = g_strdup(sandbox->id);
    sandbox_state->needs_list = false;
    sandbox_state->is_asleep = !g_str_equal(sandbox->status, "running");
    sandbox_state->needs_wake |= identity->work && sandbox_state->is_asleep;
    sandbox_state->heard_at = clock_now();
    bool sleeps =
        g_strv_contains((const char *[]){"paused", "resuming", "starting", NULL}, sandbox->status);
    set_state(sandbox_state, sleeps ? CONNECTION_RESUMING : CONNECTION_UP);
}

void sandbox_state_take_list(SandboxState *sandbox_state, const GPtrArray *sandboxes,
                             gint64 elapsed)
{
    const char *name = sandbox_state->config.sandbox;
    const ConnectionIdentity *identity = &sandbox_state->identity;
    const Sandbox *sandbox = sandboxes_find(sandboxes, name, identity->id);
    if (sandbox_state->halted && sandbox && !sandbox_halt(sandbox))
        sandbox_state->denied_at = sandbox_state->not_before = sandbox_state->failures = 0;
    sandbox_state->halted = NULL;
    if (!sandbox && identity->id) {
        note_gone(sandbox_state,
                  g_strdup_printf("sandbox %s was deleted, or `islo switch` has changed "
                                  "the organisation; if so, switch back",
                                  name));
    } else if (!sandbox) {
        g_autofree char *names = sandboxes_describe(sandboxes);
        note_gone(sandbox_state,
                  g_strdup_printf("no sandbox is named %s (there are: %s); check the "
                                  "name, or pass -o create to make one",
                                  name, names));
    } else if (identity->id && !g_str_equal(sandbox->id, identity->id)) {
        note_replaced(sandbox_state);
    } else {
        g_clear_pointer(&sandbox_state->gone_because, g_free);
        sandbox_state->is_replaced = false;
        set_state(sandbox_state, CONNECTION_UP);
        sandbox_state->halted = sandbox_halt(sandbox);
        if (sandbox_state->halted)
            note_halted(sandbox_state, sandbox, elapsed);
        else
            note_listed(sandbox_state, sandbox);
    }
}

void sandbox_state_note_answer(SandboxState *sandbox_state, bool was_wake)
{
    sandbox_state->heard_at = sandbox_state->answered_at = clock_now();
    sandbox_state->is_asleep = false;
    sandbox_state->denied_at = 0;
    if (!was_wake) {
        sandbox_state->failures = 0;
        sandbox_state->not_before = 0;
    }
    if (sandbox_state->state != CONNECTION_GONE)
        set_state(sandbox_state, CONNECTION_UP);
}

bool sandbox_state_note_failure(SandboxState *sandbox_state, const char *said, bool is_prompt,
                                gint64 elapsed)
{
    bool needs_login = g_regex_match_simple(LOGIN_WORDS, said, G_REGEX_CASELESS, 0);
    bool is_denied = needs_login || g_regex_match_simple(CREDIT_WORDS, said, G_REGEX_CASELESS, 0);
    char *cause = g_strconcat(
        said, needs_login && !strstr(said, "islo login") ? "; run `islo login`" : "", NULL);
    if (sandbox_state->identity.work && g_strcmp0(cause, sandbox_state->last_error) != 0)
        g_log(G_LOG_DOMAIN, sandbox_state->is_adopted ? G_LOG_LEVEL_DEBUG : G_LOG_LEVEL_MESSAGE,
              "%s: a call failed: %s", sandbox_state->config.sandbox, cause);
    g_free(sandbox_state->last_error);
    sandbox_state->last_error = cause;
    gint64 backoff = MIN(FIRST_BACKOFF << MIN(sandbox_state->failures, 16), LONGEST_BACKOFF);
    sandbox_state->failures++;
    sandbox_state->failed_at = clock_now();
    sandbox_state->denied_at = is_denied ? sandbox_state->failed_at - elapsed : 0;
    sandbox_state->not_before =
        sandbox_state->failed_at + (gint64)((double)backoff * g_random_double_range(0.7, 1));
    sandbox_state->needs_list = true;
    if (sandbox_state->state == CONNECTION_UP ||
        (sandbox_state->state == CONNECTION_RESUMING && is_prompt))
        set_state(sandbox_state, CONNECTION_RETRYING);
    return is_denied;
}

bool sandbox_state_note_lost(SandboxState *sandbox_state, const char *fingerprint)
{
    ConnectionIdentity *identity = &sandbox_state->identity;
    /* Then the work directory is there, with its ledgers, but this may be a snapshot's copy. */
    bool is_restarted = g_str_has_prefix(fingerprint, "restarted ");
    fingerprint += is_restarted ? strlen("restarted ") : 0;
    if (g_strcmp0(fingerprint, identity->fingerprint) != 0)
        note_replaced(sandbox_state);
    if (sandbox_state->is_replaced || sandbox_state->is_adopted || !identity->work)
        return false;
    if (!is_restarted) {
        g_message("%s: our temporary files there are gone; making new ones",
                  sandbox_state->config.sandbox);
        /* A new name, since a late upload may bring the old one back, owned by root. */
        g_autofree char *parent = g_path_get_dirname(identity->work);
        g_autofree char *token = command_token();
        g_free(identity->work);
        identity->work = g_strdup_printf("%s/islofs-%s", parent, token);
    } else if (!sandbox_state->lag_ends) {
        g_message("%s has restarted, or was restored from a snapshot",
                  sandbox_state->config.sandbox);
    }
    sandbox_state->needs_list = sandbox_state->needs_wake = true;
    sandbox_state->lag_ends =
        clock_now() + (sandbox_state->config.create || sandbox_state->config.via ? 0 : LIST_LAG);
    return !is_restarted;
}

void sandbox_state_hurry(SandboxState *sandbox_state)
{
    if (sandbox_state->state != CONNECTION_GONE)
        sandbox_state->not_before =
            MIN(sandbox_state->not_before, sandbox_state->failed_at + HURRIED_BACKOFF);
}

/* What failed before the pause says nothing of the connection after it. */
void sandbox_state_set_offline(SandboxState *sandbox_state, bool is_offline)
{
    sandbox_state->is_offline = is_offline;
    sandbox_state->needs_list = true;
    sandbox_state->failures = 0;
    sandbox_state->not_before = 0;
    if (sandbox_state->state == CONNECTION_RETRYING)
        set_state(sandbox_state, CONNECTION_UP);
}
