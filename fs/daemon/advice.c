#include "fs/daemon/advice.h"

#include "fs/base/quote.h"
#include "fs/base/text.h"

char *advice_sync(const char *mountpoint)
{
    g_autofree char *word = quote_for_user(mountpoint);
    return g_strdup_printf("`islofs --sync %s`", word);
}

char *advice_salvage(const char *mountpoint)
{
    g_autofree char *word = quote_for_user(mountpoint);
    return g_strdup_printf("`islofs --salvage ~/islofs-salvage %s`", word);
}

char *advice_for_connection(const char *mountpoint, ConnectionState state)
{
    g_autofree char *word = quote_for_user(mountpoint);
    if (state == CONNECTION_OFFLINE)
        return g_strdup_printf("`islofs --online %s` connects again", word);
    return state == CONNECTION_RETRYING
               ? g_strdup_printf("`islofs --offline %s` lets you work on with what is cached", word)
               : NULL;
}

char *advice_explain_failure(const Mount *mount, int error, const Change *refused)
{
    const Options *options = mount->options;
    BacklogTotals totals = backlog_totals(mount->cache->backlog);
    const char *cause = carrier_health(mount->carrier).last_error;
    g_autofree char *salvage = advice_salvage(options->mountpoint);
    if (refused) {
        g_autofree char *path = text_printable(change_shown_path(refused->path));
        g_autofree char *more = totals.changes > 1
                                    ? g_strdup_printf(", with %u more changes", totals.changes - 1)
                                    : g_strdup("");
        return g_strdup_printf("%s is held%s: %s; fix that and sync again, or use %s", path, more,
                               refused->cause ? refused->cause : g_strerror(-error), salvage);
    }
    if (error == -EHOSTDOWN)
        return g_strdup_printf("%s; rescue unsent changes with %s", cause, salvage);
    if (carrier_health(mount->carrier).state == CONNECTION_OFFLINE) {
        g_autofree char *online = advice_for_connection(options->mountpoint, CONNECTION_OFFLINE);
        return g_strdup_printf("the mount is offline, with %u unsent change%s; %s", totals.changes,
                               totals.changes == 1 ? "" : "s", online);
    }
    if (error == -ETIMEDOUT && carrier_health(mount->carrier).denied_at)
        return g_strdup_printf("%s; the journal keeps %u unsent change%s", cause, totals.changes,
                               totals.changes == 1 ? "" : "s");
    if (error == -ETIMEDOUT)
        return g_strdup_printf(
            "timed out waiting for sandbox %s (%s); the journal keeps %u unsent change%s",
            options->sandbox, cause ? cause : "no answer", totals.changes,
            totals.changes == 1 ? "" : "s");
    return g_strdup_printf("cannot write the journal in %s: %s",
                           journal_directory(mount->cache->journal), g_strerror(-error));
}

char *advice_compare(const char *mountpoint, const Conflict *conflict)
{
    g_autofree char *copy = g_build_filename(mountpoint, conflict->copy, NULL);
    g_autofree char *path = g_build_filename(mountpoint, conflict->path, NULL);
    g_autofree char *theirs = quote_for_user(copy);
    g_autofree char *ours = quote_for_user(path);
    return g_strdup_printf("diff -ruN %s %s", theirs, ours);
}
