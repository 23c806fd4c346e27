#include "fs/cli/report.h"

#include "cache/journal/journals.h"
#include "cache/journal/orphans.h"
#include "fs/control/client.h"
#include "fs/daemon/advice.h"
#include "fs/daemon/mountpoint.h"
#include "fs/daemon/status.h"

#include <stdio.h>

static const cJSON *member(const cJSON *object, const char *name)
{
    return cJSON_GetObjectItem(object, name);
}

static const char *text(const cJSON *object, const char *name)
{
    const char *value = cJSON_GetStringValue(member(object, name));
    return value ? value : "";
}

static guint64 number(const cJSON *object, const char *name)
{
    const cJSON *value = member(object, name);
    return cJSON_IsNumber(value) ? (guint64)value->valuedouble : 0;
}

static const cJSON *first(const cJSON *object, const char *name)
{
    const cJSON *list = member(object, name);
    return list ? list->child : NULL;
}

static char *size(const cJSON *object, const char *name)
{
    return g_format_size_full(number(object, name), G_FORMAT_SIZE_IEC_UNITS);
}

static void print_figures(const cJSON *status)
{
    const cJSON *cache = member(status, "cache");
    const cJSON *unsent = member(status, "unsent");
    g_autofree char *bytes = size(cache, "bytes");
    g_autofree char *bytes_limit = size(cache, "bytes_limit");
    g_autofree char *attributes = size(cache, "attribute_bytes");
    g_autofree char *attributes_limit = size(cache, "attribute_bytes_limit");
    g_autofree char *unsent_bytes = size(unsent, "bytes");
    printf("  calls       %" G_GUINT64_FORMAT ", lately %" G_GUINT64_FORMAT " ms each\n",
           number(member(status, "link"), "calls"), number(member(status, "link"), "latency_ms"));
    const cJSON *watch = member(status, "watch");
    if (number(watch, "folders"))
        printf("  watching    %" G_GUINT64_FORMAT " folder%s, %s\n", number(watch, "folders"),
               number(watch, "folders") == 1 ? "" : "s",
               cJSON_IsTrue(member(watch, "active")) ? "which keeps the sandbox awake"
                                                     : "at rest until the mount is used");
    const cJSON *lease = member(status, "lease");
    if (cJSON_IsTrue(member(lease, "active")))
        printf("  following   changes in %" G_GUINT64_FORMAT
               " folder%s, which keeps the sandbox awake\n",
               number(lease, "folders"), number(lease, "folders") == 1 ? "" : "s");
    for (const cJSON *row = first(status, "users"); row; row = row->next)
        printf("  used by     %s (pid %" G_GUINT64_FORMAT ", %" G_GUINT64_FORMAT " s ago)\n",
               text(row, "command"), number(row, "pid"), number(row, "seconds"));
    printf("  cache       files %s of %s, attributes %s of %s\n", bytes, bytes_limit, attributes,
           attributes_limit);
    if (number(unsent, "changes"))
        printf("  unsent      %" G_GUINT64_FORMAT " change%s, %s, the oldest %" G_GUINT64_FORMAT
               " s old\n",
               number(unsent, "changes"), number(unsent, "changes") == 1 ? "" : "s", unsent_bytes,
               number(unsent, "oldest_seconds"));
    else
        printf("  unsent      nothing\n");
}

static void print_lock(const cJSON *lock)
{
    printf("  lock        %s: %s, %s, %s", *text(lock, "path") ? text(lock, "path") : "(removed)",
           text(lock, "kind"), text(lock, "mode"), text(lock, "state"));
    for (const cJSON *pid = first(lock, "pids"); pid; pid = pid->next)
        printf("%s%d%s", pid == first(lock, "pids") ? " (pid " : ", ", pid->valueint,
               pid->next ? "" : ")");
    putchar('\n');
}

static const char *note_label(const cJSON *status)
{
    return g_str_equal(text(status, "carrier"), "cli") ? "; not by SSH: " : "; not connected now: ";
}

static void print_mount(const cJSON *status)
{
    const cJSON *connection = member(status, "link");
    printf("%s\n", text(status, "mountpoint"));
    printf("  sandbox     %s:%s\n", text(status, "sandbox"), text(status, "directory"));
    printf("  state       %s%s%s\n", text(connection, "state"),
           *text(connection, "advice") ? "; " : "", text(connection, "advice"));
    if (*text(status, "carrier"))
        printf("  calls go by %s%s%s\n", text(status, "carrier"),
               *text(status, "carrier_note") ? note_label(status) : "",
               text(status, "carrier_note"));
    if (*text(status, "executor"))
        printf("  written by  %s%s%s\n",
               *text(status, "executor_note") ? "shell commands" : "the helper program",
               *text(status, "executor_note") ? ": " : "", text(status, "executor_note"));
    if (member(connection, "last_error_seconds"))
        printf("  last error  %" G_GUINT64_FORMAT " s ago: %s\n",
               number(connection, "last_error_seconds"), text(connection, "last_error"));
    else if (*text(connection, "last_error"))
        printf("  last error  %s\n", text(connection, "last_error"));
    if (member(status, "cache"))
        print_figures(status);
    for (const cJSON *row = first(status, "commands"); row; row = row->next)
        printf("  running     %s (pid %" G_GUINT64_FORMAT ", for %" G_GUINT64_FORMAT " s)\n",
               text(row, "command"), number(row, "pid"), number(row, "seconds"));
    for (const cJSON *row = first(status, "locks"); row; row = row->next)
        print_lock(row);
    for (const cJSON *row = first(status, "held"); row; row = row->next)
        printf("  held        %s (%s): %s\n", text(row, "path"), text(row, "change"),
               text(row, "cause"));
    if (member(status, "advice"))
        printf("              %s\n", text(status, "advice"));
    for (const cJSON *row = first(status, "conflicts"); row; row = row->next)
        printf("  conflict    %s: the sandbox's version is kept as %s\n              %s\n",
               text(row, "path"), text(row, "copy"), text(row, "compare"));
    for (const cJSON *row = first(status, "refused_links"); row; row = row->next)
        printf("  unsafe link %s -> %s: %s\n", text(row, "path"), text(row, "target"),
               text(row, "reason"));
}

static void print_journal(const cJSON *journal)
{
    printf("%s\n", text(journal, "path"));
    if (*text(journal, "problem"))
        printf("  problem     %s\n", text(journal, "problem"));
    if (*text(journal, "mountpoint"))
        printf("  journal of  %s:%s, last mounted at %s\n", text(journal, "sandbox"),
               text(journal, "directory"), text(journal, "mountpoint"));
    for (const cJSON *row = first(journal, "orphans"); row; row = row->next) {
        g_autofree char *bytes = size(row, "bytes");
        printf("  orphan      %s: %s that no change explains\n",
               text(row, *text(row, "path") ? "path" : "file"), bytes);
    }
    if (number(journal, "changes"))
        printf("  unsent      %" G_GUINT64_FORMAT " change%s\n", number(journal, "changes"),
               number(journal, "changes") == 1 ? "" : "s");
    for (const cJSON *path = first(journal, "paths"); path; path = path->next)
        printf("              %s\n", path->valuestring);
    if (member(journal, "advice"))
        printf("              %s\n", text(journal, "advice"));
}

static cJSON *describe_dead(const MountInfo *mount, const GError *error)
{
    g_auto(GStrv) source = g_strsplit(mount->source, ":", 2);
    cJSON *status = cJSON_CreateObject();
    status_add_text(status, "mountpoint", mount->point);
    status_add_text(status, "sandbox", source[0]);
    status_add_text(status, "directory", source[0] ? source[1] : NULL);
    cJSON_AddTrueToObject(status, "needs_attention");
    cJSON *connection = cJSON_AddObjectToObject(status, "link");
    status_add_text(connection, "state",
                    error->code == G_IO_ERROR_HOST_UNREACHABLE ? "unreachable" : "dead");
    status_add_text(connection, "last_error", error->message);
    return status;
}

static cJSON *ask_mount(const MountInfo *mount, const char *request)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Client) client = client_connect(mount, &error);
    cJSON *status = client ? client_ask(client, request, NULL, NULL, NULL, &error) : NULL;
    return status ? status : describe_dead(mount, error);
}

static void add_orphans(cJSON *journal, const GPtrArray *orphans)
{
    cJSON *list = cJSON_AddArrayToObject(journal, "orphans");
    for (guint i = 0; i < orphans->len; i++) {
        const Orphan *orphan = orphans->pdata[i];
        cJSON *row = cJSON_CreateObject();
        cJSON_AddItemToArray(list, row);
        status_add_text(row, "file", orphan->file);
        status_add_text(row, "path", orphan->path);
        cJSON_AddNumberToObject(row, "bytes", (double)(orphan->end - orphan->start));
    }
}

static void add_journals(cJSON *report, const char *mountpoint)
{
    cJSON *list = cJSON_AddArrayToObject(report, "journals");
    g_autoptr(GPtrArray) leftovers = journals_list_leftovers();
    for (guint i = 0; i < leftovers->len; i++) {
        const Leftover *leftover = leftovers->pdata[i];
        if (mountpoint && !leftover_is_at(leftover, mountpoint))
            continue;
        cJSON *journal = cJSON_CreateObject();
        cJSON_AddItemToArray(list, journal);
        status_add_text(journal, "path", leftover->path);
        status_add_text(journal, "problem", leftover->problem);
        status_add_text(journal, "sandbox", leftover->sandbox);
        status_add_text(journal, "directory", leftover->directory);
        status_add_text(journal, "mountpoint", leftover->mountpoint);
        cJSON_AddNumberToObject(journal, "changes", (double)leftover->changes);
        cJSON *paths = cJSON_AddArrayToObject(journal, "paths");
        for (char **path = leftover->paths; path && *path; path++)
            status_add_text(paths, "path", *path);
        add_orphans(journal, leftover->orphans);
        g_autofree char *salvage =
            advice_salvage(leftover->mountpoint ? leftover->mountpoint : "/");
        g_autofree char *advice =
            g_strdup_printf(leftover->changes ? "Mount that sandbox to send them, or use %s."
                                              : "Get the bytes back with %s.",
                            salvage);
        if (!leftover->problem || leftover->is_damaged)
            status_add_text(journal, "advice", advice);
    }
}

static cJSON *gather(const char *path, GError **error)
{
    g_autoptr(GPtrArray) mounts = mounts_list();
    const MountInfo *named = path ? mounts_holding(mounts, path) : NULL;
    if (named && named->owner != getuid()) {
        /* For its refusal, which names the owner. */
        G_GNUC_UNUSED g_autoptr(Client) refused = client_connect(named, error);
        return NULL;
    }
    g_autoptr(cJSON) report = named ? ask_mount(named, "status") : cJSON_CreateObject();
    cJSON *list = named ? NULL : cJSON_AddArrayToObject(report, "mounts");
    g_autoptr(GPtrArray) own = mounts_of_user(mounts, NULL);
    for (guint i = 0; !path && i < own->len; i++)
        cJSON_AddItemToArray(list, ask_mount(own->pdata[i], "status"));
    add_journals(report, named ? named->point : path);
    if (path && !named && !first(report, "journals")) {
        mountpoint_set_not_mounted(path, error);
        return NULL;
    }
    return g_steal_pointer(&report);
}

bool report_status(const Options *options, bool *needs_attention, GError **error)
{
    g_autoptr(cJSON) report = gather(options->mountpoint, error);
    if (!report)
        return false;
    *needs_attention = cJSON_IsTrue(member(report, "needs_attention")) || first(report, "journals");
    for (const cJSON *mount = first(report, "mounts"); mount; mount = mount->next)
        *needs_attention |= cJSON_IsTrue(member(mount, "needs_attention"));
    cJSON_DeleteItemFromObject(report, "needs_attention");
    cJSON_AddBoolToObject(report, "needs_attention", *needs_attention);

    if (options->json) {
        g_autofree char *json = cJSON_Print(report);
        puts(json);
        return true;
    }
    if (member(report, "link"))
        print_mount(report);
    else if (!first(report, "mounts") && !first(report, "journals"))
        puts("No mounts, and nothing unsent.");
    for (const cJSON *mount = first(report, "mounts"); mount; mount = mount->next)
        print_mount(mount);
    for (const cJSON *journal = first(report, "journals"); journal; journal = journal->next)
        print_journal(journal);
    return true;
}

/* The most pressing thing first. */
static char *describe_trouble(const cJSON *status)
{
    const cJSON *connection = member(status, "link");
    guint64 held = number(member(status, "unsent"), "held");
    int conflicts = cJSON_GetArraySize(member(status, "conflicts"));
    if (!cJSON_IsTrue(member(status, "needs_attention")))
        return g_strdup("");
    if (held)
        return g_strdup_printf("%" G_GUINT64_FORMAT " held", held);
    return conflicts ? g_strdup_printf("%d conflict%s", conflicts, conflicts == 1 ? "" : "s")
                     : g_strdup(text(connection, "last_error"));
}

static void print_table(const GPtrArray *cells, guint columns)
{
    for (guint i = 0; i < cells->len; i += columns) {
        g_autoptr(GString) line = g_string_new(NULL);
        for (guint column = 0; column < columns; column++) {
            glong width = 0;
            for (guint each = column; each < cells->len; each += columns)
                width = MAX(width, g_utf8_strlen(cells->pdata[each], -1));
            const char *cell = cells->pdata[i + column];
            g_string_append_printf(line, "%s%*s", cell, (int)(width + 2 - g_utf8_strlen(cell, -1)),
                                   "");
        }
        puts(g_strchomp(line->str));
    }
}

bool report_list(void)
{
    static const char *const HEADS[] = {"SANDBOX", "PLACE",  "STATE",
                                        "CARRIER", "UNSENT", "ATTENTION"};
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    for (gsize i = 0; i < G_N_ELEMENTS(HEADS); i++)
        g_ptr_array_add(cells, g_strdup(HEADS[i]));
    g_autoptr(GPtrArray) mounts = mounts_list();
    g_autoptr(GPtrArray) own = mounts_of_user(mounts, NULL);
    bool needs_attention = false;
    for (guint i = 0; i < own->len; i++) {
        g_autoptr(cJSON) status = ask_mount(own->pdata[i], "look");
        const cJSON *unsent = member(status, "unsent");
        g_ptr_array_add(
            cells, g_strdup_printf("%s:%s", text(status, "sandbox"), text(status, "directory")));
        g_ptr_array_add(cells, g_strdup(text(status, "mountpoint")));
        g_ptr_array_add(cells, g_strdup(text(member(status, "link"), "state")));
        g_ptr_array_add(cells, g_strdup(unsent ? text(status, "carrier") : "-"));
        g_ptr_array_add(cells,
                        unsent ? g_strdup_printf("%" G_GUINT64_FORMAT, number(unsent, "changes"))
                               : g_strdup("-"));
        g_ptr_array_add(cells, describe_trouble(status));
        needs_attention |= cJSON_IsTrue(member(status, "needs_attention"));
    }
    print_table(cells, G_N_ELEMENTS(HEADS));
    return needs_attention;
}
