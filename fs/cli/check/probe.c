#include "fs/cli/check/probe.h"

#include "fs/base/quote.h"
#include "fs/carrier/cli/sandboxes.h"
#include "fs/carrier/process.h"

#include <string.h>

/* trials.sh, embedded at build time. */
extern const char remote_trials[];

struct Probe {
    const ConnectionConfig *config;
    char *id;
    bool in_doubt; /* a call has failed since the list last showed the sandbox */
};

void attempt_free(Attempt *attempt)
{
    g_string_free(attempt->out, TRUE);
    g_string_free(attempt->err, TRUE);
    g_free(attempt->answer);
    g_free(attempt->failure);
    g_free(attempt);
}

static Attempt *attempt_new(void)
{
    Attempt *attempt = g_new(Attempt, 1);
    *attempt = (Attempt){.out = g_string_new(NULL), .err = g_string_new(NULL), .elapsed = -1};
    return attempt;
}

static void on_ended(const ProcessResult *result, gpointer data)
{
    Attempt *attempt = data;
    g_string_append_len(attempt->out, result->out->str, (gssize)result->out->len);
    g_string_append_len(attempt->err, result->err->str, (gssize)result->err->len);
    attempt->status = result->status;
    attempt->elapsed = result->elapsed;
    const char *start = strstr(result->out->str, "<<");
    const char *end = start ? strstr(start, ">>") : NULL;
    attempt->answer = end ? g_strndup(start + 2, (gsize)(end - start - 2)) : NULL;
    attempt->failure = result->status || result->stopped ? process_explain(result) : NULL;
}

static Attempt *start(const Probe *probe, const char *const *arguments)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add(builder, probe->config->cli);
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    Attempt *attempt = attempt_new();
    process_start((const char *const *)argv, probe->config->timeout, on_ended, attempt);
    return attempt;
}

static void await(Probe *probe, const Attempt *attempt)
{
    while (attempt->elapsed < 0)
        g_main_context_iteration(NULL, TRUE);
    probe->in_doubt |= attempt->failure != NULL;
}

Attempt *probe_cli(Probe *probe, const char *const *arguments)
{
    Attempt *attempt = start(probe, arguments);
    await(probe, attempt);
    return attempt;
}

Attempt *probe_download(Probe *probe, const char *remote, const char *local, guint64 limit)
{
    const char *argv[] = {probe->config->cli, "cp", remote, local, NULL};
    g_autofree char *directory = g_path_get_dirname(local);
    Attempt *attempt = attempt_new();
    process_limit_directory(process_start(argv, probe->config->timeout, on_ended, attempt),
                            directory, limit);
    await(probe, attempt);
    return attempt;
}

static GPtrArray *ask_by_name(Probe *probe)
{
    g_autoptr(Attempt) status = probe_cli(
        probe, (const char *[]){"status", probe->config->sandbox, "--output", "json", NULL});
    return status->failure ? NULL : sandboxes_parse_status(status->out->str, status->out->len);
}

char *probe_find(Probe *probe, GError **error)
{
    const char *name = probe->config->sandbox;
    g_autoptr(Attempt) list =
        probe_cli(probe, (const char *[]){"--output", "json", "ls", "--all", NULL});
    g_autoptr(GPtrArray) sandboxes =
        list->failure ? NULL : sandboxes_parse(list->out->str, list->out->len);
    const Sandbox *sandbox = sandboxes ? sandboxes_find(sandboxes, name, probe->id) : NULL;
    g_autoptr(GPtrArray) shown =
        sandboxes && !sandboxes_suffice(sandboxes, name, probe->id) ? ask_by_name(probe) : NULL;
    if (shown)
        sandbox = sandboxes_find(shown, name, NULL);
    if (sandbox && sandbox_halt(sandbox)) {
        g_autofree char *why = sandbox_explain_halt(sandbox);
        g_set_error_literal(error, CONNECTION_ERROR, CONNECTION_ERROR_DENIED, why);
        probe->in_doubt = true;
        return NULL;
    }
    probe->in_doubt = !sandbox || (probe->id && !g_str_equal(sandbox->id, probe->id));
    if (!probe->in_doubt) {
        if (!probe->id)
            probe->id = g_strdup(sandbox->id);
        return g_strdup(sandbox->status);
    }
    if (!sandboxes) {
        g_set_error_literal(error, CONNECTION_ERROR, CONNECTION_ERROR_FAILED,
                            list->failure ? list->failure
                                          : "not an array of objects with id, name and status");
    } else if (probe->id) {
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_GONE,
                    "%s was deleted during the check; see `islo ls` for a new one, which is billed",
                    name);
    } else {
        g_autofree char *names = sandboxes_describe(sandboxes);
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_GONE,
                    "no sandbox is named %s (there are: %s)", name, names);
    }
    return NULL;
}

static GString *render(const char *const *words)
{
    GString *script = g_string_new(remote_trials);
    for (; *words; words++) {
        g_string_append_c(script, ' ');
        quote_append(script, *words);
    }
    return script;
}

gsize probe_argv_bytes(const char *const *words)
{
    g_autoptr(GString) script = render(words);
    return strlen("bash") + strlen("-c") + script->len;
}

static Attempt *start_use(Probe *probe, const char *script)
{
    g_autoptr(GError) error = NULL;
    if (probe->in_doubt && !probe->config->create)
        g_free(probe_find(probe, &error));
    if (!error)
        return start(probe, (const char *[]){"--output", "json", "use", probe->config->sandbox,
                                             "--no-config", "--", "bash", "-c", script, NULL});
    Attempt *attempt = attempt_new();
    attempt->elapsed = 0;
    attempt->failure = g_strdup(error->message);
    return attempt;
}

static void await_answer(Probe *probe, Attempt *attempt)
{
    await(probe, attempt);
    if (!attempt->failure && !attempt->answer)
        attempt->failure = g_strdup_printf("no whole answer in %zu bytes", attempt->out->len);
}

Attempt *probe_use(Probe *probe, const char *const *words)
{
    g_autoptr(GString) script = render(words);
    Attempt *attempt = start_use(probe, script->str);
    await_answer(probe, attempt);
    return attempt;
}

GPtrArray *probe_use_together(Probe *probe, const char *const *words, guint count)
{
    GPtrArray *attempts = g_ptr_array_new_with_free_func((GDestroyNotify)attempt_free);
    for (guint i = 0; i < count; i++) {
        g_autoptr(GString) script = render(words);
        g_string_append_printf(script, " %u", i);
        g_ptr_array_add(attempts, start_use(probe, script->str));
    }
    for (guint i = 0; i < count; i++)
        await_answer(probe, attempts->pdata[i]);
    return attempts;
}

Probe *probe_new(const ConnectionConfig *config)
{
    Probe *probe = g_new(Probe, 1);
    *probe = (Probe){.config = config, .in_doubt = true};
    return probe;
}

void probe_free(Probe *probe)
{
    g_free(probe->id);
    g_free(probe);
}
