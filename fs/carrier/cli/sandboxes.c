#include "fs/carrier/cli/sandboxes.h"

#include "fs/base/text.h"

#include <cJSON.h>
#include <string.h>

/* Each bracket in the noise costs a parse, so the tries are counted. */
#define MOST_BRACKETS 64
#define MOST_NAMES_SHOWN 30
#define LONGEST_NAME 128

bool sandbox_name_is_valid(const char *name)
{
    gsize length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-");
    return length > 0 && length <= LONGEST_NAME && !name[length] && name[0] != '-';
}

static void sandbox_free(gpointer data)
{
    Sandbox *sandbox = data;
    g_free(sandbox->id);
    g_free(sandbox->name);
    g_free(sandbox->status);
    g_free(sandbox);
}

static GPtrArray *read_rows(const cJSON *rows)
{
    g_autoptr(GPtrArray) sandboxes = g_ptr_array_new_with_free_func(sandbox_free);
    for (const cJSON *row = rows->child; row; row = row->next) {
        const char *name = cJSON_GetStringValue(cJSON_GetObjectItem(row, "name"));
        const char *status = cJSON_GetStringValue(cJSON_GetObjectItem(row, "status"));
        const cJSON *id = cJSON_GetObjectItem(row, "id");
        if (!name || !status || !(cJSON_IsString(id) || cJSON_IsNumber(id)))
            return NULL;
        if (g_str_equal(status, "deleted") || g_str_equal(status, "deleting"))
            continue;
        Sandbox *sandbox = g_new(Sandbox, 1);
        sandbox->id = cJSON_IsString(id) ? text_printable(id->valuestring)
                                         : g_strdup_printf("%.0f", id->valuedouble);
        sandbox->name = text_printable(name);
        sandbox->status = text_printable(status);
        g_ptr_array_add(sandboxes, sandbox);
    }
    return g_steal_pointer(&sandboxes);
}

GPtrArray *sandboxes_parse(const char *output, gsize length)
{
    const char *end = output + length;
    bool began_like_list = false;
    const char *at = output;
    for (int tries = 0; tries < MOST_BRACKETS && (at = memchr(at, '[', (gsize)(end - at)));
         tries++, at++) {
        cJSON *rows = cJSON_ParseWithLength(at, (gsize)(end - at));
        GPtrArray *sandboxes = rows ? read_rows(rows) : NULL;
        cJSON_Delete(rows);
        if (sandboxes)
            return sandboxes;
        /* An array inside a list that was cut short must not pass for the list. */
        const char *next = at + 1;
        while (next < end && g_ascii_isspace(*next))
            next++;
        began_like_list = next == end || *next == '{';
        if (began_like_list)
            break;
    }
    /* An account without sandboxes may print nothing at all. */
    return began_like_list || memchr(output, '{', length) ? NULL : g_ptr_array_new();
}

GPtrArray *sandboxes_parse_status(const char *output, gsize length)
{
    const char *end = output + length;
    const char *at = output;
    GPtrArray *sandboxes = NULL;
    for (int tries = 0;
         !sandboxes && tries < MOST_BRACKETS && (at = memchr(at, '{', (gsize)(end - at)));
         tries++, at++) {
        cJSON *rows = cJSON_CreateArray();
        if (cJSON_AddItemToArray(rows, cJSON_ParseWithLength(at, (gsize)(end - at))))
            sandboxes = read_rows(rows);
        cJSON_Delete(rows);
    }
    return sandboxes;
}

const char *sandbox_halt(const Sandbox *sandbox)
{
    if (g_str_equal(sandbox->status, "stopped"))
        return "stopped";
    return g_str_equal(sandbox->status, "failed") ? "failed" : NULL;
}

char *sandbox_explain_halt(const Sandbox *sandbox)
{
    const char *name = sandbox->name;
    return g_str_equal(sandbox->status, "stopped")
               ? g_strdup_printf("sandbox %s is stopped; try `islo resume %s`", name, name)
               : g_strdup_printf("sandbox %s has failed; see `islo status %s`, and make a new one",
                                 name, name);
}

const Sandbox *sandboxes_find(const GPtrArray *sandboxes, const char *name,
                              const char *preferred_id)
{
    const Sandbox *found = NULL;
    for (guint i = 0; i < sandboxes->len; i++) {
        const Sandbox *sandbox = sandboxes->pdata[i];
        if (!g_str_equal(sandbox->name, name))
            continue;
        if (g_strcmp0(sandbox->id, preferred_id) == 0)
            return sandbox;
        if (!found || (sandbox_halt(found) && !g_str_equal(sandbox->status, "failed")))
            found = sandbox;
    }
    return found;
}

bool sandboxes_suffice(const GPtrArray *sandboxes, const char *name, const char *id)
{
    const Sandbox *found = sandboxes_find(sandboxes, name, id);
    return found && (!sandbox_halt(found) || g_strcmp0(found->id, id) == 0);
}

char *sandboxes_describe(const GPtrArray *sandboxes)
{
    GString *names = g_string_new(sandboxes->len ? "" : "none");
    for (guint i = 0; i < MIN(sandboxes->len, MOST_NAMES_SHOWN); i++) {
        const Sandbox *sandbox = sandboxes->pdata[i];
        g_string_append_printf(names, "%s%s", i ? ", " : "", sandbox->name);
    }
    if (sandboxes->len > MOST_NAMES_SHOWN)
        g_string_append_printf(names, " and %u more", sandboxes->len - MOST_NAMES_SHOWN);
    return g_string_free(names, FALSE);
}
