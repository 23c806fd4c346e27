/* Chooses what runs the steps of a batch in the sandbox: the helper, or the shell.
 *
 * The helper travels with the first batch or lease, and again whenever the sandbox turns out to
 * lack it. The command checks its MD5 before each run, and falls back on the shell by itself. So no
 * change waits for the helper, and all that is decided here is whether to ask for it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Executor Executor;

/* `helper` is the program, or NULL if the shell must do everything. */
Executor *executor_new(GBytes *helper);
void executor_free(Executor *executor);

/* The helper that was built with this program. */
GBytes *executor_built_helper(void);

/* The MD5 of the helper, or NULL if the shell is to run the next batch. */
const char *executor_helper_sum(const Executor *executor);

/* The helper, if the next payload for the work directory `work` must bring it. Otherwise NULL. */
GBytes *executor_helper_to_bring(const Executor *executor, const char *work);

/* A call that asked for the helper has been answered. `fault` is its X record, or NULL. */
void executor_take_answer(Executor *executor, const char *work, bool was_brought,
                          const char *fault);
/* Another kind of call has found the helper there. */
void executor_note_installed(Executor *executor, const char *work);
/* A payload that held the helper could not be delivered. */
void executor_note_no_room(Executor *executor);

/* Why the shell is in use, or NULL if the helper is. */
const char *executor_why_shell(const Executor *executor);
