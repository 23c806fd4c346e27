/* Fuzzes the readers of the replies of apply.sh and read.sh. */
#include "fs/pull/bytes/download_reply.h"
#include "fs/pull/records.h"
#include "fs/push/ledger.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static void check_attr(const Attr *attr)
{
    g_assert_true(!attr->mode || (attr->size <= G_MAXINT64 && attr->inode));
}

static void check_report(const Report *report, const Change *change)
{
    g_assert_true(report->change == change);
    g_assert_cmpint(report->error, >=, 0);
    if (report->error)
        fuzz_check_printable(report->cause);
    const Attr *attrs[] = {&report->before, &report->after, &report->found.attr,
                           &report->source.attr};
    for (gsize i = 0; i < G_N_ELEMENTS(attrs); i++)
        check_attr(attrs[i]);
    const char *digests[] = {report->found.digest, report->source.digest, report->probe};
    for (gsize i = 0; i < G_N_ELEMENTS(digests); i++)
        g_assert_true(!digests[i] || strlen(digests[i]) >= BASE_DIGEST_DIGITS);
}

static void check_ledger(GBytes *reply)
{
    Base base = {0};
    char paths[][8] = {"./a", "./d", "./b"};
    Change changes[] = {
        {.number = 1, .kind = CHANGE_PUT, .path = paths[0], .mode = S_IFREG, .subject = &base},
        {.number = 2, .kind = CHANGE_MKDIR, .path = paths[1], .mode = S_IFDIR, .subject = &base},
        {.number = 3, .kind = CHANGE_UNLINK, .path = paths[2], .victim = &base},
    };
    g_autoptr(GPtrArray) batch = g_ptr_array_new();
    for (gsize i = 0; i < G_N_ELEMENTS(changes); i++)
        g_ptr_array_add(batch, &changes[i]);

    g_auto(Ledger) ledger = ledger_read(reply, batch);
    g_assert_cmpuint(ledger.length, <=, g_bytes_get_size(reply));
    g_assert_cmpuint(ledger.reports->len, ==, batch->len);
    for (guint i = 0; i < batch->len; i++)
        check_report(&g_array_index(ledger.reports, Report, i), &changes[i]);
    g_assert_cmpuint(ledger.conflicts->len, <=, (guint64)2 * batch->len);
    for (guint i = 0; i < ledger.conflicts->len; i++)
        g_assert_cmpuint(strlen(g_array_index(ledger.conflicts, LedgerConflict, i).copy), <,
                         PATH_MAX);
    struct statvfs space;
    if (ledger.space && record_space(ledger.space, &space))
        g_assert_true(space.f_frsize > 0 && space.f_namemax <= NAME_MAX);
}

static void check_pieces(const DownloadReply *reply, const DownloadAsk *ask)
{
    const DownloadPiece *pieces = &g_array_index(reply->pieces, DownloadPiece, 0);
    g_assert_cmpuint(reply->pieces->len, >, 0);
    g_assert_cmpuint(pieces[0].index, ==, 0);
    guint64 total = 0;
    for (guint i = 0; i < reply->pieces->len; i++) {
        Range range = pieces[i].range;
        g_assert_true(S_ISREG(pieces[i].attr.mode));
        g_assert_cmpuint(pieces[i].index, <, ask->count);
        g_assert_true(!i || pieces[i].index > pieces[i - 1].index);
        g_assert_true(range.start == range.end ||
                      (range.start < range.end && range.end <= pieces[i].attr.size));
        total += range.end - range.start;
    }
    /* However large the sandbox says that the files are, a blob fits in memory. */
    const guint64 most_blob_bytes = 32 << 20;
    g_assert_cmpuint(total, ==, reply->total);
    g_assert_cmpuint(total - (pieces[0].range.end - pieces[0].range.start), <=, ask->budget);
    g_assert_cmpuint(total, <=, most_blob_bytes);
}

static void check_download(GBytes *bytes, Range range)
{
    g_auto(GStrv) paths = g_strsplit("./a ./b ./d/c", " ", -1);
    DownloadAsk ask = {paths, g_strv_length(paths), range, .budget = 1000};
    DownloadReply reply;
    if (download_reply_read(bytes, &ask, &reply) && !reply.error)
        check_pieces(&reply, &ask);
    g_assert_cmpint(reply.error, >=, 0);
    download_reply_clear(&reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) reply = fuzz_records(data, size);
    check_ledger(reply);
    check_download(reply, (Range){0, 100});
    check_download(reply, (Range){100, 200});
    return 0;
}
