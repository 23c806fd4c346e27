#include "fs/push/ledger.h"

#include "fs/base/text.h"
#include "fs/pull/records.h"

#include <string.h>

/* A change may keep what it finds and then what it displaces, in a first try and in a second. */
#define MOST_COPIES 4

typedef struct {
    Ledger *ledger;
    Records records;
    GHashTable *by_number;
    GHashTable *attributes; /* path to the text of its latest S record */
    bool has_outcome;
} Reading;

static Outcome *outcome_for(const Reading *reading, const char **text)
{
    guint64 number = 0;
    return record_number(text, &number) ? g_hash_table_lookup(reading->by_number, &number) : NULL;
}

static void read_attributes(Reading *reading, const char *text)
{
    const char *path = text;
    Attr attr;
    if (record_attr(&reading->records, &path, &attr) &&
        g_hash_table_size(reading->attributes) <= reading->ledger->outcomes->len)
        g_hash_table_insert(reading->attributes, (gpointer)path, (gpointer)text);
}

static void refuse(Outcome *outcome, const char *cause)
{
    outcome->applied = false;
    outcome->error = text_errno(cause);
    outcome->cause = cause;
}

static void take_attributes(const Reading *reading, Outcome *outcome)
{
    const Change *change = outcome->change;
    const char *attributes = g_hash_table_lookup(reading->attributes, change->path);
    outcome->has_attr = attributes && change->subject &&
                        record_attr(&reading->records, &attributes, &outcome->attr) &&
                        (outcome->attr.mode & S_IFMT) == (change->mode & S_IFMT);
}

static void take_word(const Reading *reading, Outcome *outcome, const char *word)
{
    outcome->rescued = g_str_has_prefix(word, "rescued");
    outcome->differed = !g_str_has_prefix(word, "ok");
    take_attributes(reading, outcome);
}

static void read_partial(const Reading *reading, const char *text)
{
    Outcome *outcome = outcome_for(reading, &text);
    if (!outcome || !record_number(&text, &outcome->arrived))
        return;
    outcome->partial = true;
    take_word(reading, outcome, text);
}

/* Only a word that is known to mean success counts as one. */
static void read_result(Reading *reading, const char *text)
{
    Outcome *outcome = outcome_for(reading, &text);
    guint64 key = 0;
    if (!outcome || !record_number(&text, &key))
        return;
    reading->has_outcome = true;
    if (g_str_has_prefix(text, "ok") || g_str_has_prefix(text, "differed") ||
        g_str_has_prefix(text, "rescued")) {
        *outcome = (Outcome){outcome->change, .applied = true};
        take_word(reading, outcome, text);
        return;
    }
    outcome->has_attr &= outcome->partial;
    outcome->again = g_str_has_prefix(text, "again ");
    outcome->lost = g_str_has_prefix(text, "lost ");
    outcome->unsure = !outcome->again && !outcome->lost && !g_str_has_prefix(text, "failed ");
    const char *space = strchr(text, ' ');
    refuse(outcome, space ? space + 1 : text);
}

static void read_digest(const Reading *reading, const char *text)
{
    Outcome *outcome = outcome_for(reading, &text);
    if (outcome)
        outcome->digest = text;
}

static void read_flush(const Reading *reading, const char *text)
{
    Outcome *outcome = outcome_for(reading, &text);
    if (outcome) {
        outcome->flushed = g_str_equal(text, "ok");
        outcome->flush_failed = !outcome->flushed;
    }
}

/* Another build began this ledger, and its steps may not be ours. */
static void doubt_rest(Reading *reading)
{
    for (guint i = 0; i < reading->ledger->outcomes->len; i++) {
        Outcome *outcome = &g_array_index(reading->ledger->outcomes, Outcome, i);
        outcome->unsure |= !outcome->applied && !outcome->error;
    }
    reading->has_outcome = true;
}

static void read_conflict(Reading *reading, const char *text)
{
    const Outcome *outcome = outcome_for(reading, &text);
    GArray *conflicts = reading->ledger->conflicts;
    for (guint i = conflicts->len; outcome && !*text && i-- > 0;) {
        if (g_array_index(conflicts, LedgerConflict, i).change == outcome->change) {
            g_array_remove_index(conflicts, i);
            break;
        }
    }
    if (outcome && *text && strlen(text) < PATH_MAX &&
        conflicts->len < MOST_COPIES * reading->ledger->outcomes->len)
        g_array_append_val(conflicts, ((LedgerConflict){outcome->change, text}));
}

static void read_room(Ledger *ledger, const char *text)
{
    guint64 block = 0;
    guint64 blocks = 0;
    ledger->state = LEDGER_NEEDS_BLOB;
    if (!record_number(&text, &block) || !record_number(&text, &blocks) ||
        !g_uint64_checked_mul(&ledger->room, block, blocks))
        ledger->room = G_MAXUINT64;
}

/* The mounted directory itself is out of reach. An earlier try may have got part of the way. */
static void refuse_rest(Reading *reading, const char *cause, bool had_begun)
{
    for (guint i = 0; i < reading->ledger->outcomes->len; i++) {
        Outcome *outcome = &g_array_index(reading->ledger->outcomes, Outcome, i);
        if (!outcome->applied && !outcome->error) {
            refuse(outcome, cause);
            outcome->unsure = had_begun;
        }
    }
    reading->has_outcome = true;
}

Ledger ledger_read(GBytes *reply, const GArray *tasks)
{
    Ledger ledger = {
        .outcomes = g_array_sized_new(FALSE, TRUE, sizeof(Outcome), tasks->len),
        .conflicts = g_array_new(FALSE, FALSE, sizeof(LedgerConflict)),
    };
    g_autoptr(GHashTable) by_number = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GHashTable) attributes = g_hash_table_new(g_str_hash, g_str_equal);
    g_array_set_size(ledger.outcomes, tasks->len);
    for (guint i = 0; i < tasks->len; i++) {
        Outcome *outcome = &g_array_index(ledger.outcomes, Outcome, i);
        outcome->change = g_array_index(tasks, Task, i).change;
        g_hash_table_insert(by_number, &outcome->change->number, outcome);
    }

    Reading reading = {&ledger, records_begin(reply), by_number, attributes};
    bool had_begun = false;
    const char *text = NULL;
    for (char tag; !ledger.state && (tag = records_next(&reading.records, &text));) {
        switch (tag) {
        case 'A':
            read_partial(&reading, text);
            break;
        case 'B':
            had_begun = true;
            g_hash_table_remove_all(attributes);
            break;
        case 'D':
            read_digest(&reading, text);
            break;
        case 'F':
            ledger.space = text;
            break;
        case 'K':
            read_conflict(&reading, text);
            break;
        case 'N':
            refuse_rest(&reading, text, had_begun);
            break;
        case 'O':
            ledger.state = LEDGER_OBSOLETE;
            break;
        case 'R':
            read_result(&reading, text);
            break;
        case 'S':
            read_attributes(&reading, text);
            break;
        case 'W':
            read_room(&ledger, text);
            break;
        case 'X':
            doubt_rest(&reading);
            break;
        case 'Y':
            read_flush(&reading, text);
            break;
        case 'Z':
            ledger.state = reading.has_outcome ? LEDGER_FINISHED : LEDGER_SENSELESS;
            ledger.length =
                g_bytes_get_size(reply) - (gsize)(reading.records.end - reading.records.at);
            break;
        default:
            break;
        }
    }
    return ledger;
}

void ledger_clear(Ledger *ledger)
{
    g_array_unref(ledger->outcomes);
    g_array_unref(ledger->conflicts);
}
