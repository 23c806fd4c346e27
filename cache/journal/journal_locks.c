#include "cache/journal/journal_locks.h"

/* In the column of the mode. */
#define NO_LOG_BIT G_GUINT64_CONSTANT(4)

static sqlite3_stmt *prepare_with(sqlite3 *db, const char *sql, const guint64 *numbers, int count)
{
    sqlite3_stmt *statement = NULL;
    sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
    for (int i = 0; i < count; i++)
        sqlite3_bind_int64(statement, i + 1, (gint64)numbers[i]);
    return statement;
}

static int run_once(sqlite3_stmt *statement)
{
    sqlite3_step(statement);
    return sqlite3_finalize(statement);
}

static int store_lock(sqlite3 *db, const Lock *lock)
{
    const Attr *file = &lock->version;
    guint64 numbers[] = {lock->token,
                         lock->is_flock,
                         lock->mode | (lock->expects_no_log ? NO_LOG_BIT : 0),
                         file->mode,
                         file->device,
                         file->inode,
                         file->size,
                         (guint64)file->mtime.tv_sec,
                         (guint64)file->mtime.tv_nsec};
    sqlite3_stmt *statement =
        prepare_with(db, "REPLACE INTO locks VALUES (?1, ?2, ?3, ?10, ?4, ?5, ?6, ?7, ?8, ?9)",
                     numbers, G_N_ELEMENTS(numbers));
    sqlite3_bind_blob(statement, 10, lock->path, (int)strlen(lock->path), SQLITE_STATIC);
    return run_once(statement);
}

int journal_locks_store(sqlite3 *db, const Change *change)
{
    int status = SQLITE_OK;
    for (const GSList *item = change->locks; item && !status; item = item->next) {
        const Lock *lock = item->data;
        status = store_lock(db, lock);
        if (!status)
            status = run_once(prepare_with(db, "REPLACE INTO locked VALUES (?, ?)",
                                           (guint64[]){change->number, lock->token}, 2));
    }
    return status;
}

int journal_locks_update(sqlite3 *db, const GQueue *locks)
{
    int status = SQLITE_OK;
    for (const GList *item = locks->head; item && !status; item = item->next) {
        if (((const Lock *)item->data)->followed_at)
            status = store_lock(db, item->data);
    }
    return status
               ? status
               : sqlite3_exec(db,
                              "DELETE FROM locked WHERE number NOT IN (SELECT number FROM changes);"
                              "DELETE FROM locks WHERE token NOT IN (SELECT token FROM locked)",
                              NULL, NULL, NULL);
}

static guint64 column(sqlite3_stmt *row, int index)
{
    return (guint64)sqlite3_column_int64(row, index);
}

static Lock *load_lock(sqlite3_stmt *row, GQueue *all)
{
    const char *path = (const char *)sqlite3_column_text(row, 3);
    Lock *lock = lock_new(all, column(row, 0), column(row, 1), path ? path : "");
    lock->expects_no_log = column(row, 2) & NO_LOG_BIT;
    lock->mode =
        (column(row, 2) & ~NO_LOG_BIT) == LOCK_MODE_SHARED ? LOCK_MODE_SHARED : LOCK_MODE_EXCLUSIVE;
    lock->version = (Attr){.mode = (guint32)column(row, 4),
                           .device = (guint32)column(row, 5),
                           .inode = column(row, 6),
                           .size = column(row, 7),
                           .mtime = {sqlite3_column_int64(row, 8), sqlite3_column_int64(row, 9)}};
    /* Even if the sandbox has it, it may have lapsed and been taken again just before the crash. */
    lock_note_lapse(lock);
    return lock;
}

void journal_locks_load(sqlite3 *db, const GPtrArray *changes, GQueue *all)
{
    /* A change starts with its number, and a lock with its token. */
    g_autoptr(GHashTable) by_number = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GHashTable) by_token =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, (GDestroyNotify)lock_unref, NULL);
    for (guint i = 0; i < changes->len; i++)
        g_hash_table_add(by_number, changes->pdata[i]);
    g_autoptr(sqlite3_stmt) row =
        prepare_with(db, "SELECT locks.*, number FROM locks JOIN locked USING (token)", NULL, 0);
    while (sqlite3_step(row) == SQLITE_ROW) {
        Change *change = g_hash_table_lookup(by_number, &(guint64){column(row, 10)});
        Lock *lock = g_hash_table_lookup(by_token, &(guint64){column(row, 0)});
        if (!lock)
            g_hash_table_add(by_token, lock = load_lock(row, all));
        if (change)
            change_add_lock(change, lock);
    }
}
