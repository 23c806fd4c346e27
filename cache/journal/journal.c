#include "cache/journal/journal.h"
#include "cache/journal/journal_locks.h"
#include "cache/journal/orphans.h"
#include "cache/store/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <gio/gio.h>
#include <string.h>
#include <sys/file.h>

#define FORMAT_VERSION 3
/* Given up when the disk fills, so that what is in the journal can still be sent. */
#define RESERVE_BYTES (256 << 10)
#define DELIVERED_FLAG (1U << 13)
#define PROMISED_NUMBERS 4096
/* Aliases of files deleted in the sandbox pile up. Past this many, all start afresh. */
#define MOST_ALIASES "500000"

#define ROW_COLUMNS                                                                                \
    "number, kind, flags, path, source, mode, mtime, mtime_ns, subject, victim, made_at,"          \
    " batch, work, error, cause, layer, keep, size, checksum, ranges, arrived"
#define ROW_VALUES                                                                                 \
    "?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20, "  \
    "?21"

static const char SETTINGS[] =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 500;";

/* Each takes a journal to the next format. An empty database has format 0. */
static const char *const MIGRATIONS[FORMAT_VERSION] = {
    "BEGIN;"
    "CREATE TABLE IF NOT EXISTS facts (key TEXT PRIMARY KEY, value);"
    "CREATE TABLE IF NOT EXISTS changes (number INTEGER PRIMARY KEY, kind, flags, path, source,"
    " mode, mtime, mtime_ns, subject, victim, made_at, batch, work, error, cause,"
    " layer, keep, size, checksum, ranges);"
    "CREATE TABLE IF NOT EXISTS bases (key INTEGER PRIMARY KEY, tainted, inode, size,"
    " mtime, mtime_ns, ctime, ctime_ns, device, mode, links, access);"
    "CREATE TABLE IF NOT EXISTS aliases (file INTEGER PRIMARY KEY, shown);"
    "PRAGMA user_version = 1; COMMIT;",

    "BEGIN;"
    "ALTER TABLE changes ADD arrived DEFAULT 0;"
    "ALTER TABLE changes ADD sum;"
    "ALTER TABLE bases ADD target;"
    "ALTER TABLE bases ADD digest DEFAULT '';"
    "UPDATE changes SET sum = row_sum(" ROW_COLUMNS ");"
    "INSERT INTO facts SELECT 'sent', value FROM facts WHERE key = 'numbers';"
    "CREATE TABLE spent (layer INTEGER PRIMARY KEY);"
    "CREATE TRIGGER spend AFTER DELETE ON changes WHEN old.layer IS NOT NULL"
    " BEGIN REPLACE INTO spent VALUES (old.layer); END;"
    "PRAGMA user_version = 2; COMMIT;",

    "BEGIN;" JOURNAL_LOCK_TABLES "PRAGMA user_version = 3; COMMIT;",
};

typedef enum {
    STORE_CHANGE,
    DELETE_CHANGE,
    STORE_BASE,
    STORE_ALIAS,
    FIND_ALIAS,
    STORE_FACT,
    DELETE_FACT,
    BEGIN,
    COMMIT,
    STATEMENT_COUNT,
} Statement;

static const char *const STATEMENTS[] = {
    ("REPLACE INTO changes VALUES (" ROW_VALUES ", row_sum(" ROW_VALUES "))"),
    "DELETE FROM changes WHERE number = ?",
    "REPLACE INTO bases VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    "REPLACE INTO aliases VALUES (?, ?)",
    "SELECT shown FROM aliases WHERE file = ?",
    "REPLACE INTO facts VALUES (?, ?)",
    "DELETE FROM facts WHERE key = ?",
    "BEGIN",
    "COMMIT",
};

struct Journal {
    char *directory, *layers, *reserve;
    int lock;
    sqlite3 *db;
    sqlite3_stmt *statements[STATEMENT_COUNT];
    guint64 last_number, promised_number;
};

static sqlite3_stmt *prepare(const Journal *journal, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    sqlite3_prepare_v2(journal->db, sql, -1, &statement, NULL);
    return statement;
}

static int execute(const Journal *journal, const char *sql)
{
    return sqlite3_exec(journal->db, sql, NULL, NULL, NULL);
}

static gint64 query_number(const Journal *journal, const char *sql)
{
    g_autoptr(sqlite3_stmt) query = prepare(journal, sql);
    return sqlite3_step(query) == SQLITE_ROW ? sqlite3_column_int64(query, 0) : 0;
}

/* SQLite checks its log, but not its pages, and a wrong path or flag would be acted on. */
static void row_sum(sqlite3_context *context, int count, sqlite3_value **values)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    for (int i = 0; i < count; i++) {
        const guchar *text = sqlite3_value_text(values[i]);
        g_checksum_update(sum, text ? text : (const guchar *)"",
                          sqlite3_value_bytes(values[i]) + 1);
    }
    sqlite3_result_text(context, g_checksum_get_string(sum), 12, SQLITE_TRANSIENT);
}

static bool makes_sense(const Journal *journal)
{
    g_autofree char *senseless = g_strdup_printf(
        "SELECT 1 + count(*) FROM changes WHERE kind NOT BETWEEN 0 AND %d OR path IS NULL"
        " OR (kind IN (%d, %d)) != (layer IS NOT NULL) OR (kind < %d AND subject = 0)"
        " OR (kind IN (%d, %d, %d) AND source IS NULL) OR sum IS NOT row_sum(" ROW_COLUMNS ")",
        CHANGE_RMDIR, CHANGE_PUT, CHANGE_PATCH, CHANGE_UNLINK, CHANGE_SYMLINK, CHANGE_LINK,
        CHANGE_RENAME);
    return query_number(journal, senseless) == 1 &&
           query_number(journal, "SELECT quick_check = 'ok' FROM pragma_quick_check") == 1;
}

static bool refuse_database(const Journal *journal, int status, GError **error)
{
    bool is_damaged = status == SQLITE_CORRUPT || status == SQLITE_NOTADB || status == SQLITE_ERROR;
    if (is_damaged)
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_INVALID_DATA, "the journal in %s is damaged",
                    journal->directory);
    else
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED, "cannot open the journal in %s: %s",
                    journal->directory, sqlite3_errmsg(journal->db));
    return false;
}

static bool open_database(Journal *journal, GError **error)
{
    g_autofree char *path = g_build_filename(journal->directory, "journal.db", NULL);
    int status = sqlite3_open(path, &journal->db);
    /* Until the version is known, not even closing may write. */
    sqlite3_db_config(journal->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_create_function(journal->db, "row_sum", -1, SQLITE_UTF8, NULL, row_sum, NULL, NULL);
    if (status == SQLITE_OK)
        status = execute(journal, "PRAGMA locking_mode = EXCLUSIVE");
    gint64 version = query_number(journal, "PRAGMA user_version");
    if (version > FORMAT_VERSION) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_NOT_SUPPORTED,
                    "the journal in %s has format %" G_GINT64_FORMAT
                    ", from a newer islofs; upgrade to send its changes",
                    journal->directory, version);
        return false;
    }
    if (status == SQLITE_OK)
        status = execute(journal, SETTINGS);
    for (version = MAX(version, 0); version < FORMAT_VERSION && status == SQLITE_OK; version++)
        status = execute(journal, MIGRATIONS[version]);
    for (int i = 0; i < STATEMENT_COUNT && status == SQLITE_OK; i++)
        status = sqlite3_prepare_v2(journal->db, STATEMENTS[i], -1, &journal->statements[i], NULL);
    if (status != SQLITE_OK || !makes_sense(journal))
        return refuse_database(journal, status == SQLITE_OK ? SQLITE_CORRUPT : status, error);
    sqlite3_db_config(journal->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    journal->last_number = journal->promised_number =
        (guint64)query_number(journal, "SELECT value FROM facts WHERE key = 'numbers'");
    return true;
}

/* A layer that no row explains is an orphan, unless its row was deleted just before a crash. */
static bool sort_out_layers(const Journal *journal, GError **error)
{
    g_autoptr(GHashTable) needed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(sqlite3_stmt) row = prepare(journal, "SELECT layer, 0 FROM spent UNION ALL"
                                                   " SELECT layer, 1 FROM changes WHERE layer");
    int status = 0;
    while ((status = sqlite3_step(row)) == SQLITE_ROW)
        g_hash_table_insert(needed, g_strdup((const char *)sqlite3_column_text(row, 0)),
                            GINT_TO_POINTER(sqlite3_column_int(row, 1)));
    if (status != SQLITE_DONE)
        return refuse_database(journal, status, error);
    g_autoptr(GDir) directory = g_dir_open(journal->layers, 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *path = g_build_filename(journal->layers, name, NULL);
        gpointer is_needed = NULL;
        if (!g_hash_table_lookup_extended(needed, name, NULL, &is_needed)) {
            if (!orphans_adopt(journal->directory, path, error))
                return false;
        } else if (!is_needed) {
            unlink(path);
        }
    }
    return true;
}

Journal *journal_open(const char *directory, GError **error)
{
    g_autoptr(Journal) journal = g_new0(Journal, 1);
    journal->directory = g_strdup(directory);
    journal->layers = g_build_filename(directory, "layers", NULL);
    journal->reserve = g_build_filename(directory, "reserve", NULL);
    journal->lock = g_mkdir_with_parents(journal->layers, 0700) == 0
                        ? open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
                        : -1;
    if (journal->lock < 0 || flock(journal->lock, LOCK_EX | LOCK_NB) != 0) {
        g_set_error(error, G_IO_ERROR, errno == EWOULDBLOCK ? G_IO_ERROR_BUSY : G_IO_ERROR_FAILED,
                    "cannot use %s for the journal: %s", directory, g_strerror(errno));
        return NULL;
    }
    return open_database(journal, error) && sort_out_layers(journal, error)
               ? g_steal_pointer(&journal)
               : NULL;
}

void journal_close(Journal *journal)
{
    for (int i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(journal->statements[i]);
    sqlite3_close(journal->db);
    if (journal->lock >= 0)
        close(journal->lock);
    g_free(journal->directory);
    g_free(journal->layers);
    g_free(journal->reserve);
    g_free(journal);
}

const char *journal_directory(const Journal *journal)
{
    return journal->directory;
}

/* Binds `count` numbers from column `first` on. */
static void bind_numbers(sqlite3_stmt *statement, int first, const guint64 *numbers, int count)
{
    for (int i = 0; i < count; i++)
        sqlite3_bind_int64(statement, first + i, (gint64)numbers[i]);
}

#define BIND(statement, first, ...)                                                                \
    bind_numbers(statement, first, (guint64[]){__VA_ARGS__},                                       \
                 sizeof((guint64[]){__VA_ARGS__}) / sizeof(guint64))

/* As a blob, because names need not be UTF-8. */
static void bind_string(sqlite3_stmt *statement, int column, const char *text)
{
    sqlite3_bind_blob(statement, column, text, text ? (int)strlen(text) : 0, SQLITE_STATIC);
}

static char *column_string(sqlite3_stmt *row, int column)
{
    return g_strdup((const char *)sqlite3_column_text(row, column));
}

static guint64 column_number(sqlite3_stmt *row, int column)
{
    return (guint64)sqlite3_column_int64(row, column);
}

static int run(sqlite3_stmt *statement)
{
    int status = sqlite3_step(statement);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return status == SQLITE_DONE ? SQLITE_OK : status;
}

static int to_errno(const Journal *journal, int status)
{
    if (status == SQLITE_OK)
        return 0;
    int cause = sqlite3_system_errno(journal->db);
    return status == SQLITE_FULL || cause == ENOSPC ? -ENOSPC : cause == EDQUOT ? -EDQUOT : -EIO;
}

char *journal_get(Journal *journal, const char *key)
{
    g_autoptr(sqlite3_stmt) query = prepare(journal, "SELECT value FROM facts WHERE key = ?");
    sqlite3_bind_text(query, 1, key, -1, SQLITE_STATIC);
    return sqlite3_step(query) == SQLITE_ROW ? column_string(query, 0) : NULL;
}

int journal_set(Journal *journal, const char *key, const char *value)
{
    sqlite3_stmt *statement = journal->statements[value ? STORE_FACT : DELETE_FACT];
    sqlite3_bind_text(statement, 1, key, -1, SQLITE_STATIC);
    if (value)
        bind_string(statement, 2, value);
    return to_errno(journal, run(statement));
}

GStrv journal_list_keys(Journal *journal, const char *prefix)
{
    g_autoptr(GStrvBuilder) keys = g_strv_builder_new();
    g_autoptr(sqlite3_stmt) row =
        prepare(journal, "SELECT key FROM facts WHERE key >= ? ORDER BY key");
    sqlite3_bind_text(row, 1, prefix, -1, SQLITE_STATIC);
    while (sqlite3_step(row) == SQLITE_ROW) {
        g_autofree char *key = column_string(row, 0);
        if (!key || !g_str_has_prefix(key, prefix))
            break;
        g_strv_builder_add(keys, key);
    }
    return g_strv_builder_end(keys);
}

guint64 journal_count(Journal *journal)
{
    return (guint64)query_number(journal, "SELECT count(*) FROM changes");
}

GStrv journal_list_paths(Journal *journal, guint limit)
{
    g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
    g_autoptr(sqlite3_stmt) row =
        prepare(journal, "SELECT path FROM changes GROUP BY path ORDER BY min(number) LIMIT ?");
    BIND(row, 1, limit);
    while (sqlite3_step(row) == SQLITE_ROW) {
        g_autofree char *path = column_string(row, 0);
        g_strv_builder_add(paths, path ? change_shown_path(path) : "");
    }
    return g_strv_builder_end(paths);
}

guint64 journal_next_number(Journal *journal)
{
    return ++journal->last_number;
}

static char *layer_path(const Journal *journal, guint64 number)
{
    return g_strdup_printf("%s/%" G_GUINT64_FORMAT, journal->layers, number);
}

Layer *journal_new_layer(Journal *journal, guint64 keep)
{
    return layer_new(layer_path(journal, journal_next_number(journal)), keep);
}

static int store_base(Journal *journal, const Base *base)
{
    if (!base || !base->exists)
        return SQLITE_OK;
    const Attr *attr = &base->attr;
    sqlite3_stmt *statement = journal->statements[STORE_BASE];
    BIND(statement, 1, base->key, base->has_unseen_writes, attr->inode, attr->size,
         attr->mtime.tv_sec, attr->mtime.tv_nsec, attr->ctime.tv_sec, attr->ctime.tv_nsec,
         attr->device, attr->mode, attr->links, attr->access);
    bind_string(statement, 13, base->target);
    bind_string(statement, 14, base->digest);
    return run(statement);
}

static int store_change(Journal *journal, const Change *change)
{
    if (change->kind == CHANGE_LOCK)
        return SQLITE_OK;
    sqlite3_stmt *statement = journal->statements[STORE_CHANGE];
    BIND(statement, 1, change->number, change->kind,
         change->flags | (change->state == CHANGE_DELIVERED ? DELIVERED_FLAG : 0));
    bind_string(statement, 4, change->path);
    bind_string(statement, 5, change->source);
    BIND(statement, 6, change->mode, change->mtime.tv_sec, change->mtime.tv_nsec,
         change->subject ? change->subject->key : 0, change->victim ? change->victim->key : 0,
         change->made_at, change->batch);
    bind_string(statement, 13, change->work);
    BIND(statement, 14, change->error);
    bind_string(statement, 15, change->cause);
    BIND(statement, 21, change->arrived);
    const Layer *layer = change->layer;
    g_autoptr(GString) ranges = g_string_new(NULL);
    if (layer) {
        for (const Range *range = layer->sealed.items;
             range && range < layer->sealed.items + layer->sealed.count; range++)
            g_string_append_printf(ranges, "%" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT " ",
                                   range->start, range->end);
        BIND(statement, 16, g_ascii_strtoull(strrchr(layer->path, '/') + 1, NULL, 10), layer->keep,
             layer->size, layer->checksum);
        bind_string(statement, 20, ranges->str);
    }
    int status = run(statement);
    if (status == SQLITE_OK)
        status = journal_locks_store(journal->db, change);
    if (status == SQLITE_OK)
        status = store_base(journal, change->subject);
    return status == SQLITE_OK ? store_base(journal, change->victim) : status;
}

static int store_number(Journal *journal, const char *key, guint64 number)
{
    sqlite3_stmt *statement = journal->statements[STORE_FACT];
    sqlite3_bind_text(statement, 1, key, -1, SQLITE_STATIC);
    BIND(statement, 2, number);
    return run(statement);
}

/* Numbers are never used twice, even after a crash: a batch's number names its ledger. */
static int promise_numbers(Journal *journal, guint64 *promised)
{
    if (journal->last_number <= *promised)
        return SQLITE_OK;
    *promised = journal->last_number + PROMISED_NUMBERS;
    return store_number(journal, "numbers", *promised);
}

bool journal_missed_batch(Journal *journal, guint64 batch)
{
    if (batch <= (guint64)query_number(journal, "SELECT value FROM facts WHERE key = 'sent'"))
        return false;
    journal->last_number = MAX(journal->last_number, batch + PROMISED_NUMBERS);
    return true;
}

static int write_rows(Journal *journal, const JournalWrite *write)
{
    guint64 promised = journal->promised_number;
    int status = run(journal->statements[BEGIN]);
    if (!status && write->batch)
        status = execute(journal, "DELETE FROM spent");
    if (!status && write->batch)
        status = store_number(journal, "sent", write->batch);
    for (guint i = 0; write->deleted && i < write->deleted->len && !status; i++) {
        BIND(journal->statements[DELETE_CHANGE], 1, g_array_index(write->deleted, guint64, i));
        status = run(journal->statements[DELETE_CHANGE]);
    }
    for (guint i = 0; write->stored && i < write->stored->len && !status; i++)
        status = store_change(journal, write->stored->pdata[i]);
    for (guint i = 0; write->bases && i < write->bases->len && !status; i++)
        status = store_base(journal, write->bases->pdata[i]);
    for (guint i = 0; write->aliases && i < write->aliases->len && !status; i++) {
        const InodeAlias *alias = &g_array_index(write->aliases, InodeAlias, i);
        BIND(journal->statements[STORE_ALIAS], 1, alias->file, alias->shown);
        status = run(journal->statements[STORE_ALIAS]);
    }
    if (!status && write->bases)
        status =
            execute(journal, "DELETE FROM bases WHERE key NOT IN"
                             " (SELECT subject FROM changes UNION SELECT victim FROM changes)");
    if (!status && write->locks && write->locks->length)
        status = journal_locks_update(journal->db, write->locks);
    if (!status)
        status = promise_numbers(journal, &promised);
    if (!status)
        status = run(journal->statements[COMMIT]);
    int result = to_errno(journal, status);
    if (result)
        execute(journal, "ROLLBACK");
    else
        journal->promised_number = promised;
    return result;
}

static void keep_reserve(const Journal *journal)
{
    int fd = open(journal->reserve, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    if (posix_fallocate(fd, 0, RESERVE_BYTES) != 0)
        unlink(journal->reserve);
    close(fd);
}

int journal_write(Journal *journal, const JournalWrite *write)
{
    if (write->batch)
        execute(journal, "PRAGMA synchronous = FULL");
    int result = write_rows(journal, write);
    if (result == -ENOSPC || result == -EDQUOT) {
        if (write->frees_space)
            unlink(journal->reserve);
        /* After a checkpoint the log is written from its start, in space that it already has. */
        sqlite3_wal_checkpoint(journal->db, NULL);
        result = write_rows(journal, write);
    } else if (write->bases) {
        keep_reserve(journal);
    }
    if (write->batch)
        execute(journal, "PRAGMA synchronous = NORMAL");
    return result;
}

int journal_flush(Journal *journal)
{
    int result = disk_flush(journal->layers);
    return result ? result : to_errno(journal, sqlite3_wal_checkpoint(journal->db, NULL));
}

guint64 journal_find_alias(Journal *journal, guint64 file)
{
    sqlite3_stmt *query = journal->statements[FIND_ALIAS];
    BIND(query, 1, file);
    guint64 shown = sqlite3_step(query) == SQLITE_ROW ? column_number(query, 0) : 0;
    sqlite3_reset(query);
    return shown;
}

void journal_forget_files(Journal *journal)
{
    execute(journal, "DELETE FROM aliases; DELETE FROM facts WHERE key LIKE '%:%'");
}

static Base *load_base(Journal *journal, GHashTable *bases, guint64 key)
{
    Base *base = key ? g_hash_table_lookup(bases, &key) : NULL;
    if (key && !base) {
        base = g_new0(Base, 1);
        base->key = key;
        g_hash_table_add(bases, base);
        g_autoptr(sqlite3_stmt) row = prepare(journal, "SELECT * FROM bases WHERE key = ?");
        BIND(row, 1, key);
        base->exists = sqlite3_step(row) == SQLITE_ROW;
        base->has_unseen_writes = column_number(row, 1);
        base->target = column_string(row, 12);
        g_autofree char *digest = column_string(row, 13);
        g_strlcpy(base->digest, digest ? digest : "", sizeof base->digest);
        base->attr = (Attr){
            .inode = column_number(row, 2),
            .size = column_number(row, 3),
            .mtime = {sqlite3_column_int64(row, 4), sqlite3_column_int64(row, 5)},
            .ctime = {sqlite3_column_int64(row, 6), sqlite3_column_int64(row, 7)},
            .device = (guint32)column_number(row, 8),
            .mode = (guint32)column_number(row, 9),
            .links = (guint32)column_number(row, 10),
            .access = (guint32)column_number(row, 11),
        };
    }
    if (base)
        base->references++;
    return base;
}

static Layer *load_layer(Journal *journal, sqlite3_stmt *row)
{
    if (sqlite3_column_type(row, 15) == SQLITE_NULL)
        return NULL;
    Layer *layer = layer_new(layer_path(journal, column_number(row, 15)), column_number(row, 16));
    layer->size = column_number(row, 17);
    layer->checksum = column_number(row, 18);
    layer->preserved = true;
    g_autofree char *ranges = column_string(row, 19);
    for (char *at = ranges; at && g_ascii_isdigit(*at); at += *at == ' ') {
        guint64 start = g_ascii_strtoull(at, &at, 10);
        guint64 end = g_ascii_strtoull(at, &at, 10);
        ranges_add(&layer->written, start, MIN(end, layer->size));
    }
    ranges_assign(&layer->sealed, layer->written.items, layer->written.count);
    return layer;
}

static Change *load_change(Journal *journal, GHashTable *bases, sqlite3_stmt *row)
{
    Change *change = g_new(Change, 1);
    *change = (Change){
        .number = column_number(row, 0),
        .born = column_number(row, 0),
        .kind = (ChangeKind)column_number(row, 1),
        .flags = (ChangeFlags)column_number(row, 2) & ~DELIVERED_FLAG,
        .path = column_string(row, 3),
        .source = column_string(row, 4),
        .mode = (guint32)column_number(row, 5),
        .mtime = {sqlite3_column_int64(row, 6), sqlite3_column_int64(row, 7)},
        .subject = load_base(journal, bases, column_number(row, 8)),
        .victim = load_base(journal, bases, column_number(row, 9)),
        .made_at = sqlite3_column_int64(row, 10),
        .batch = column_number(row, 11),
        .work = column_string(row, 12),
        .error = sqlite3_column_int(row, 13),
        .cause = column_string(row, 14),
        .layer = load_layer(journal, row),
        .arrived = column_number(row, 20),
        .stored = true,
    };
    if (column_number(row, 2) & DELIVERED_FLAG)
        change->state = CHANGE_DELIVERED;
    else if (change->batch || change->error)
        change->state = change->batch ? CHANGE_SENT : CHANGE_HELD;
    if (change->layer)
        orphans_take_excess(journal->directory, change->layer, change->path);
    if (change->layer && !layer_is_intact(change->layer))
        change->flags |= CHANGE_DAMAGED;
    return change;
}

GPtrArray *journal_load(Journal *journal, GQueue *locks)
{
    GPtrArray *changes = g_ptr_array_new();
    g_autoptr(GHashTable) bases = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(sqlite3_stmt) row = prepare(journal, "SELECT * FROM changes ORDER BY number");
    while (sqlite3_step(row) == SQLITE_ROW)
        g_ptr_array_add(changes, load_change(journal, bases, row));
    journal_locks_load(journal->db, changes, locks);
    execute(journal, "DELETE FROM aliases WHERE (SELECT count(*) FROM aliases) > " MOST_ALIASES);
    keep_reserve(journal);
    return changes;
}
