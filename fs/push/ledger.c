#include "fs/push/ledger.h"

#include "fs/base/text.h"
#include "fs/helper/format.h"
#include "fs/pull/records.h"

#include <errno.h>
#include <string.h>

/* A change may keep what it finds, and what was written just as it ran. */
#define MOST_COPIES 2

typedef struct {
    Ledger *ledger;
    Records records;
    GHashTable *by_number;
    Report *report; /* that the following records are about, or NULL */
    bool is_preparation;
    bool takes_sightings; /* the look at hand is the first at this change to have a failed guard */
    bool has_header, is_old_format;
    GHashTable *old_attributes; /* path to the text of its latest S record */
    bool has_old_steps;
} Reading;

static Report *find_report(const Reading *reading, guint64 number)
{
    return g_hash_table_lookup(reading->by_number, &number);
}

/* A label is the number of a change. A step that only prepares for it has a + after that. */
static bool read_label(Reading *reading, const char **text)
{
    char *end = NULL;
    reading->report = find_report(reading, g_ascii_strtoull(*text, &end, 10));
    reading->is_preparation = *end == '+';
    end += reading->is_preparation;
    *text = end + (*end == ' ');
    reading->takes_sightings = false;
    return reading->report != NULL;
}

static Attr read_attr(const Reading *reading, const char *text)
{
    Attr attr;
    return record_attr(&reading->records, &text, &attr) ? attr : (Attr){0};
}

/* The helper gives an errno, and the shell the words of a tool. */
static void read_cause(Ledger *ledger, Report *report, const char *text)
{
    guint64 number = 0;
    bool is_number = g_ascii_string_to_unsigned(text, 10, 1, EHWPOISON, &number, NULL);
    if (report->error)
        return;
    report->error = is_number ? (int)number : text_errno(text);
    g_autofree char *summary = text_summary(text, strlen(text));
    report->cause = is_number || report->error != EIO
                        ? g_strerror(report->error)
                        : g_string_chunk_insert_const(ledger->causes, summary);
}

static void read_copy(Reading *reading, const Report *report, const char *text)
{
    GArray *conflicts = reading->ledger->conflicts;
    if (*text && strlen(text) < PATH_MAX &&
        conflicts->len < MOST_COPIES * reading->ledger->reports->len)
        g_array_append_val(conflicts, ((LedgerConflict){report->change, text}));
    else if (!*text && conflicts->len &&
             g_array_index(conflicts, LedgerConflict, conflicts->len - 1).change == report->change)
        g_array_set_size(conflicts, conflicts->len - 1);
}

static void read_look(Reading *reading, const char *text)
{
    guint64 passes = 0;
    if (!read_label(reading, &text) || !record_number(&text, &passes))
        return;
    Report *report = reading->report;
    reading->takes_sightings = !report->guard_failed && (!reading->is_preparation || !passes);
    if (!reading->takes_sightings)
        return;
    report->guard_failed = !passes;
    report->found = (Sighting){read_attr(reading, text)};
}

static void read_sighting(Reading *reading, char tag, const char *text)
{
    Report *report = reading->report;
    if (tag == 'S')
        report->source.attr = read_attr(reading, text);
    else if (strspn(text, "0123456789abcdef") < BASE_DIGEST_DIGITS)
        return;
    else if (tag == 'P')
        report->probe = text;
    else
        (tag == 'D' ? &report->found : &report->source)->digest = text;
}

static void read_progress(Reading *reading, char tag, const char *text)
{
    Report *report = reading->report;
    if (tag == 'B' && report->state == REPORT_NOT_RUN) {
        report->state = REPORT_BEGUN;
        report->before = read_attr(reading, text);
    } else if ((tag == 'R' || tag == 'E') && report->state == REPORT_BEGUN) {
        report->state = tag == 'R' ? REPORT_DONE : REPORT_FAILED;
        report->after = read_attr(reading, text);
    } else if (tag == 'A') {
        report->is_partial = true;
        report->knows_arrived = record_number(&text, &report->arrived);
    } else if (tag == 'Y') {
        report->flushed = g_str_equal(text, "0");
        report->flush_failed = !report->flushed;
    }
}

/* "TOKEN WAS_HELD ERRNO MODE START LENGTH". The last three describe the lock that a test found. */
static void read_lock(Reading *reading, const char *text)
{
    guint64 fields[6];
    for (gsize i = 0; i < G_N_ELEMENTS(fields); i++) {
        if (!record_number(&text, &fields[i]))
            return;
    }
    Report *report = reading->report;
    for (const GSList *item = report->change->locks; item && !fields[1]; item = item->next) {
        if (((const Lock *)item->data)->token == fields[0])
            g_hash_table_add(reading->ledger->lapsed, item->data);
    }
    guint64 start = MIN(fields[4], G_MAXINT64 - 1);
    report->lock_answer = (LockAnswer){
        .was_held = fields[1],
        .error = fields[2] <= EHWPOISON ? (int)fields[2] : ENOLCK,
        .conflict_mode = (LockMode)MIN(fields[3], LOCK_MODE_EXCLUSIVE),
        .conflict = {start, fields[5] ? start + MIN(fields[5], G_MAXINT64 - start) : G_MAXUINT64},
    };
}

static void read_record(Reading *reading, char tag, const char *text)
{
    if (tag == 'L')
        read_look(reading, text);
    else if (tag == 'B')
        read_label(reading, &text);
    if (!reading->report)
        return;
    if (tag == 'K')
        read_copy(reading, reading->report, text);
    else if (tag == 'U')
        read_lock(reading, text);
    else if (tag == 'C')
        read_cause(reading->ledger, reading->report, text);
    else if (strchr("SPDO", tag) && reading->takes_sightings)
        read_sighting(reading, tag, text);
    else if (!reading->is_preparation)
        read_progress(reading, tag, text);
}

/* "R NUMBER KEY OUTCOME CAUSE", or "A NUMBER BYTES OUTCOME" for a write in place that failed. */
static void read_old_result(Reading *reading, char tag, Report *report, const char *text)
{
    guint64 number = 0;
    if (!record_number(&text, &number))
        return;
    const char *attributes = g_hash_table_lookup(reading->old_attributes, report->change->path);
    report->after = read_attr(reading, attributes ? attributes : "");
    bool is_ours = g_str_has_prefix(text, "ok");
    bool is_applied =
        is_ours || g_str_has_prefix(text, "differed") || g_str_has_prefix(text, "rescued");
    if (is_applied)
        report->differed = !is_ours;
    if (tag == 'A') {
        report->is_partial = report->knows_arrived = true;
        report->arrived = number - MIN(number, report->change->arrived);
    } else {
        report->state = is_applied                         ? REPORT_DONE
                        : g_str_has_prefix(text, "unsure") ? REPORT_BEGUN
                                                           : REPORT_FAILED;
    }
}

/* A journal may name a batch that version 0.2.1, or an earlier one, sent and never heard of again.
 * Those ran groups of changes, and after each noted its files (S) and then its results. */
static void read_old_record(Reading *reading, char tag, const char *text)
{
    const char *rest = text;
    guint64 number = 0;
    Attr attr;
    if (tag == 'B') {
        reading->has_old_steps = true;
        g_hash_table_remove_all(reading->old_attributes);
    } else if (tag == 'S' && record_attr(&reading->records, &rest, &attr) &&
               g_hash_table_size(reading->old_attributes) <= reading->ledger->reports->len) {
        g_hash_table_insert(reading->old_attributes, (gpointer)rest, (gpointer)text);
    } else if (strchr("RAK", tag) && record_number(&rest, &number) &&
               find_report(reading, number)) {
        if (tag == 'K')
            read_copy(reading, find_report(reading, number), rest);
        else
            read_old_result(reading, tag, find_report(reading, number), rest);
    }
}

static void refuse_all(Ledger *ledger, const char *cause)
{
    ledger->lacks_root = true;
    for (guint i = 0; i < ledger->reports->len; i++)
        read_cause(ledger, &g_array_index(ledger->reports, Report, i), cause);
}

/* A ledger makes sense if the changes that are done come first, and are all of a whole batch. */
static bool end_ledger(const Reading *reading, const char *text)
{
    Ledger *ledger = reading->ledger;
    ledger->is_whole = !reading->is_old_format && g_str_equal(text, "whole");
    bool has_stopped = false;
    for (guint i = 0; i < ledger->reports->len; i++) {
        Report *report = &g_array_index(ledger->reports, Report, i);
        if (reading->has_old_steps && ledger->was_interrupted && report->state == REPORT_NOT_RUN)
            report->state = REPORT_BEGUN;
        if (!reading->is_old_format && has_stopped && report->state != REPORT_NOT_RUN)
            return false;
        has_stopped |= report->state != REPORT_DONE;
    }
    return reading->is_old_format || ledger->is_whole != has_stopped || ledger->was_interrupted;
}

/* Takes the records that are about the batch as a whole. Returns whether `tag` was one. */
static bool read_frame(Reading *reading, char tag, const char *text)
{
    Ledger *ledger = reading->ledger;
    switch (tag) {
    case 'X':
        if (!reading->has_header)
            ledger->helper_fault = text;
        ledger->was_interrupted |= reading->has_header;
        return true;
    case 'F':
    case 'W':
        ledger->space = text;
        ledger->state = tag == 'W' ? LEDGER_NEEDS_PAYLOAD : ledger->state;
        return true;
    case 'Q':
    case 'G':
        if (!reading->has_header)
            ledger->state = tag == 'Q' ? LEDGER_QUEUED : LEDGER_OBSOLETE;
        return true;
    case 'I':
        ledger->was_interrupted = true;
        return true;
    case 'Z':
        ledger->state =
            reading->has_header && end_ledger(reading, text) ? LEDGER_ENDED : ledger->state;
        return true;
    default:
        break;
    }
    if (!reading->has_header)
        reading->is_old_format = tag != 'H' || !g_str_equal(text, LEDGER_FORMAT);
    reading->has_header = true;
    if (tag == 'N' && !reading->is_old_format)
        refuse_all(ledger, text);
    return tag == 'H' || tag == 'N';
}

Ledger ledger_read(GBytes *reply, const GPtrArray *changes)
{
    Ledger ledger = {
        .reports = g_array_sized_new(FALSE, TRUE, sizeof(Report), changes->len),
        .conflicts = g_array_new(FALSE, FALSE, sizeof(LedgerConflict)),
        .lapsed = g_hash_table_new(NULL, NULL),
        .causes = g_string_chunk_new(0),
        .length = g_bytes_get_size(reply),
    };
    g_autoptr(GHashTable) by_number = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GHashTable) old_attributes = g_hash_table_new(g_str_hash, g_str_equal);
    g_array_set_size(ledger.reports, changes->len);
    for (guint i = 0; i < changes->len; i++) {
        Report *report = &g_array_index(ledger.reports, Report, i);
        report->change = changes->pdata[i];
        report->lock_answer.error = ENOLCK;
        g_hash_table_insert(by_number, &report->change->number, report);
    }

    Reading reading = {&ledger, records_begin(reply), by_number, .old_attributes = old_attributes};
    const char *text = NULL;
    for (char tag; (tag = records_next(&reading.records, &text));) {
        if (tag == 'J') {
            ledger.length -= (gsize)(reading.records.end - reading.records.at);
            break;
        }
        if (ledger.state || read_frame(&reading, tag, text))
            continue;
        if (reading.is_old_format)
            read_old_record(&reading, tag, text);
        else
            read_record(&reading, tag, text);
    }
    return ledger;
}

void ledger_clear(Ledger *ledger)
{
    g_array_unref(ledger->reports);
    g_array_unref(ledger->conflicts);
    g_hash_table_destroy(ledger->lapsed);
    g_string_chunk_free(ledger->causes);
}
