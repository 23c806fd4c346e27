#include "fs/pull/listings/renames.h"

#include "cache/write/open_state.h"
#include "fs/pull/records.h"

#include <string.h>

/* They travel with every scan. */
#define MOST_PATH_BYTES (4 << 10)

static void add_item(const Tree *tree, const Node *node, GPtrArray *words, gsize *bytes)
{
    if (!node || !node->names || node->base || tree_filesystem(node) || !node->lookups ||
        !tree_path_is_settled(node, G_MAXUINT64) || *bytes > MOST_PATH_BYTES)
        return;
    g_autofree char *path = tree_path(tree, node);
    if (!path)
        return;
    *bytes += strlen(path);
    g_ptr_array_add(words, g_strdup_printf("f%" G_GUINT64_FORMAT " %s", node->attr.inode, path));
}

void renames_add_items(const Cache *cache, GPtrArray *words)
{
    gsize bytes = 0;
    for (guint i = 0; i < TREE_LAST_ENTERED; i++)
        add_item(cache->tree, tree_last_entered(cache->tree, i), words, &bytes);
    for (const GList *item = cache->open_files.head; item; item = item->next)
        add_item(cache->tree, ((const OpenFile *)item->data)->node, words, &bytes);
}

/* Of the nodes whose inodes have a birth in the reply: whether they are those very files. */
static GHashTable *judge_births(const Tree *tree, GBytes *reply)
{
    GHashTable *verdicts = g_hash_table_new(NULL, NULL);
    Records records = records_begin(reply);
    const char *text = NULL;
    for (char tag; (tag = records_next(&records, &text));) {
        Attr file;
        struct timespec birth;
        if (tag != 'C' || !record_birth(&records, text, &file, &birth) || birth.tv_sec <= 0)
            continue;
        Node *node = tree_find_file(tree, &file);
        file.mode = S_IFDIR;
        Node *nodes[] = {node, tree_find_file(tree, &file)};
        for (gsize i = 0; i < G_N_ELEMENTS(nodes); i++) {
            if (nodes[i] && nodes[i]->attr.ctime.tv_sec)
                g_hash_table_insert(verdicts, nodes[i],
                                    GINT_TO_POINTER(!time_is_later(birth, nodes[i]->attr.ctime)));
        }
    }
    return verdicts;
}

/* Changes of ours go by path, so what they name stays where it is. */
static bool is_at_rest(const Entry *entry, guint64 tick)
{
    const Node *node = entry->node;
    if (entry->pins || entry->settled > tick || (node && (node->base || node->settled > tick)))
        return false;
    if (!node || !node->directory)
        return true;
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, node->directory->entries);
    for (gpointer below; g_hash_table_iter_next(&entries, NULL, &below);) {
        if (!is_at_rest(below, tick))
            return false;
    }
    return true;
}

/* `text` is a directory's path, or NAME/TARGET. */
static bool has_left(const Node *node, const Attr *attr, const Attr *parent, const char *text)
{
    const Entry *entry = node->names;
    if (!entry || entry->next_name || node->is_moving || (!node->directory && attr->links > 1) ||
        !time_is_later(attr->ctime, node->attr.ctime))
        return false;
    const char *slash = strrchr(text, '/');
    if (!slash)
        return false;
    g_autofree char *name =
        node->directory ? g_strdup(slash + 1) : g_strndup(text, (gsize)(slash - text));
    return !attr_same_file(&entry->parent->attr, parent) || !g_str_equal(entry->name, name);
}

GPtrArray *renames_begin(Session *session, GBytes *reply, guint64 tick)
{
    Tree *tree = session->cache->tree;
    GPtrArray *moving = g_ptr_array_new();
    g_autoptr(GHashTable) verdicts = judge_births(tree, reply);
    Records records = records_begin(reply);
    Attr parent = {0};
    const char *text = NULL;
    for (char tag; (tag = records_next(&records, &text));) {
        Attr attr;
        if ((tag != '0' && tag != '1') || !record_attr(&records, &text, &attr))
            continue;
        if (tag == '0')
            parent = attr;
        Node *node = tag == '1' ? tree_find_file(tree, &attr) : NULL;
        if (!node || !has_left(node, &attr, &parent, text))
            continue;
        /* Inode numbers are reused. Where there is no birth, a rename keeps the mtime. */
        gpointer verdict = NULL;
        bool is_same = g_hash_table_lookup_extended(verdicts, node, NULL, &verdict)
                           ? verdict != NULL
                           : attr_same_writing(&node->attr, &attr);
        if (!is_same || node->names->parent->directory->fresh.scanned > tick ||
            !tree_path_is_settled(node, tick) || !is_at_rest(node->names, tick))
            continue;
        node->is_moving = true;
        differences_add(session->differences, DIFFERENCE_REMOVED, node->names);
        g_ptr_array_add(moving, tree_hold(node));
    }
    for (guint i = 0; i < moving->len; i++) {
        Node *node = moving->pdata[i];
        if (node->directory)
            node->directory->untold_moves++;
        tree_lift(tree, node);
        session->last_moved = tree_tick(tree);
    }
    return moving;
}

void renames_end(Session *session, GPtrArray *moving)
{
    for (guint i = 0; i < moving->len; i++)
        tree_end_move(session->cache->tree, moving->pdata[i]);
    g_ptr_array_unref(moving);
}
