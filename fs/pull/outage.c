#include "fs/pull/outage.h"

#include "fs/base/clock.h"

/* A try is a pause of up to a second, the list, a call that wakes, and the call itself. */
#define TRY_PAUSE (2 * SECOND)
#define TRY_CALLS 4
/* An idle mount makes no calls, so probing ends this many timeouts after the last use. */
#define PROBING_TIMEOUTS 2

struct Outage {
    Session *session;
    gint64 began_at; /* it lasts until the sandbox next answers */
    gint64 used_at, probing_since;
    bool probing;
};

Outage *outage_new(Session *session)
{
    return g_memdup2(&(Outage){.session = session}, sizeof(Outage));
}

static bool is_on(const Outage *outage)
{
    return outage->began_at > carrier_health(outage->session->carrier).answered_at;
}

static void probe(Outage *outage);

static void on_probed(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    Outage *outage = data;
    gint64 timeout = outage->session->carrier->timeout;
    outage->probing = false;
    if (reply || !connection_error_may_pass(error))
        outage->began_at = 0;
    if (is_on(outage) && clock_now() - outage->used_at < PROBING_TIMEOUTS * timeout)
        probe(outage);
}

static void probe(Outage *outage)
{
    outage->probing = true;
    carrier_call(outage->session->carrier, call_new("wake", CALL_WAITED_ON), on_probed, outage);
}

void outage_note_timeout(Outage *outage)
{
    const Carrier *carrier = outage->session->carrier;
    gint64 now = clock_now();
    if (now - carrier_health(carrier).answered_at < carrier->timeout / 2)
        return;
    outage->began_at = outage->used_at = now;
    if (!outage->probing)
        probe(outage);
}

void outage_keep_probing(Outage *outage)
{
    outage->began_at = outage->used_at = clock_now();
    if (!outage->probing) {
        outage->probing_since = outage->used_at;
        probe(outage);
    }
}

bool outage_ends_wait(Outage *outage, gint64 began_at, bool patient)
{
    if (!is_on(outage))
        return false;
    outage->used_at = clock_now();
    /* Nobody has looked for a while, so the outage may be long over. */
    if (!outage->probing) {
        outage->probing_since = outage->used_at;
        probe(outage);
    }
    gint64 since = patient ? MAX(began_at, outage->probing_since) : outage->probing_since;
    return outage->used_at - since >
           TRY_PAUSE + TRY_CALLS * carrier_health(outage->session->carrier).round_trip;
}
