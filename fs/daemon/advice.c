#include "fs/daemon/advice.h"

#include "fs/base/quote.h"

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
