#include "fs/carrier/handshake.h"

#include "fs/base/clock.h"
#include "fs/base/text.h"
#include "fs/carrier/command.h"

#include <string.h>

/* Enough to ride out a hiccup, and still quick to report a logged-out CLI. */
#define TRIES 4

typedef struct {
    bool ended;
    GBytes *reply;
    GError *error;
} Ending;

static void on_ended(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    *(Ending *)data = (Ending){
        .ended = true,
        .reply = reply ? g_bytes_ref(reply) : NULL,
        .error = error ? g_error_copy(error) : NULL,
    };
}

static GBytes *run(Connection *connection, const char *function, CallFlags flags,
                   const char *const *arguments, const char *const *scan, GError **error)
{
    gint64 deadline = clock_now() + connection_config(connection)->timeout;
    for (int tries = 1;; tries++) {
        Call *call = call_new(function, flags);
        call_add_all(call, arguments);
        if (scan)
            call_add_optional(call, scan);
        Ending ending = {0};
        carrier_call(connection_carrier(connection), call, on_ended, &ending);
        while (!ending.ended)
            g_main_context_iteration(NULL, TRUE);
        if (ending.reply)
            return ending.reply;
        if (ending.error->code != CONNECTION_ERROR_FAILED || tries == TRIES ||
            clock_now() > deadline) {
            if (carrier_health(connection_carrier(connection)).state == CONNECTION_RESUMING)
                g_prefix_error(&ending.error, RESUMING_CAUSE "; try again later: ");
            g_propagate_error(error, ending.error);
            return NULL;
        }
        g_error_free(ending.error);
    }
}

/* Takes the NUL-terminated field at `offset`, and steps past it. */
static char *take_field(GBytes *reply, gsize *offset)
{
    gsize size = 0;
    const char *data = g_bytes_get_data(reply, &size);
    const char *end = *offset < size ? memchr(data + *offset, '\0', size - *offset) : NULL;
    if (!end || end - (data + *offset) >= PATH_MAX)
        return NULL;
    char *field = g_strdup(data + *offset);
    *offset += strlen(field) + 1;
    return field;
}

GBytes *handshake_open_for_mount(Connection *connection, const char *const *scan,
                                 char **former_fingerprint, GError **error)
{
    g_autofree char *token = command_token();
    g_autoptr(GBytes) reply =
        run(connection, "hello", CALL_BY_CLI, (const char *[]){token, NULL}, scan, error);
    if (!reply)
        return NULL;

    gsize offset = 0;
    g_autofree char *parent = take_field(reply, &offset);
    g_autofree char *fingerprint = take_field(reply, &offset);
    g_autofree char *former = take_field(reply, &offset);
    g_autofree char *root = take_field(reply, &offset);
    if (!parent || !fingerprint || !former || !root || !g_path_is_absolute(root) ||
        !(g_str_equal(parent, "/var/tmp") || g_str_equal(parent, "/tmp"))) {
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_REFUSED,
                    "the sandbox's greeting makes no sense");
        return NULL;
    }
    ConnectionIdentity *identity = connection_identity(connection);
    identity->work = g_strdup_printf("%s/islofs-%s", parent, token);
    identity->fingerprint = text_printable(fingerprint);
    identity->root = g_steal_pointer(&root);
    *former_fingerprint = text_printable(former);
    return g_bytes_new_from_bytes(reply, offset, g_bytes_get_size(reply) - offset);
}

GBytes *handshake_open(Connection *connection, const char *const *scan, GError **error)
{
    g_autofree char *former_fingerprint = NULL;
    return handshake_open_for_mount(connection, scan, &former_fingerprint, error);
}

static bool remove_work(Connection *connection)
{
    ConnectionIdentity *identity = connection_identity(connection);
    /* With no work directory in the context, a repeated goodbye is not taken for a wipe. */
    g_autofree char *work = g_steal_pointer(&identity->work);
    const char *arguments[] = {work, identity->fingerprint, NULL};
    g_autoptr(GBytes) reply =
        work ? run(connection, "goodbye", CALL_WAITED_ON, arguments, NULL, NULL) : NULL;
    return reply != NULL;
}

bool handshake_resume(Connection *connection, const char *work, guint64 *last_batch, GError **error)
{
    ConnectionIdentity *identity = connection_identity(connection);
    /* Or the stream would open now, and look for a directory that is about to go. */
    char *fresh = g_steal_pointer(&identity->work);
    g_autoptr(GBytes) found =
        run(connection, "last_batch", CALL_BY_CLI, (const char *[]){work, NULL}, NULL, error);
    identity->work = fresh;
    if (found && g_bytes_get_size(found)) {
        g_autofree char *number = g_strndup(g_bytes_get_data(found, NULL), g_bytes_get_size(found));
        g_ascii_string_to_unsigned(number, 10, 0, G_GUINT64_CONSTANT(1) << 48, last_batch, NULL);
        remove_work(connection);
        identity->work = g_strdup(work);
    }
    return found != NULL;
}

void handshake_drop_holders(Connection *connection)
{
    g_bytes_unref(
        run(connection, "drop_holders", CALL_WAITED_ON, (const char *[]){NULL}, NULL, NULL));
}

bool handshake_end(Connection *connection)
{
    if (carrier_health(connection_carrier(connection)).state == CONNECTION_OFFLINE)
        return false;
    /* People delete a sandbox and then unmount it, and `use` would create it again. */
    connection_doubt(connection);
    return remove_work(connection);
}
