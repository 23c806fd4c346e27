/* The mount namespaces that `islofs --run` has made around this mount.
 *
 * Inside one, the mount also appears at the sandbox's own path, so symlinks are shown and judged by
 * that path. A run lasts until its `islofs --run` has ended and no process is left in its
 * namespace: `code .`, for one, returns at once and leaves the editor running. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct Runs Runs;
typedef struct Run Run;

Runs *runs_new(void);
void runs_free(Runs *runs);

Run *runs_begin(Runs *runs);
/* Takes the namespace of `pid` for the run's. Fails unless that has the `name` that /proc gives.
 * `device` is the MAJOR:MINOR of a filesystem that is mounted only there. */
bool runs_enter(Run *run, pid_t pid, const char *name, const char *device);
/* Its `islofs --run` has ended. Returns the name of a program that keeps the run going, or NULL. */
char *runs_leave(Runs *runs, Run *run);
/* Forgets the runs that have ended. */
void runs_sweep(Runs *runs);

guint runs_count(const Runs *runs);
/* Whether the process is inside one. */
bool runs_hold(const Runs *runs, pid_t pid);
