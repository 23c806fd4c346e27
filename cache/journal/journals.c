#include "cache/journal/journals.h"
#include "cache/journal/orphans.h"

#include <fcntl.h>
#include <gio/gio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define MOST_PATHS_NAMED 20

static char *state_directory(void)
{
    return g_build_filename(g_get_user_state_dir(), "islofs", NULL);
}

int journals_lock(void)
{
    g_autofree char *state = state_directory();
    int fd = open(state, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        flock(fd, LOCK_EX);
    return fd;
}

void journals_unlock(int lock)
{
    if (lock >= 0)
        close(lock);
}

/* The journals' folders are named SANDBOX.HASH.N, where the hash is of the directory. */
static char *folder_prefix(const char *sandbox, const char *directory)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, directory, -1);
    return g_strdup_printf("%s.%.8s.", sandbox, hash);
}

static int compare_paths(gconstpointer a, gconstpointer b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static GPtrArray *list_folders(const char *prefix)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *state = state_directory();
    g_autoptr(GDir) directory = g_dir_open(state, 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *layers = g_build_filename(state, name, "layers", NULL);
        if (g_str_has_prefix(name, prefix) && g_file_test(layers, G_FILE_TEST_EXISTS))
            g_ptr_array_add(paths, g_build_filename(state, name, NULL));
    }
    g_ptr_array_sort(paths, compare_paths);
    return paths;
}

static bool is_busy(const GError *error)
{
    return g_error_matches(error, G_IO_ERROR, G_IO_ERROR_BUSY);
}

bool journals_check(const char *sandbox, const char *directory, GError **error)
{
    G_GNUC_UNUSED g_auto(JournalsLock) lock = journals_lock();
    g_autofree char *prefix = folder_prefix(sandbox, directory);
    g_autoptr(GPtrArray) paths = list_folders(prefix);
    for (guint i = 0; i < paths->len; i++) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(Journal) journal = journal_open(paths->pdata[i], &failure);
        if (!journal && !is_busy(failure)) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }
    }
    return true;
}

static bool fact_is(Journal *journal, const char *key, const char *value)
{
    g_autofree char *fact = journal_get(journal, key);
    return g_strcmp0(fact, value) == 0;
}

static bool is_same_sandbox(Journal *journal, const JournalOwner *owner)
{
    bool both_have_ids = owner->id && !fact_is(journal, "id", NULL);
    bool has_fingerprint = fact_is(journal, "fingerprint", owner->fingerprint) ||
                           fact_is(journal, "fingerprint", owner->former_fingerprint);
    return fact_is(journal, "directory", owner->directory) &&
           (both_have_ids ? fact_is(journal, "id", owner->id) : has_fingerprint);
}

/* Negative for a journal that must be left alone. */
static int preference(Journal *journal, const JournalOwner *owner)
{
    bool has_changes = journal_count(journal) > 0;
    if (!is_same_sandbox(journal, owner))
        return has_changes ? -1 : 0;
    return 1 + 2 * has_changes + fact_is(journal, "mountpoint", owner->mountpoint);
}

static Journal *open_new_folder(const char *prefix, GError **error)
{
    g_autofree char *state = state_directory();
    for (guint number = 1;; number++) {
        g_autofree char *path = g_strdup_printf("%s/%s%u", state, prefix, number);
        g_autoptr(GError) failure = NULL;
        g_autoptr(Journal) journal = journal_open(path, &failure);
        if (journal && !journal_count(journal))
            return g_steal_pointer(&journal);
        if (!journal && !is_busy(failure)) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
    }
}

static int record_owner(Journal *journal, const JournalOwner *owner)
{
    bool same = is_same_sandbox(journal, owner);
    int result = same ? 0 : journal_set(journal, "work", NULL);
    if (!same)
        journal_forget_files(journal);
    if (!result && (owner->id || !same))
        result = journal_set(journal, "id", owner->id);
    const char *facts[][2] = {{"sandbox", owner->sandbox},
                              {"directory", owner->directory},
                              {"mountpoint", owner->mountpoint},
                              {"fingerprint", owner->fingerprint}};
    for (gsize i = 0; i < G_N_ELEMENTS(facts) && !result; i++)
        result = journal_set(journal, facts[i][0], facts[i][1]);
    return result;
}

/* For whoever cannot open the database: while it is in use, or once it is damaged. */
static void write_owner_file(const Journal *journal, const JournalOwner *owner)
{
    g_autofree char *path = g_build_filename(journal_directory(journal), "owner", NULL);
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "%s%c%s%c%s", owner->sandbox, 0, owner->directory, 0, owner->mountpoint);
    g_file_set_contents_full(path, text->str, (gssize)text->len, G_FILE_SET_CONTENTS_CONSISTENT,
                             0600, NULL);
}

static void read_owner_file(Leftover *leftover)
{
    g_autofree char *path = g_build_filename(leftover->path, "owner", NULL);
    g_autofree char *text = NULL;
    gsize size = 0;
    g_file_get_contents(path, &text, &size, NULL);
    char **fields[] = {&leftover->sandbox, &leftover->directory, &leftover->mountpoint};
    for (gsize i = 0, at = 0; i < G_N_ELEMENTS(fields) && at < size;
         i++, at += strlen(text + at) + 1) {
        if (!*fields[i])
            *fields[i] = g_strdup(text + at);
    }
}

Journal *journals_claim(const JournalOwner *owner, GError **error)
{
    G_GNUC_UNUSED g_auto(JournalsLock) lock = journals_lock();
    g_autofree char *prefix = folder_prefix(owner->sandbox, owner->directory);
    g_autoptr(GPtrArray) paths = list_folders(prefix);
    g_autoptr(Journal) best = NULL;
    int best_preference = -1;
    for (guint i = 0; i < paths->len; i++) {
        g_autoptr(Journal) journal = journal_open(paths->pdata[i], NULL);
        int found = journal ? preference(journal, owner) : -1;
        if (found > best_preference) {
            g_clear_pointer(&best, journal_close);
            best = g_steal_pointer(&journal);
            best_preference = found;
        }
    }
    if (!best)
        best = open_new_folder(prefix, error);
    int result = best ? record_owner(best, owner) : 0;
    if (result) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED, "cannot write the journal in %s: %s",
                    journal_directory(best), g_strerror(-result));
        return NULL;
    }
    if (best)
        write_owner_file(best, owner);
    return g_steal_pointer(&best);
}

static void leftover_free(gpointer data)
{
    Leftover *leftover = data;
    g_free(leftover->path);
    g_free(leftover->sandbox);
    g_free(leftover->directory);
    g_free(leftover->mountpoint);
    g_free(leftover->problem);
    g_strfreev(leftover->paths);
    g_ptr_array_unref(leftover->orphans);
    g_free(leftover);
}

GPtrArray *journals_list_leftovers(void)
{
    G_GNUC_UNUSED g_auto(JournalsLock) lock = journals_lock();
    GPtrArray *leftovers = g_ptr_array_new_with_free_func(leftover_free);
    g_autoptr(GPtrArray) paths = list_folders("");
    for (guint i = 0; i < paths->len; i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Journal) journal = journal_open(paths->pdata[i], &error);
        g_autoptr(GPtrArray) orphans = orphans_list(paths->pdata[i]);
        if (!orphans->len && (journal ? !journal_count(journal) : is_busy(error)))
            continue;
        Leftover *leftover = g_new0(Leftover, 1);
        leftover->orphans = g_steal_pointer(&orphans);
        leftover->path = g_strdup(paths->pdata[i]);
        if (journal) {
            leftover->sandbox = journal_get(journal, "sandbox");
            leftover->directory = journal_get(journal, "directory");
            leftover->mountpoint = journal_get(journal, "mountpoint");
            leftover->changes = journal_count(journal);
            leftover->paths = journal_list_paths(journal, MOST_PATHS_NAMED);
        } else if (!is_busy(error)) {
            leftover->problem = g_strdup(error->message);
            leftover->is_damaged = error->code == G_IO_ERROR_INVALID_DATA;
        }
        read_owner_file(leftover);
        g_ptr_array_add(leftovers, leftover);
    }
    return leftovers;
}

char *journals_cache_directory(const Journal *journal)
{
    /* Two state directories may share one cache directory, so the journal's name is not enough. */
    g_autofree char *name = g_path_get_basename(journal_directory(journal));
    g_autofree char *hash =
        g_compute_checksum_for_string(G_CHECKSUM_SHA256, journal_directory(journal), -1);
    return g_strdup_printf("%s/islofs/%s.%.8s", g_get_user_cache_dir(), name, hash);
}
