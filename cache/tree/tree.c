#include "cache/tree/tree.h"

#include <string.h>

#define ROOT_ID 1
/* How well the sandbox's clock is known, in seconds. */
#define CLOCK_DOUBT 5
/* What malloc and the hash tables add to each record. */
#define NODE_BYTES (sizeof(Node) + 72)
#define ENTRY_BYTES (sizeof(Entry) + 48)
#define DIRECTORY_BYTES (sizeof(Directory) + 320)

struct Tree {
    Store *store;
    Node *root;
    OldTimes *times;
    gint64 clock_offset;
    GHashTable *by_id, *by_file;
    GHashTable *nameless; /* nodes that only the kernel's lookups keep */
    GQueue by_use;
    TreeObserver observer;
    guint64 capacity, used, last_id, tick;
    guint64 entered[TREE_LAST_ENTERED]; /* ids, the latest first */
};

static guint hash_file(gconstpointer key)
{
    const Attr *attr = &((const Node *)key)->attr;
    return (guint)(attr->inode ^ (attr->inode >> 32) ^ attr->device);
}

static gboolean equal_file(gconstpointer a, gconstpointer b)
{
    return attr_same_file(&((const Node *)a)->attr, &((const Node *)b)->attr);
}

static gsize node_cost(const Node *node)
{
    return NODE_BYTES + (node->directory ? DIRECTORY_BYTES : 0) +
           (node->target ? strlen(node->target) : 0);
}

Tree *tree_new(Store *store, guint64 capacity)
{
    Tree *tree = g_new0(Tree, 1);
    tree->store = store;
    tree->capacity = capacity;
    /* A node starts with its id, so both tables are sets of nodes. */
    tree->by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
    tree->by_file = g_hash_table_new(hash_file, equal_file);
    tree->nameless = g_hash_table_new(NULL, NULL);
    tree->times = old_times_new();
    tree->last_id = ROOT_ID - 1;
    tree->root = tree_add_node(tree, &(Attr){.mode = S_IFDIR | 0700, .links = 1}, NULL);
    return tree;
}

static void free_records(Node *node)
{
    if (node->directory)
        g_hash_table_destroy(node->directory->entries);
    g_clear_pointer(&node->content, content_free);
    g_free(node->directory);
    g_free(node->target);
    g_free(node->home);
    g_free(node);
}

void tree_free(Tree *tree)
{
    g_list_free_full(g_hash_table_get_keys(tree->by_id), (GDestroyNotify)free_records);
    g_hash_table_destroy(tree->by_id);
    g_hash_table_destroy(tree->by_file);
    g_hash_table_destroy(tree->nameless);
    old_times_free(tree->times);
    g_free(tree);
}

void tree_set_clock_offset(Tree *tree, gint64 offset)
{
    tree->clock_offset = offset;
}

void tree_note_own_change(Tree *tree, Node *directory, guint64 tick)
{
    directory->directory->own_change_until = time(NULL) + tree->clock_offset + CLOCK_DOUBT;
    directory->directory->own_change_tick = tick;
}

OldTimes *tree_old_times(const Tree *tree)
{
    return tree->times;
}

void tree_remember_times(Tree *tree, const Node *node)
{
    gint64 own_change_until = node->directory ? node->directory->own_change_until : 0;
    if ((node->changed_at.tv_sec || own_change_until) && node->attr.inode && !node->unlinked)
        old_times_put(tree->times,
                      &(TimesRecord){node->attr.inode, node->attr.device, node->attr.ctime,
                                     node_ctime(node), node->attr.mtime, own_change_until});
}

void tree_recall_times(Tree *tree, Node *node)
{
    g_autofree TimesRecord *record =
        old_times_take(tree->times, &(TimesRecord){node->attr.inode, node->attr.device});
    if (!record)
        return;
    bool has_own_change = node->directory && node->attr.ctime.tv_sec <= record->own_change_until;
    /* A zero is for a file that has lost another name, which moved its ctime unseen. */
    bool is_unmoved = record->ctime.tv_sec
                          ? time_equal(record->ctime, node->attr.ctime)
                          : time_equal(record->mtime, node->attr.mtime) &&
                                node->attr.ctime.tv_sec <= record->changed_at.tv_sec + CLOCK_DOUBT;
    if (!has_own_change && !is_unmoved)
        return;
    node->changed_at = record->changed_at;
    if (node->directory)
        node->attr.mtime = record->mtime;
}

void tree_each(const Tree *tree, GFunc visit, gpointer data)
{
    g_autoptr(GList) nodes = g_hash_table_get_keys(tree->by_id);
    g_list_foreach(nodes, visit, data);
}

guint64 tree_used(const Tree *tree)
{
    return tree->used;
}

guint64 tree_capacity(const Tree *tree)
{
    return tree->capacity;
}

guint64 tree_tick(Tree *tree)
{
    return ++tree->tick;
}

void tree_set_observer(Tree *tree, TreeObserver observer)
{
    tree->observer = observer;
}

void tree_outdate_attributes(const Tree *tree, Node *node)
{
    if (node && (node->in_kernel || (node->directory && node->directory->kernel_listing)) &&
        tree->observer.attributes)
        tree->observer.attributes(node, tree->observer.data);
}

void tree_outdate_bytes(const Tree *tree, const Node *file)
{
    if (file->open && tree->observer.bytes)
        tree->observer.bytes(file, tree->observer.data);
}

Node *tree_root(const Tree *tree)
{
    return tree->root;
}

Node *tree_find(const Tree *tree, guint64 id)
{
    return g_hash_table_lookup(tree->by_id, &id);
}

Node *tree_find_file(const Tree *tree, const Attr *attr)
{
    return g_hash_table_lookup(tree->by_file, &(Node){.attr = *attr});
}

static void unidentify(Tree *tree, Node *node)
{
    if (g_hash_table_lookup(tree->by_file, node) == node)
        g_hash_table_remove(tree->by_file, node);
}

void tree_identify(Tree *tree, Node *node, guint64 inode, guint32 device)
{
    unidentify(tree, node);
    node->attr.inode = inode;
    node->attr.device = device;
    /* A symlink is judged by its depth, so its names must never share a node. */
    if (inode && !S_ISLNK(node->attr.mode))
        g_hash_table_add(tree->by_file, node);
}

Node *tree_add_node(Tree *tree, const Attr *attr, const char *target)
{
    Node *node = g_new(Node, 1);
    *node = (Node){.id = ++tree->last_id, .attr = *attr};
    if (S_ISLNK(attr->mode))
        node->target = g_strdup(target);
    if (S_ISDIR(attr->mode)) {
        node->directory = g_new0(Directory, 1);
        node->directory->entries = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    }
    tree->used += node_cost(node);
    g_hash_table_add(tree->by_id, node);
    tree_identify(tree, node, attr->inode, attr->device);
    tree_recall_times(tree, node);
    return node;
}

static void leave_use_queue(Tree *tree, Directory *directory)
{
    if (directory->use.data)
        g_queue_unlink(&tree->by_use, &directory->use);
    directory->use.data = NULL;
}

static void remove_entry(Tree *tree, Entry *entry);

static void remove_entries(Tree *tree, Node *directory, guint64 tick)
{
    g_autoptr(GList) entries = g_hash_table_get_values(directory->directory->entries);
    for (GList *item = entries; item; item = item->next)
        tree_drop_entry(tree, item->data, tick);
}

static void free_node(Tree *tree, Node *node)
{
    if (node->directory) {
        node->holds++;
        remove_entries(tree, node, G_MAXUINT64);
        /* Something further down is pinned. Its release comes back here. */
        node->holds--;
        if (g_hash_table_size(node->directory->entries))
            return;
        leave_use_queue(tree, node->directory);
    }
    tree_remember_times(tree, node);
    unidentify(tree, node);
    g_hash_table_remove(tree->by_id, node);
    g_hash_table_remove(tree->nameless, node);
    tree->used -= node_cost(node);
    free_records(node);
}

/* The kernel keeps its lookups until memory runs short, so they cannot hold a node here. It gets
 * ESTALE for an evicted id, and looks the name up again. A working directory has no name to retry.
 */
static bool is_needed_directory(const Node *node)
{
    return node->directory && (g_hash_table_size(node->directory->entries) ||
                               (node->lookups && node->directory->entered));
}

/* What is left of an evicted listing: a directory that was still needed then. */
static bool is_leftover(const Node *node)
{
    return node->directory && !node->directory->fresh.listed && !is_needed_directory(node) &&
           !node->names->pins && !node->names->parent->directory->fresh.listed;
}

static void collect(Tree *tree, Node *node)
{
    if (node == tree->root || node->holds)
        return;
    if (!node->names && !node->lookups) {
        free_node(tree, node);
    } else if (!node->names) {
        g_hash_table_add(tree->nameless, node);
    } else if (is_leftover(node) && !node->names->parent->holds) {
        node->lookups = 0;
        Node *parent = tree_hold(node->names->parent);
        remove_entry(tree, node->names);
        tree_release(tree, parent);
    }
}

Node *tree_hold(Node *node)
{
    node->holds++;
    return node;
}

void tree_release(Tree *tree, Node *node)
{
    node->holds--;
    collect(tree, node);
}

void tree_forget(Tree *tree, Node *node, guint64 lookups)
{
    node->lookups -= MIN(lookups, node->lookups);
    collect(tree, node);
}

Entry *tree_entry(const Node *directory, const char *name)
{
    return g_hash_table_lookup(directory->directory->entries, name);
}

Node *tree_child(const Node *directory, const char *name)
{
    const Entry *entry = tree_entry(directory, name);
    return entry && !entry->hidden ? entry->node : NULL;
}

static int compare_names(gconstpointer a, gconstpointer b)
{
    return strcmp((*(Entry *const *)a)->name, (*(Entry *const *)b)->name);
}

GPtrArray *tree_sorted_entries(const Node *directory)
{
    GPtrArray *sorted = g_ptr_array_sized_new(g_hash_table_size(directory->directory->entries));
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, directory->directory->entries);
    for (gpointer value; g_hash_table_iter_next(&entries, NULL, &value);) {
        Entry *entry = value;
        if (entry->node && !entry->hidden)
            g_ptr_array_add(sorted, entry);
    }
    g_ptr_array_sort(sorted, compare_names);
    return sorted;
}

static Entry *ensure_entry(Tree *tree, Node *parent, const char *name)
{
    Entry *entry = tree_entry(parent, name);
    if (entry)
        return entry;
    gsize length = strlen(name);
    entry = g_malloc0(sizeof *entry + length + 1);
    memcpy(entry->name, name, length + 1);
    entry->parent = parent;
    entry->hidden = tree_is_hidden_name(name);
    g_hash_table_insert(parent->directory->entries, entry->name, entry);
    tree->used += ENTRY_BYTES + length;
    if (!parent->directory->use.data) {
        parent->directory->use.data = parent;
        g_queue_push_tail_link(&tree->by_use, &parent->directory->use);
    }
    return entry;
}

void tree_set_entry(Tree *tree, Entry *entry, Node *node)
{
    Node *former = entry->node;
    if (former == node)
        return;
    if (entry->in_kernel && tree->observer.name)
        tree->observer.name(entry, tree->observer.data);
    tree_outdate_attributes(tree, entry->parent);
    tree_outdate_attributes(tree, former);
    tree_outdate_attributes(tree, node);
    if (former) {
        Entry **link = &former->names;
        while (*link && *link != entry)
            link = &(*link)->next_name;
        *link = entry->next_name;
    }
    entry->node = node;
    entry->parent->directory->renamings++;
    entry->parent->directory->subdirectories +=
        (node && node->directory) - (former && former->directory);
    if (node) {
        bool hidden_first = node->names && node->names->hidden;
        Entry **link = hidden_first ? &node->names->next_name : &node->names;
        entry->next_name = *link;
        *link = entry;
    }
    if (former && !former->names && former->open && former->content && !former->has_holder)
        content_keep(former->content, true);
    if (node && node->content)
        content_keep(node->content, false);
    if (former)
        collect(tree, former);
}

static void remove_entry(Tree *tree, Entry *entry)
{
    tree_set_entry(tree, entry, NULL);
    tree->used -= ENTRY_BYTES + strlen(entry->name);
    g_hash_table_remove(entry->parent->directory->entries, entry->name);
}

Entry *tree_pin(Entry *entry)
{
    entry->pins++;
    entry->parent->directory->pins++;
    tree_hold(entry->parent);
    return entry;
}

Entry *tree_pin_name(Tree *tree, Node *directory, const char *name)
{
    return tree_pin(ensure_entry(tree, directory, name));
}

void tree_unpin(Tree *tree, Entry *entry)
{
    Node *parent = entry->parent;
    entry->settled = tree_tick(tree);
    parent->directory->pins--;
    /* Changes are staged in the root. */
    tree_note_own_change(tree, parent, entry->settled);
    tree_note_own_change(tree, tree->root, entry->settled);
    /* Only a full listing clears away the marks of removals. */
    if (!--entry->pins && !entry->node)
        freshness_loosen(&parent->directory->fresh);
    tree_release(tree, parent);
}

void tree_lose_name(Tree *tree, Entry *entry)
{
    freshness_lose_names(&entry->parent->directory->fresh);
    tree_set_entry(tree, entry, NULL);
}

void tree_learn_name(Tree *tree, Node *directory, const char *name, Node *node)
{
    tree_set_entry(tree, ensure_entry(tree, directory, name), node);
}

bool tree_drop_entry(Tree *tree, Entry *entry, guint64 tick)
{
    if (entry->pins || entry->settled > tick)
        return false;
    Node *node = entry->node;
    if (node && node->directory) {
        node->holds++;
        remove_entries(tree, node, tick);
        node->holds--;
        if (g_hash_table_size(node->directory->entries))
            return false;
    }
    remove_entry(tree, entry);
    return true;
}

void tree_lift(Tree *tree, Node *node)
{
    Node *parent = tree_hold(node->names->parent);
    remove_entry(tree, node->names);
    parent->directory->own_change_until = 0;
    tree_distrust(parent);
    tree_release(tree, parent);
}

void tree_end_move(Tree *tree, Node *node)
{
    node->is_moving = false;
    if (node->directory && !node->names)
        remove_entries(tree, node, G_MAXUINT64);
    tree_release(tree, node);
}

void tree_enter(Tree *tree, Node *directory)
{
    directory->directory->entered = true;
    guint rank = 0;
    while (rank < TREE_LAST_ENTERED - 1 && tree->entered[rank] != directory->id)
        rank++;
    memmove(tree->entered + 1, tree->entered, rank * sizeof *tree->entered);
    tree->entered[0] = directory->id;
}

Node *tree_last_entered(const Tree *tree, guint index)
{
    return tree_find(tree, tree->entered[index]);
}

void tree_distrust(Node *directory)
{
    freshness_distrust(&directory->directory->fresh);
}

void tree_distrust_below(Node *directory)
{
    tree_distrust(directory);
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, directory->directory->entries);
    for (gpointer value; g_hash_table_iter_next(&entries, NULL, &value);) {
        Node *node = ((Entry *)value)->node;
        if (node && node->directory)
            tree_distrust_below(node);
    }
}

void tree_distrust_names(Node *node)
{
    for (const Entry *entry = node->names; entry; entry = entry->next_name)
        tree_distrust(entry->parent);
}

void tree_mark_used(Tree *tree, Node *directory, gint64 now)
{
    directory->directory->used_at = now;
    leave_use_queue(tree, directory->directory);
    directory->directory->use.data = directory;
    g_queue_push_head_link(&tree->by_use, &directory->directory->use);
}

const GList *tree_by_use(const Tree *tree)
{
    return tree->by_use.head;
}

static void evict_listing(Tree *tree, Node *parent)
{
    freshness_evict(&parent->directory->fresh, 0);
    leave_use_queue(tree, parent->directory);
    tree_hold(parent);
    g_autoptr(GList) entries = g_hash_table_get_values(parent->directory->entries);
    for (GList *item = entries; item; item = item->next) {
        Entry *entry = item->data;
        Node *node = entry->node;
        if (entry->pins || (node && (node->holds || node->is_local || is_needed_directory(node))))
            continue;
        /* With the entry goes the mark that kept older replies away from it. */
        freshness_evict(&parent->directory->fresh, entry->settled);
        parent->directory->evictions++;
        if (node && node->names == entry && !entry->next_name)
            node->lookups = 0;
        remove_entry(tree, entry);
    }
    tree_release(tree, parent);
}

guint64 tree_cost(const char *name, const Attr *attr, const char *target)
{
    return NODE_BYTES + ENTRY_BYTES + strlen(name) + strlen(target) +
           (S_ISDIR(attr->mode) ? DIRECTORY_BYTES : 0);
}

static void evict_nameless(Tree *tree)
{
    g_autoptr(GList) nodes = g_hash_table_get_keys(tree->nameless);
    for (GList *item = nodes; item; item = item->next) {
        Node *node = item->data;
        if (g_hash_table_remove(tree->nameless, node) && !node->names && !node->holds)
            tree_forget(tree, node, node->lookups);
    }
}

bool tree_make_room(Tree *tree, guint64 bytes)
{
    if (tree->used + bytes > tree->capacity)
        evict_nameless(tree);
    /* An eviction may free other directories, so the walk restarts from the last one kept. */
    const GList *kept = NULL;
    while (tree->used + bytes > tree->capacity) {
        const GList *item = kept ? kept->prev : tree->by_use.tail;
        if (!item)
            return false;
        Node *directory = item->data;
        if (directory->holds)
            kept = item;
        else
            evict_listing(tree, directory);
    }
    return true;
}
