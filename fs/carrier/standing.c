#include "fs/carrier/standing.h"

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

void standing_clear(Standing *standing)
{
    g_free(standing->identity.id);
    g_free(standing->identity.fingerprint);
    g_free(standing->identity.work);
    g_free(standing->identity.root);
    g_free(standing->gone_because);
    g_free(standing->last_error);
}

static void set_state(Standing *standing, LinkState state)
{
    standing->state = state == LINK_UP && standing->failures ? LINK_RETRYING : state;
    g_warn_if_fail((state == LINK_GONE) == (standing->gone_because != NULL));
    g_warn_if_fail(state == LINK_GONE ? standing->needs_list : !standing->is_replaced);
}

bool standing_needs_list(const Standing *standing)
{
    return !standing->config.create && !standing->config.via &&
           (standing->needs_list || clock_now() - standing->heard_at > IDLE_SPELL);
}

gint64 standing_delay(const Standing *standing)
{
    return MAX(standing->not_before, standing->lag_ends) - clock_now();
}

const char *standing_cause(const Standing *standing)
{
    if (standing->state == LINK_GONE)
        return standing->gone_because;
    return standing->state == LINK_RESUMING ? RESUMING_CAUSE : standing->last_error;
}

/* Under `create` there is no list to go by. */
bool standing_may_sleep(const Standing *standing)
{
    bool is_unknown = standing->failures || clock_now() - standing->heard_at > IDLE_SPELL;
    return standing->is_asleep || (standing->config.create && is_unknown);
}

void standing_let_sleep(Standing *standing)
{
    if (!standing->is_asleep)
        return;
    standing->needs_list = true;
    standing->failures = 0;
    set_state(standing, LINK_UP);
}

static void note_gone(Standing *standing, char *message)
{
    if (standing->state != LINK_GONE && standing->identity.fingerprint && !standing->is_adopted)
        g_message("%s", message);
    g_free(standing->gone_because);
    standing->gone_because = message;
    standing->needs_list = true;
    standing->not_before = clock_now() + HURRIED_BACKOFF;
    set_state(standing, LINK_GONE);
}

static void note_replaced(Standing *standing)
{
    standing->is_replaced = true;
    note_gone(standing,
              g_strdup_printf(
                  "another sandbox has the name %s. After `islo switch`, switch back. Otherwise "
                  "yours was deleted and replaced: if you did not create the new one, a "
                  "call that raced the deletion did, and it is billed; see `islo ls`",
                  standing->config.sandbox));
}

/* No call follows, since what `use` does to such a sandbox is unknown. */
static void note_halted(Standing *standing, const Sandbox *sandbox, gint64 elapsed)
{
    g_autofree char *cause = sandbox_explain_halt(sandbox);
    standing->is_asleep = false;
    standing_note_failure(standing, cause, true, elapsed);
    standing->denied_at = standing->failed_at - elapsed;
}

static void note_listed(Standing *standing, const Sandbox *sandbox)
{
    LinkIdentity *identity = &standing->identity;
    if (!identity->id)
        identity->id = g_strdup(sandbox->id);
    standing->needs_list = false;
    standing->is_asleep = !g_str_equal(sandbox->status, "running");
    standing->needs_wake |= identity->work && standing->is_asleep;
    standing->heard_at = clock_now();
    bool sleeps =
        g_strv_contains((const char *[]){"paused", "resuming", "starting", NULL}, sandbox->status);
    set_state(standing, sleeps ? LINK_RESUMING : LINK_UP);
}

void standing_take_list(Standing *standing, const GPtrArray *sandboxes, gint64 elapsed)
{
    const char *name = standing->config.sandbox;
    const LinkIdentity *identity = &standing->identity;
    const Sandbox *sandbox = sandboxes_find(sandboxes, name, identity->id);
    if (standing->halted && sandbox && !sandbox_halt(sandbox))
        standing->denied_at = standing->not_before = standing->failures = 0;
    standing->halted = NULL;
    if (!sandbox && identity->id) {
        note_gone(standing, g_strdup_printf("sandbox %s was deleted, or `islo switch` has changed "
                                            "the organisation; if so, switch back",
                                            name));
    } else if (!sandbox) {
        g_autofree char *names = sandboxes_describe(sandboxes);
        note_gone(standing, g_strdup_printf("no sandbox is named %s (there are: %s); check the "
                                            "name, or pass -o create to make one",
                                            name, names));
    } else if (identity->id && !g_str_equal(sandbox->id, identity->id)) {
        note_replaced(standing);
    } else {
        g_clear_pointer(&standing->gone_because, g_free);
        standing->is_replaced = false;
        set_state(standing, LINK_UP);
        standing->halted = sandbox_halt(sandbox);
        if (standing->halted)
            note_halted(standing, sandbox, elapsed);
        else
            note_listed(standing, sandbox);
    }
}

void standing_note_answer(Standing *standing, bool was_wake)
{
    standing->heard_at = standing->answered_at = clock_now();
    standing->is_asleep = false;
    standing->denied_at = 0;
    if (!was_wake) {
        standing->failures = 0;
        standing->not_before = 0;
    }
    if (standing->state != LINK_GONE)
        set_state(standing, LINK_UP);
}

bool standing_note_failure(Standing *standing, const char *said, bool is_prompt, gint64 elapsed)
{
    bool needs_login = g_regex_match_simple(LOGIN_WORDS, said, G_REGEX_CASELESS, 0);
    bool is_denied = needs_login || g_regex_match_simple(CREDIT_WORDS, said, G_REGEX_CASELESS, 0);
    char *cause = g_strconcat(
        said, needs_login && !strstr(said, "islo login") ? "; run `islo login`" : "", NULL);
    if (standing->identity.work && g_strcmp0(cause, standing->last_error) != 0)
        g_log(G_LOG_DOMAIN, standing->is_adopted ? G_LOG_LEVEL_DEBUG : G_LOG_LEVEL_MESSAGE,
              "%s: a call failed: %s", standing->config.sandbox, cause);
    g_free(standing->last_error);
    standing->last_error = cause;
    gint64 backoff = MIN(FIRST_BACKOFF << MIN(standing->failures, 16), LONGEST_BACKOFF);
    standing->failures++;
    standing->failed_at = clock_now();
    standing->denied_at = is_denied ? standing->failed_at - elapsed : 0;
    standing->not_before =
        standing->failed_at + (gint64)((double)backoff * g_random_double_range(0.7, 1));
    standing->needs_list = true;
    if (standing->state == LINK_UP || (standing->state == LINK_RESUMING && is_prompt))
        set_state(standing, LINK_RETRYING);
    return is_denied;
}

bool standing_note_lost(Standing *standing, const char *fingerprint)
{
    LinkIdentity *identity = &standing->identity;
    /* Then the work directory is there, with its ledgers, but this may be a snapshot's copy. */
    bool is_restarted = g_str_has_prefix(fingerprint, "restarted ");
    fingerprint += is_restarted ? strlen("restarted ") : 0;
    if (g_strcmp0(fingerprint, identity->fingerprint) != 0)
        note_replaced(standing);
    if (standing->is_replaced || standing->is_adopted || !identity->work)
        return false;
    if (!is_restarted) {
        g_message("%s: our temporary files there are gone; making new ones",
                  standing->config.sandbox);
        /* A new name, since a late upload may bring the old one back, owned by root. */
        g_autofree char *parent = g_path_get_dirname(identity->work);
        g_autofree char *token = command_token();
        g_free(identity->work);
        identity->work = g_strdup_printf("%s/islofs-%s", parent, token);
    } else if (!standing->lag_ends) {
        g_message("%s has restarted, or was restored from a snapshot", standing->config.sandbox);
    }
    standing->needs_list = standing->needs_wake = true;
    standing->lag_ends =
        clock_now() + (standing->config.create || standing->config.via ? 0 : LIST_LAG);
    return !is_restarted;
}

void standing_hurry(Standing *standing)
{
    if (standing->state != LINK_GONE)
        standing->not_before = MIN(standing->not_before, standing->failed_at + HURRIED_BACKOFF);
}

/* What failed before the pause says nothing of the link after it. */
void standing_set_offline(Standing *standing, bool is_offline)
{
    standing->is_offline = is_offline;
    standing->needs_list = true;
    standing->failures = 0;
    standing->not_before = 0;
    if (standing->state == LINK_RETRYING)
        set_state(standing, LINK_UP);
}
