#include "fs/carrier/command.h"

#include "fs/base/gzip.h"
#include "fs/base/quote.h"
#include "fs/remote/scripts.h"

#include <string.h>

/* All of ARGV stays within 64 KiB. The rest is for the CLI's own words, quoting, and the context.
 */
#define COMMAND_BYTES (57 << 10)
/* Up to here arguments stay readable in `islo logs`; longer lists are compressed. */
#define READABLE_BYTES 8192

typedef struct {
    const char *prefix; /* of the operations' names */
    const char *scripts[16];
    bool scans; /* its optional arguments are those of a scan */
} Needs;

/* The first that matches counts. */
static const Needs NEEDS[] = {
    {"apply",
     {remote_blob, remote_records, remote_override, remote_mounts, remote_flush, remote_delta,
      remote_ledger, remote_look, remote_stage, remote_holder, remote_locks, remote_steps,
      remote_helper, remote_apply},
     .scans = true},
    {"await_lock", {remote_holder, remote_locks, remote_helper}},
    {"drop_holders", {remote_holder}},
    {"exec_start",
     {remote_blob, remote_records, remote_override, remote_mounts, remote_exec, remote_exec_start,
      remote_helper},
     .scans = true},
    {"exec_",
     {remote_blob, remote_records, remote_override, remote_mounts, remote_exec, remote_helper},
     .scans = true},
    {"flush_file", {remote_flush}},
    {"hello", {remote_records, remote_override, remote_mounts, remote_session}, .scans = true},
    {"lease_scan",
     {remote_blob, remote_records, remote_override, remote_mounts, remote_scan, remote_helper,
      remote_lease}},
    {"lease_wait", {remote_records, remote_helper, remote_lease}},
    {"print_part", {remote_blob}},
    {"read_", {remote_records, remote_override, remote_holder, remote_read}},
    {"renew_locks", {remote_holder}},
    {"scan", {remote_records, remote_override, remote_mounts, remote_scan, remote_helper}},
    {"store_part", {remote_blob}},
    {"sum_start", {remote_records, remote_override, remote_holder, remote_read}},
    {"watch_folders", {remote_records, remote_override, remote_watch}},
    {"", {remote_session}},
};

struct Command {
    char *operation;
    GString *scripts, *words;
};

static void add_scripts(GString *text, const char *operation, bool is_wrapped, bool has_optional)
{
    const Needs *needs = NEEDS;
    while (!g_str_has_prefix(operation, needs->prefix))
        needs++;
    g_string_assign(text, remote_call);
    if (is_wrapped && needs->scripts[0] != remote_blob)
        g_string_append(text, remote_blob);
    for (const char *const *script = needs->scripts; *script; script++)
        g_string_append(text, *script);
    if (needs->scans && has_optional)
        g_string_append(text, remote_scan);
}

static void add_words(GString *text, const char *const *words)
{
    for (; words && *words; words++)
        quote_append(g_string_append_c(text, ' '), *words);
}

static void add_operation(GString *text, const Call *call, guint count)
{
    g_autoptr(GString) arguments = g_string_new(NULL);
    for (guint i = 0; i < count; i++)
        quote_append(g_string_append_c(arguments, ' '), call->arguments->pdata[i]);
    if (arguments->len <= READABLE_BYTES) {
        g_string_append_printf(text, " %s%s", call->operation, arguments->str);
        return;
    }
    g_autoptr(GBytes) packed = gzip_pack(arguments->str, arguments->len);
    g_autofree char *encoded =
        g_base64_encode(g_bytes_get_data(packed, NULL), g_bytes_get_size(packed));
    g_string_append_printf(text, " unpacked %s %s", call->operation, encoded);
}

Command *command_new(const Call *call, const char *const *wrappers)
{
    g_autoptr(Command) command = g_new(Command, 1);
    *command = (Command){g_strdup(call->operation), g_string_new(NULL), g_string_new(NULL)};
    for (guint optional = call->optional;; optional /= 2) {
        add_scripts(command->scripts, call->operation, wrappers && *wrappers, optional > 0);
        add_words(g_string_truncate(command->words, 0), wrappers);
        add_operation(command->words, call, call->arguments->len - call->optional + optional);
        if (command->scripts->len + command->words->len <= COMMAND_BYTES)
            return g_steal_pointer(&command);
        if (!optional)
            return NULL;
    }
}

void command_free(Command *command)
{
    g_string_free(command->scripts, TRUE);
    g_string_free(command->words, TRUE);
    g_free(command->operation);
    g_free(command);
}

const char *command_operation(const Command *command)
{
    return command->operation;
}

const char *command_scripts(const Command *command)
{
    return command->scripts->str;
}

char *command_line(const Command *command, const char *const *context)
{
    GString *line = g_string_new("call");
    add_words(line, context);
    return g_string_free(g_string_append(line, command->words->str), FALSE);
}

char *command_token(void)
{
    return g_strdup_printf("%08x%08x", g_random_int(), g_random_int());
}

char *command_all_scripts(void)
{
    return g_strconcat(remote_call, remote_blob, remote_records, remote_override, remote_mounts,
                       remote_flush, remote_delta, remote_ledger, remote_look, remote_stage,
                       remote_holder, remote_locks, remote_steps, remote_apply, remote_read,
                       remote_scan, remote_session, remote_exec, remote_exec_start, remote_watch,
                       remote_helper, remote_lease, remote_serve, NULL);
}
