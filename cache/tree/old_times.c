#include "cache/tree/old_times.h"

#include <string.h>

/* At about 100 bytes each. The oldest go first. */
#define MOST_RECORDS 100000
#define DIGEST_BYTES 32

struct OldTimes {
    GQueue records;
    GHashTable *by_file; /* from a record to its link */
};

static guint hash_record(gconstpointer record)
{
    return g_int64_hash(&((const TimesRecord *)record)->inode);
}

static gboolean equal_record(gconstpointer a, gconstpointer b)
{
    return memcmp(a, b, G_STRUCT_OFFSET(TimesRecord, ctime)) == 0;
}

OldTimes *old_times_new(void)
{
    return g_memdup2(&(OldTimes){.by_file = g_hash_table_new(hash_record, equal_record)},
                     sizeof(OldTimes));
}

void old_times_free(OldTimes *times)
{
    g_hash_table_destroy(times->by_file);
    g_queue_clear_full(&times->records, g_free);
    g_free(times);
}

TimesRecord *old_times_take(OldTimes *times, const TimesRecord *key)
{
    GList *link = g_hash_table_lookup(times->by_file, key);
    if (!link)
        return NULL;
    TimesRecord *record = link->data;
    g_hash_table_remove(times->by_file, record);
    g_queue_delete_link(&times->records, link);
    return record;
}

void old_times_put(OldTimes *times, const void *bytes)
{
    TimesRecord *record = g_memdup2(bytes, sizeof *record);
    g_free(old_times_take(times, record));
    if (times->records.length >= MOST_RECORDS)
        g_free(old_times_take(times, times->records.head->data));
    g_queue_push_tail(&times->records, record);
    g_hash_table_insert(times->by_file, record, times->records.tail);
}

void old_times_load(OldTimes *times, const char *path)
{
    g_autofree char *bytes = NULL;
    gsize size = 0;
    if (!g_file_get_contents(path, &bytes, &size, NULL) || size < DIGEST_BYTES)
        return;
    size -= DIGEST_BYTES;
    g_autofree char *digest = g_compute_checksum_for_data(G_CHECKSUM_MD5, (guchar *)bytes, size);
    if (memcmp(digest, bytes + size, DIGEST_BYTES) != 0)
        return;
    for (gsize at = 0; at + sizeof(TimesRecord) <= size; at += sizeof(TimesRecord))
        old_times_put(times, bytes + at);
}

void old_times_save(const OldTimes *times, const char *path)
{
    g_autoptr(GString) bytes = g_string_new(NULL);
    for (const GList *item = times->records.head; item; item = item->next)
        g_string_append_len(bytes, item->data, sizeof(TimesRecord));
    g_autofree char *digest =
        g_compute_checksum_for_data(G_CHECKSUM_MD5, (guchar *)bytes->str, bytes->len);
    g_string_append(bytes, digest);
    g_file_set_contents_full(path, bytes->str, (gssize)bytes->len, G_FILE_SET_CONTENTS_CONSISTENT,
                             0600, NULL);
}
