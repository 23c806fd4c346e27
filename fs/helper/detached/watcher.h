/* The watcher: a detached process that tells the mount which of its folders have changed.
 *
 * It listens on WORK/watcher.socket, and is started by the first request that adds folders. It ends
 * with the work directory, or when nobody has asked it anything for ten minutes.
 * docs/internals/protocol.md has its answers, as the R and Y records. */
#pragma once

/* Each passes a request to the watcher, prints its answer, and returns an exit status. */

/* Reads an id and an absolute path for each folder from stdin, each ending in a NUL. */
int watcher_add(const char *work);
/* Waits for up to `seconds` for a report after `cursor`. */
int watcher_report(const char *work, const char *epoch, const char *cursor, const char *seconds);
