#include "fs/pull/bytes/holders.h"

/* Each is a shell in the sandbox. */
#define MOST_HOLDERS 256
/* Of closed files, so that opening one again needs no call: each git command opens the same packs.
 * A lease tells when such a file is removed, and its room must be freed. */
#define MOST_SPARES 8

static guint find(const Session *session, const Node *file)
{
    guint index = 0;
    while (index < session->holders->len &&
           g_array_index(session->holders, Holder, index).node != file->id)
        index++;
    return index;
}

/* The letter keeps these apart from the numbers of locks. */
static char *format_token(const Holder *holder)
{
    return g_strdup_printf("f%016" G_GINT64_MODIFIER "x", holder->token);
}

static void drop(Session *session, guint index)
{
    const Holder *holder = &g_array_index(session->holders, Holder, index);
    Node *file = tree_find(session->cache->tree, holder->node);
    g_autofree char *token = format_token(holder);
    g_autofree char *marker = g_strconcat("held.", token, NULL);
    carrier_discard(session->carrier, marker);
    if (file)
        file->has_holder = false;
    g_array_remove_index(session->holders, index);
}

void holders_drop(Session *session, const Node *file)
{
    if (file->has_holder)
        drop(session, find(session, file));
}

/* A save gives the node another inode. */
static bool is_current(const Session *session, const Node *file)
{
    return file->has_holder &&
           g_array_index(session->holders, Holder, find(session, file)).inode == file->attr.inode;
}

bool holders_is_settled(const Session *session, const Node *file)
{
    return is_current(session, file) || session->holders->len >= MOST_HOLDERS;
}

char *holders_token(Session *session, Node *file, bool starts)
{
    if (!is_current(session, file))
        holders_drop(session, file);
    if (starts && file->names && !holders_is_settled(session, file)) {
        Holder holder = {file->id, file->attr.inode,
                         (guint64)g_random_int() << 32 | g_random_int()};
        g_array_append_val(session->holders, holder);
        file->has_holder = true;
    }
    return file->has_holder
               ? format_token(&g_array_index(session->holders, Holder, find(session, file)))
               : g_strdup("");
}

static void on_ended(GBytes *reply, GBytes *payload, const GError *error, gpointer data)
{
    if (error)
        g_debug("the next call will end the holders of closed files: %s", error->message);
}

void holders_sweep(Session *session, bool (*is_awaited)(const Node *file, gpointer data),
                   gpointer data)
{
    const LeaseTerm *term = &session->term;
    bool has_lease = term->vouches && term->epoch;
    guint spares = has_lease && term->is_awake ? MOST_SPARES : 0;
    bool needs_call = false;
    for (guint i = session->holders->len; i-- > 0;) {
        const Node *file =
            tree_find(session->cache->tree, g_array_index(session->holders, Holder, i).node);
        bool is_named = file && file->names;
        if (file && (file->open || is_awaited(file, data)))
            continue;
        if (is_named && spares) {
            spares--;
            continue;
        }
        needs_call |= !is_named || has_lease;
        drop(session, i);
    }
    if (needs_call && !term->is_awake && session->wake)
        carrier_call(session->carrier, call_new("true", CALL_BACKGROUND | CALL_UNASKED), on_ended,
                     NULL);
}
