#include "fs/push/forecast.h"

#include "fs/helper/format.h"

#include <string.h>

struct Forecast {
    GHashTable *versions; /* by base */
};

Forecast *forecast_new(void)
{
    return g_memdup2(&(Forecast){g_hash_table_new_full(NULL, NULL, NULL, g_free)},
                     sizeof(Forecast));
}

void forecast_free(Forecast *forecast)
{
    g_hash_table_destroy(forecast->versions);
    g_free(forecast);
}

Version forecast_version(const Forecast *forecast, const Base *base)
{
    const Version *known = g_hash_table_lookup(forecast->versions, base);
    if (known || !base)
        return known ? *known : (Version){0};
    return (Version){base->attr, base->exists, true, base->has_unseen_writes};
}

/* Any change to a file moves its ctime. */
static Version *touch(Forecast *forecast, const Base *base)
{
    Version version = forecast_version(forecast, base);
    version.attr.ctime = (struct timespec){0};
    Version *stored = g_memdup2(&version, sizeof version);
    g_hash_table_insert(forecast->versions, (gpointer)base, stored);
    return stored;
}

static void start_afresh(Version *version, const Change *change)
{
    bool is_rewrite = change_is_rewrite(change) && version->exists;
    version->attr = (Attr){
        .mode = change->mode,
        .size = change->source ? strlen(change->source) : 0,
        .links = is_rewrite ? version->attr.links : 1,
        .access = is_rewrite ? version->attr.access : ACCESS_OWNER,
    };
    version->exists = true;
    version->has_unseen_writes = false;
}

void forecast_add(Forecast *forecast, const Change *change)
{
    if (change->victim && change->victim != change->subject) {
        Version *victim = touch(forecast, change->victim);
        victim->attr.links = MAX(victim->attr.links, 2) - 1;
    }
    if (!change->subject)
        return;
    Version *version = touch(forecast, change->subject);
    bool is_new = change_replaces_all(change);
    if (is_new)
        start_afresh(version, change);
    /* An append makes its file again, if the sandbox has removed it. */
    version->exists |= change->layer != NULL;
    version->attr.links += change->kind == CHANGE_LINK;
    if (change->layer)
        version->attr.size = change->layer->size;
    if (change->flags & CHANGE_COPIES || change_ends_spill(change))
        version->attr.inode = 0;
    if (is_new || change->layer || (change->flags & CHANGE_SETS_MTIME)) {
        version->attr.mtime = change->mtime;
        /* Only its owner can set the mtime of a file. */
        version->knows_mtime = attr_owned(&version->attr);
    }
}

static void add_number(GString *guard, guint64 number, bool is_known)
{
    if (is_known)
        g_string_append_printf(guard, " %" G_GUINT64_FORMAT, number);
    else
        g_string_append(guard, " *");
}

static void add_time(GString *guard, struct timespec time, bool is_known)
{
    if (is_known)
        g_string_append_printf(guard, " %lld.%09ld0", (long long)time.tv_sec, time.tv_nsec);
    else
        g_string_append(guard, " *");
}

/* TYPE MODE LINKS DEVICE INODE SIZE MTIME CTIME ACCESS:, as in fs/remote/records.sh. The pattern
 * has as many spaces as the text, so no star can reach into another field. */
static char *make_guard(const Version *version, guint32 links, bool knows_size)
{
    static const char LETTERS[] = "?pc?d?b?f?l?s???";
    const Attr *attr = &version->attr;
    GString *guard = g_string_new(NULL);
    g_string_printf(guard, "%c *", LETTERS[(attr->mode & S_IFMT) >> 12]);
    add_number(guard, links, links);
    g_string_append(guard, " *");
    add_number(guard, attr->inode, attr->inode);
    add_number(guard, attr->size, knows_size);
    add_time(guard, attr->mtime, knows_size && version->knows_mtime);
    add_time(guard, attr->ctime, S_ISREG(attr->mode) && attr->ctime.tv_sec);
    return g_string_free(g_string_append(guard, " *: "), FALSE);
}

char *version_guard(const Version *version, guint32 links)
{
    guint32 mode = version->attr.mode;
    if (!version->exists)
        return g_strdup(GUARD_ABSENT);
    return S_ISDIR(mode) ? version_type_guard(mode, 0)
                         : make_guard(version, links, S_ISREG(mode) || S_ISLNK(mode));
}

char *version_type_guard(guint32 mode, guint32 links)
{
    return make_guard(&(Version){.attr.mode = mode}, links, false);
}
