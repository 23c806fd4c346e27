#include "fs/exec/retry.h"

#include "fs/base/clock.h"
#include "fs/exec/io/terminal.h"

#define LONGEST_UNTOLD (15 * SECOND)
#define LONGEST_PAUSE (5 * SECOND)

/* Time asleep does not count: the network returns after the machine. */
static gint64 time_failing(const Retry *retry)
{
    return g_get_monotonic_time() - retry->since;
}

void retry_begin(Retry *retry)
{
    if (!retry->failures)
        retry->since = g_get_monotonic_time();
}

/* A call that hung has used the whole timeout, and still gets one more try. */
bool retry_allows_briefly(Retry *retry, const Patience *patience)
{
    return ++retry->failures < 2 || time_failing(retry) < patience->timeout;
}

bool retry_allows(Retry *retry, Patience *patience, const GError *error)
{
    bool is_denied = g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_DENIED);
    if (!connection_error_may_pass(error))
        return false;
    if (!patience->has_started)
        return !is_denied && retry_allows_briefly(retry, patience);
    if (++retry->failures > 1 && !patience->has_told &&
        (is_denied || time_failing(retry) >= MIN(patience->timeout, LONGEST_UNTOLD))) {
        patience->has_told = true;
        terminal_say("waiting for sandbox %s, where the command was started; Ctrl-C gives up: %s",
                     patience->sandbox, error->message);
    }
    return true;
}

gint64 retry_pause(const Retry *retry)
{
    return retry->failures < 2 ? 0 : MIN(time_failing(retry) / 20, LONGEST_PAUSE);
}
