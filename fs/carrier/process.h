/* Runs a program once, with a deadline and bounded output. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Process Process;

typedef struct {
    GString *out, *err;
    int status;          /* the exit status, or -1 if the process did not exit by itself */
    const char *stopped; /* why it was killed or never started, else NULL */
    gint64 elapsed;
} ProcessResult;

/* The result, and the process, last only as long as this call. */
typedef void (*ProcessDone)(const ProcessResult *result, gpointer data);

/* Starts `argv` in /, with no stdin. `done` always runs, and never before this returns. */
Process *process_start(const char *const *argv, gint64 time_limit, ProcessDone done, gpointer data);

/* Kills the process if the files in `directory` come to hold more than `bytes`. */
void process_limit_directory(Process *process, const char *directory, guint64 bytes);

/* Tells `grown` what those files hold. If it returns true, the time limit starts anew. */
void process_follow_directory(Process *process, bool (*grown)(guint64 bytes, gpointer data));

/* `reason` must outlive the process. */
void process_stop(Process *process, const char *reason);

/* One printable line on why the process failed, in its own words where it had any. */
char *process_explain(const ProcessResult *result);

/* Starts a program in the same way, for a caller that reads the pipes itself. They do not block.
 * Zero on failure. */
GPid process_spawn(const char *const *argv, int *in, int *out, int *err, GError **error);
/* Kills such a program, with its helpers. */
void process_abandon(GPid pid);

/* Whether `pid` is a CLI that we are waiting for, or one of its helpers. */
bool process_is_ours(pid_t pid);
