#include "fs/exec/reply.h"

#include <string.h>

/* Room for a step and two sizes. */
#define LONGEST_HEADER 80

static bool parse_step(const char *word, Reply *reply)
{
    static const char *const STEPS[] = {"early", "idle", "part", "whole"};
    for (gsize i = 0; i < G_N_ELEMENTS(STEPS); i++) {
        if (g_str_equal(word, STEPS[i])) {
            reply->step = (ReplyStep)i;
            return true;
        }
    }
    guint64 status = 0;
    if (!g_ascii_string_to_unsigned(word, 10, 0, 255, &status, NULL))
        return false;
    reply->step = REPLY_EXIT;
    reply->status = (int)status;
    return true;
}

static bool parse_header(const char *line, GBytes *payload, Reply *reply)
{
    g_auto(GStrv) words = g_strsplit(line, " ", 4);
    guint64 out = 0;
    guint64 err = 0;
    if (g_strv_length(words) != 4 || !parse_step(words[0], reply) ||
        !g_ascii_string_to_unsigned(words[1], 10, 0, REPLY_MOST_OUTPUT, &out, NULL) ||
        !g_ascii_string_to_unsigned(words[2], 10, 0, REPLY_MOST_OUTPUT - out, &err, NULL))
        return false;
    reply->out_size = out;
    reply->err_size = err;
    bool is_empty = out + err == 0;
    if (reply->step != REPLY_EXIT && is_empty != (reply->step <= REPLY_IDLE))
        return false;
    if (g_str_equal(words[3], "-"))
        return true;
    reply->output = payload ? g_bytes_ref(payload) : NULL;
    return payload && g_bytes_get_size(payload) == out + err && reply->step != REPLY_EXIT;
}

Reply *reply_parse(GBytes *bytes, GBytes *payload)
{
    gsize size = 0;
    const char *data = g_bytes_get_data(bytes, &size);
    const char *newline = size ? memchr(data, '\n', MIN(size, LONGEST_HEADER)) : NULL;
    if (!newline)
        return NULL;
    gsize at = (gsize)(newline - data) + 1;
    g_autofree char *line = g_strndup(data, at - 1);
    g_autoptr(Reply) reply = g_new0(Reply, 1);
    if (!parse_header(line, payload, reply))
        return NULL;

    if (!reply->output) {
        gsize length = reply->out_size + reply->err_size;
        if (length > size - at)
            return NULL;
        reply->output = g_bytes_new_from_bytes(bytes, at, length);
        at += length;
    }
    if (reply->step != REPLY_EXIT)
        return at == size ? g_steal_pointer(&reply) : NULL;
    if (at == size || (data[size - 1] != 'Y' && data[size - 1] != 'N'))
        return NULL;
    if (data[size - 1] == 'Y')
        reply->scan = g_bytes_new_from_bytes(bytes, at, size - 1 - at);
    return g_steal_pointer(&reply);
}

void reply_free(Reply *reply)
{

    g_clear_pointer(&reply->output, g_bytes_unref);
    g_clear_pointer(&reply->scan, g_bytes_unref);
    g_free(reply);
}
