/* Bare calls of the CLI, which are neither framed nor retried, so that every fault shows. */
#pragma once

#include "fs/carrier/connection.h"

typedef struct Probe Probe;

typedef struct {
    GString *out, *err;
    int status;
    gint64 elapsed;
    char *answer;  /* what stdout holds between << and >>, else NULL */
    char *failure; /* why the call failed, else NULL */
} Attempt;

void attempt_free(Attempt *attempt);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attempt, attempt_free)

/* `config` must outlive the probe. */
Probe *probe_new(const ConnectionConfig *config);
void probe_free(Probe *probe);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Probe, probe_free)

/* Looks for the sandbox in the list, and from then on for the same id. Returns its status. */
char *probe_find(Probe *probe, GError **error);

/* Runs the CLI with these arguments. */
Attempt *probe_cli(Probe *probe, const char *const *arguments);

/* Runs `cp`, and stops it if the directory of `local` comes to hold more than `limit` bytes. */
Attempt *probe_download(Probe *probe, const char *remote, const char *local, guint64 limit);

/* Runs a function of trials.sh, which `words` names and gives its arguments. Having no answer is a
 * failure. After a failure the list is read first, since `use` would create a missing sandbox. */
Attempt *probe_use(Probe *probe, const char *const *words);

/* As probe_use, `count` times at once, each with its number as a last argument. */
GPtrArray *probe_use_together(Probe *probe, const char *const *words, guint count);

/* The bytes of ARGV that probe_use would send. */
gsize probe_argv_bytes(const char *const *words);
