/* A sandbox in a temporary folder. The real scripts of fs/remote run there, one call at a time. */
#pragma once

#include "fs/carrier/call.h"
#include "tests/sim/pause.h"

typedef struct {
    char *folder; /* holds the workspace, and is the tests' to use */
    char *root, *work;
    char *work_parent;
    guint wipes;
    GPid pid;
    int in, out;
    /* Runs while an executor stands still. Returns whether that may go on, or is to be killed. */
    bool (*on_pause)(PausePoint point, gpointer data);
    gpointer data;
} Sandbox;

/* With `has_one_mount`, a rename reaches the workspace from the work directory. */
Sandbox *sandbox_new(bool has_one_mount);
void sandbox_free(Sandbox *sandbox);

/* Runs shell text in the sandbox's long-lived shell, so that it can redefine the scripts'
 * functions.
 */
void sandbox_define(Sandbox *sandbox, const char *text);

/* Runs a script in the workspace, which must succeed. Returns its output. Safe during a pause. */
char *sandbox_run(const Sandbox *sandbox, const char *script);

/* The words that make a call. No batch waits for another, since none could run meanwhile. */
char *sandbox_words(const Call *call);

/* Returns the reply, or NULL if the command was killed. `payload` and `*back` may be NULL. */
GBytes *sandbox_call(Sandbox *sandbox, const char *words, GBytes *payload, GBytes **back);

/* Every lock lapses at once, and the daemon is not told. */
void sandbox_kill_holders(const Sandbox *sandbox);
/* Removes the work directory, and makes another. */
void sandbox_wipe(Sandbox *sandbox);
