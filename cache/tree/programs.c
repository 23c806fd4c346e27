#include "cache/tree/programs.h"

#include <string.h>

bool programs_is_lock(const char *name)
{
    return g_str_has_suffix(name, ".lock");
}

bool programs_is_git_lock(const Entry *entry)
{
    return programs_is_lock(entry->name) && programs_git_directory(entry->parent);
}

char *programs_lock_for(const char *name)
{
    return g_strconcat(g_str_equal(name, PROGRAMS_PACKED_REFS ".new") ? PROGRAMS_PACKED_REFS : name,
                       ".lock", NULL);
}

char *programs_locked_by(const char *lock)
{
    return g_strndup(lock, strlen(lock) - strlen(".lock"));
}

static bool is_named(const Node *directory, const char *name)
{
    return directory->names && g_str_equal(directory->names->name, name);
}

/* Folders of refs and logs have a HEAD too. */
static bool looks_like_git_directory(const Node *directory)
{
    return tree_child(directory, "HEAD") &&
           ((tree_child(directory, "commondir") && tree_child(directory, "gitdir")) ||
            (tree_child(directory, "objects") && tree_child(directory, "refs")));
}

/* Those of worktrees and submodules lie inside another. A bare one may hold its own checkouts. */
Node *programs_git_directory(const Node *directory)
{
    Node *inner = NULL;
    bool is_checkout = false;
    for (const Entry *entry = directory->names; entry; entry = entry->parent->names) {
        Node *node = entry->node;
        if (is_named(node, ".git"))
            return inner ? inner : node;
        if (!inner && looks_like_git_directory(node))
            inner = node;
        is_checkout |= !inner && tree_child(node, ".git");
    }
    return is_checkout ? NULL : inner;
}

GitLockKind programs_git_lock_kind(const Node *parent, const char *name)
{
    static const char *const SHARED[] = {"index.lock",           "HEAD.lock",   "packed-refs.lock",
                                         "config.lock",          "gc.pid.lock", "shallow.lock",
                                         "config.worktree.lock", NULL};
    static const char *const SCRATCH[] = {"rebase-merge", "rebase-apply", "sequencer", NULL};
    const Node *git = programs_is_lock(name) ? programs_git_directory(parent) : NULL;
    if (!git)
        return GIT_LOCK_NONE;
    if (parent == git)
        return g_strv_contains(SHARED, name) ? GIT_LOCK_GUARD : GIT_LOCK_SCRATCH;
    while (parent->names->parent != git)
        parent = parent->names->parent;
    if (is_named(parent, "refs") || is_named(parent, "logs"))
        return GIT_LOCK_GUARD;
    bool is_maintenance = is_named(parent, "objects") && g_str_equal(name, "maintenance.lock");
    return is_maintenance || g_strv_contains(SCRATCH, parent->names->name) ? GIT_LOCK_SCRATCH
                                                                           : GIT_LOCK_NONE;
}

bool programs_is_git_index(const Entry *entry)
{
    return entry && g_str_equal(entry->name, "index") && entry->node &&
           S_ISREG(entry->node->attr.mode) &&
           programs_git_directory(entry->parent) == entry->parent;
}

/* See gitformat-index(5). An entry starts with its stat data, in the middle of which is the mode.
 */
enum {
    INDEX_VERSION = 4,
    INDEX_COUNT = 8,
    INDEX_HEADER = 12,
    ENTRY_MODE = 24,
    ENTRY_STAT = 40,
    ENTRY_IS_EXTENDED = 0x40,
    SHA1_BYTES = 20,
    SHA256_BYTES = 32,
};

static guint32 read_number(const guint8 *bytes)
{
    guint32 number = 0;
    memcpy(&number, bytes, sizeof number);
    return GUINT32_FROM_BE(number);
}

/* Zero if the entry does not end within `room`. */
static gsize measure_entry(const guint8 *entry, gsize room, gsize hash, guint32 version)
{
    gsize name = ENTRY_STAT + hash + 2;
    if (name >= room)
        return 0;
    name += entry[ENTRY_STAT + hash] & ENTRY_IS_EXTENDED ? 2 : 0;
    /* Version 4 has a number before the name, and no padding after it. */
    for (bool goes_on = version == 4; goes_on && name < room; name++)
        goes_on = entry[name] & 0x80;
    const guint8 *end = name < room ? memchr(entry + name, 0, room - name) : NULL;
    gsize length = end ? (gsize)(end + 1 - entry) : 0;
    length = version == 4 ? length : (length + 7) / 8 * 8;
    return length <= room ? length : 0;
}

static bool same_but_for_stats(const guint8 *one, const guint8 *other, gsize size, gsize hash)
{
    if (size < INDEX_HEADER + hash || memcmp(one, "DIRC", 4) != 0 ||
        memcmp(one, other, INDEX_HEADER) != 0)
        return false;
    gsize end = size - hash;
    gsize at = INDEX_HEADER;
    for (guint32 left = read_number(one + INDEX_COUNT); left; left--) {
        gsize length = measure_entry(one + at, end - at, hash, read_number(one + INDEX_VERSION));
        if (!length || read_number(one + at + ENTRY_MODE) != read_number(other + at + ENTRY_MODE) ||
            memcmp(one + at + ENTRY_STAT, other + at + ENTRY_STAT, length - ENTRY_STAT) != 0)
            return false;
        at += length;
    }
    return memcmp(one + at, other + at, end - at) == 0;
}

static bool ends_in_sha256(const guint8 *bytes, gsize size)
{
    guint8 sum[SHA256_BYTES];
    gsize length = sizeof sum;
    if (size < length)
        return false;
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(checksum, bytes, (gssize)(size - length));
    g_checksum_get_digest(checksum, sum, &length);
    return memcmp(sum, bytes + size - length, length) == 0;
}

bool programs_same_git_index(GBytes *one, GBytes *other)
{
    gsize size = 0;
    const guint8 *a = g_bytes_get_data(one, &size);
    const guint8 *b = g_bytes_get_data(other, NULL);
    return size == g_bytes_get_size(other) &&
           same_but_for_stats(a, b, size, ends_in_sha256(a, size) ? SHA256_BYTES : SHA1_BYTES);
}

const char *programs_pointer_prefix(const Entry *entry)
{
    if (g_str_equal(entry->name, ".git"))
        return "gitdir: ";
    const Entry *above = entry->parent->names;
    return g_str_equal(entry->name, "gitdir") && above && is_named(above->parent, "worktrees")
               ? ""
               : NULL;
}

/* A bare repository may have any name. Before anything is listed, only its refs give it away. */
static const char *find_bare_refs(const char *path, const Entry *entry)
{
    const char *refs = strstr(path, "/refs/");
    bool is_ref =
        refs && (g_str_has_prefix(refs, "/refs/heads/") || g_str_has_prefix(refs, "/refs/tags/") ||
                 (entry && programs_git_directory(entry->parent)));
    return is_ref ? refs : NULL;
}

char *programs_conflict_place(const char *path, const Entry *entry)
{
    const char *git = strstr(path, "/.git/");
    const char *inside = git ? git : find_bare_refs(path, entry);
    if (!inside)
        return g_strdup(path);
    g_autofree char *name = g_strdelimit(g_strdup(inside + (git ? 2 : 1)), "/", '_');
    return g_strdup_printf("%.*s/%s", (int)(inside - path), path, name);
}

bool programs_is_expendable(const char *path, const Entry *entry)
{
    static const char *const NAMES[] = {"COMMIT_EDITMSG", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE",
                                        NULL};
    return g_strv_contains(NAMES, strrchr(path, '/') + 1) &&
           (strstr(path, "/.git/") || (entry && tree_child(entry->parent, "HEAD")));
}

bool programs_is_backup(const char *name)
{
    return g_str_has_suffix(name, "~");
}

bool programs_ends_save(const char *from, const char *to)
{
    return strstr(from, to) && !g_str_equal(from, to);
}

bool programs_is_set_apart(const Entry *entry)
{
    const Entry *above = entry->parent->names;
    return g_str_equal(entry->name, ".git") || g_str_equal(entry->name, "node_modules") ||
           (g_str_equal(entry->name, "objects") && above && g_str_equal(above->name, ".git"));
}

Node *programs_pointed_into(const Entry *file)
{
    const Node *repository = programs_git_directory(file->parent);
    Node *objects = repository ? tree_child(repository, "objects") : NULL;
    for (const Entry *above = file; above; above = above->parent->names) {
        if (above->node == objects)
            return NULL;
    }
    return objects && objects->directory ? objects : NULL;
}

char *programs_database_of(const char *name)
{
    const char *suffix = strrchr(name, '-');
    bool is_log =
        suffix && g_strv_contains((const char *[]){"-wal", "-shm", "-journal", NULL}, suffix);
    return is_log ? g_strndup(name, (gsize)(suffix - name)) : NULL;
}
