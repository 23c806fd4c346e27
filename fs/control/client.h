/* Asks a mount's daemon for something, over its control socket. Calls block.
 *
 * Each message is one line of JSON. A request names itself in "request". The daemon may send any
 * number of {"progress": ...} before its answer, which on failure is {"error": MESSAGE}.
 * The answer to a sync or an exec-begin may hold a "notice", one printable line for the user.
 *
 *   status      answered as `islofs --status --json` prints it
 *   sync        answered once all earlier changes are in the sandbox
 *   look        the same as status, after a look at the list of sandboxes
 *   offline     sends what it can, and is answered once the mount has stopped calling
 *   online      ends that, and is then a sync
 *   fetch       takes "paths" below the root, each as "./a/b", with "//" between them; answered
 *               once they are cached
 *   salvage     takes "directory"; answered with "files", the paths written there
 *   exec-begin  a sync, answered with "cli", "sandbox", "id" (may be absent), "fingerprint",
 *               "work", "root", "directory", "timeout" (seconds), "create", "inline", "verified",
 *               "only_stream", "via" (may be absent), "relays", "streams" (it is open),
 *               "no_ssh" (why, if that will last),
 *               and "scan": the arguments of `scan` in scan.sh, to run after the command.
 *               It may name its "spool" in the work directory, which goes when the connection does,
 *               and a "command" and "pid" for the status.
 *   exec-begin-now  the same without the sync
 *   run-begin   takes "options", one on each line. If the mount has them all, it is answered with
 *               "directory" and "root", and stays until run-end or the end of the connection
 *   run-enter   takes the "pid", "namespace" and private "device" of the run's command
 *   run-end     a sync, answered with "ends" (the daemon is about to), and perhaps "kept_by"
 *   relay       turns the connection into one of fs/carrier/stream/relay.h
 *   unmounted   ends the daemon, unless its own namespace still has the mount
 *   exec-end    takes "scan", that function's output in base64, if there is any; answered once the
 *               mount shows what the command did. Closing the connection has the same effect. */
#pragma once

#include "fs/control/mounts.h"

#include <cJSON.h>
#include <gio/gio.h>
#include <stdbool.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(cJSON, cJSON_Delete)

typedef struct Client Client;

/* `progress` holds "changes" or "files", and "bytes": what is still to go; and "obstacle": why the
 * link is not up, or null. It is NULL before a line is printed. */
typedef void (*ClientProgress)(const cJSON *progress, gpointer data);

/* The address that the daemon of `mount` listens on. */
GSocketAddress *client_address(const MountInfo *mount);
/* It also listens on a file, for clients in other network namespaces. The path is good while the
 * folder is open. */
int client_open_socket_folder(void);
char *client_socket_path(int folder, const MountInfo *mount);

/* Fails if the mount is another user's, or with G_IO_ERROR_CONNECTION_REFUSED if it is dead. */
Client *client_connect(const MountInfo *mount, GError **error);
void client_free(Client *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Client, client_free)

int client_socket(const Client *client);

/* `fields` are pairs of a name and a string, up to a NULL. It and `progress` may be NULL. A held
 * change fails a sync with G_IO_ERROR_PENDING. A "notice" in the answer goes to stderr. */
cJSON *client_ask(Client *client, const char *request, const char *const *fields,
                  ClientProgress progress, gpointer data, GError **error);

/* Returns when the daemon has closed the connection. */
void client_await_close(Client *client);
/* Call after unmounting. Returns when the daemon has exited, or says why it stays. */
bool client_await_exit(Client *client, GError **error);
