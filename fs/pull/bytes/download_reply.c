#include "fs/pull/bytes/download_reply.h"

#include "fs/base/text.h"
#include "fs/pull/records.h"

#include <string.h>

/* Files come in the order asked, so a name that we did not send matches nothing. */
static bool read_piece(const Records *records, const char *text, const DownloadAsk *ask,
                       guint first, DownloadPiece *piece)
{
    if (!record_attr(records, &text, &piece->attr) || !S_ISREG(piece->attr.mode))
        return false;
    piece->range = (Range){0, piece->attr.size};
    for (piece->index = first; piece->index < ask->count; piece->index++) {
        if (g_str_equal(ask->paths[piece->index], text))
            return true;
    }
    return false;
}

static bool read_range(const char *text, Range asked, DownloadPiece *piece)
{
    guint64 size = piece->attr.size;
    guint64 start = 0;
    guint64 count = 0;
    if (!record_number(&text, &start) || !record_number(&text, &count))
        return false;
    if (start == 0 && count == size && size <= DOWNLOAD_LARGEST_IN_PLACE)
        return true;
    piece->range = (Range){asked.start, CLAMP(size, asked.start, asked.end)};
    return start == asked.start && count == piece->range.end - start;
}

bool download_reply_read(GBytes *bytes, const DownloadAsk *ask, DownloadReply *reply)
{
    *reply = (DownloadReply){
        .pieces = g_array_new(FALSE, FALSE, sizeof(DownloadPiece)), .looks = "", .mapped = ""};
    Records records = records_begin(bytes);
    const char *text = NULL;
    char tag = records_next(&records, &text);
    if (tag == 'T' && record_time(&text, &reply->clock)) {
        reply->looks = text;
        tag = records_next(&records, &text);
    }
    if (tag == 'N') {
        reply->error = text_errno(text);
        return true;
    }
    DownloadPiece piece;
    if (tag != 'B' || !read_piece(&records, text, ask, 0, &piece) || piece.index != 0 ||
        records_next(&records, &text) != 'P' || !read_range(text, ask->range, &piece))
        return false;

    for (guint64 budget = ask->budget;; budget -= piece.attr.size) {
        g_array_append_val(reply->pieces, piece);
        reply->total += piece.range.end - piece.range.start;
        tag = records_next(&records, &text);
        if (tag != 'B') {
            reply->packed = tag == 'Z' && *text == '1';
            if (records_next(&records, &text) == 'M')
                reply->mapped = text;
            return tag == 'Z';
        }
        if (!read_piece(&records, text, ask, piece.index + 1, &piece) || piece.attr.size > budget)
            return false;
    }
}

void download_reply_clear(DownloadReply *reply)
{
    g_clear_pointer(&reply->pieces, g_array_unref);
}
