#include "cache/write/shown.h"

#include <string.h>

/* A name shares its slot with others, so this bounds the memory. */
#define SLOTS 4096
/* Covers a program's waits for the mount between its look and its change. */
#define MEMORY (60 * G_TIME_SPAN_SECOND)

typedef struct {
    guint64 key; /* of the name */
    gint64 at;
    guint64 node_id; /* zero if the name was missing */
    guint64 inode, size;
    struct timespec mtime;
    guint32 edits;
    guint32 evictions; /* from its directory */
    pid_t process;
    bool was_read; /* as opposed to only looked up */
} Look;

struct Shown {
    Look looks[SLOTS];
};

Shown *shown_new(void)
{
    return g_new0(Shown, 1);
}

void shown_free(Shown *shown)
{
    g_free(shown);
}

/* FNV-1a. */
static guint64 key_of(const Node *parent, const char *name)
{
    const guint64 prime = G_GUINT64_CONSTANT(0x100000001b3);
    guint64 key = (G_GUINT64_CONSTANT(0xcbf29ce484222325) ^ parent->id) * prime;
    for (; *name; name++)
        key = (key ^ (guchar)*name) * prime;
    return key ^ (key >> 32);
}

static const Look *find_look(const Shown *shown, const Entry *entry)
{
    guint64 key = key_of(entry->parent, entry->name);
    const Look *look = &shown->looks[key % SLOTS];
    return look->at && look->key == key && g_get_monotonic_time() - look->at < MEMORY ? look : NULL;
}

static Look *store_look(Shown *shown, const Node *parent, const char *name, const Node *file,
                        pid_t process)
{
    guint64 key = key_of(parent, name);
    Look *look = &shown->looks[key % SLOTS];
    *look = (Look){.key = key,
                   .at = g_get_monotonic_time(),
                   .evictions = parent->directory->evictions,
                   .process = process};
    if (!file)
        return look;
    look->node_id = file->id;
    /* A pending save may give the file another inode. */
    look->inode = file->base ? 0 : file->attr.inode;
    look->size = file->attr.size;
    look->mtime = file->attr.mtime;
    look->edits = file->edits;
    return look;
}

/* A file comes back as another node when it is joined with its other links, or after an eviction.
 * By then changes of ours may have altered it, so nothing can be told. */
static bool is_same_version(const Look *look, const Entry *entry)
{
    const Node *file = entry->node;
    if (look->node_id == file->id)
        return look->edits == file->edits;
    if (look->node_id && look->evictions != entry->parent->directory->evictions)
        return true;
    return look->node_id && (!look->inode || look->inode == file->attr.inode) &&
           look->size == file->attr.size && time_equal(look->mtime, file->attr.mtime);
}

static bool is_behind(const Shown *shown, const Entry *entry)
{
    const Look *look = S_ISREG(entry->node->attr.mode) ? find_look(shown, entry) : NULL;
    return look && !is_same_version(look, entry);
}

void shown_note_lookup(Shown *shown, const Node *parent, const char *name, pid_t process)
{
    const Node *node = tree_child(parent, name);
    const Look *former = node ? find_look(shown, tree_entry(parent, name)) : NULL;
    bool was_read = former && former->was_read;
    if (!node || !is_behind(shown, tree_entry(parent, name)))
        store_look(shown, parent, name, node, process)->was_read = was_read;
}

void shown_note_missing(Shown *shown, const Entry *entry, pid_t process)
{
    store_look(shown, entry->parent, entry->name, NULL, process);
}

void shown_note_unseen_look(Shown *shown, const Entry *entry)
{
    /* A look that we saw is worth more than a guess. */
    const Look *other = &shown->looks[key_of(entry->parent, entry->name) % SLOTS];
    if (!other->at || !other->process || g_get_monotonic_time() - other->at >= MEMORY)
        store_look(shown, entry->parent, entry->name, NULL, 0);
}

void shown_note_file(Shown *shown, const Node *file, pid_t process)
{
    for (const Entry *entry = file->names; entry; entry = entry->next_name)
        store_look(shown, entry->parent, entry->name, file, process)->was_read = true;
}

bool shown_has_unseen_writes(const Shown *shown, const Node *file)
{
    for (const Entry *entry = file->names; entry; entry = entry->next_name) {
        if (is_behind(shown, entry))
            return true;
    }
    return false;
}

bool shown_was_read(const Shown *shown, const Node *file)
{
    const Look *look = file->names ? find_look(shown, file->names) : NULL;
    return look && look->was_read;
}

void shown_forget(Shown *shown, const Entry *entry)
{
    const Look *look = find_look(shown, entry);
    if (look)
        shown->looks[look->key % SLOTS].at = 0;
}

void shown_forget_process(Shown *shown, pid_t process)
{
    for (Look *look = shown->looks; look < shown->looks + SLOTS; look++) {
        if (look->process == process || !look->process)
            look->at = 0;
    }
}

void shown_forget_all(Shown *shown)
{
    memset(shown->looks, 0, sizeof shown->looks);
}
