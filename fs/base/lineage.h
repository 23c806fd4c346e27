/* How local processes are related. A request of the kernel's names a thread, not its process. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* The process that `thread` belongs to, or `thread` if that cannot be told. */
pid_t lineage_process(pid_t thread);
/* The session of a thread or process, or zero if that cannot be told. */
pid_t lineage_session(pid_t thread);
/* Its process, the parent of that, and its name. */
void lineage_describe(pid_t thread, pid_t *process, pid_t *parent, char name[16]);
/* The pids of the thread's process, its parent, and so on. */
GArray *lineage_of(pid_t thread);
bool lineage_has(const GArray *lineage, pid_t process);
