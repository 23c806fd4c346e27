#include "cache/write/own_symlinks.h"

#include <string.h>

#define TOPIC "link:"

static char *key_of(const Cache *cache, const Entry *entry)
{
    g_autofree char *path = tree_entry_path(cache->tree, entry);
    return g_strconcat(TOPIC, path, NULL);
}

static void note_name(Cache *cache, const char *key)
{
    if (cache->symlink_names)
        g_hash_table_add(cache->symlink_names, g_path_get_basename(key));
}

bool own_symlinks_has_name(Cache *cache, const char *name)
{
    if (!cache->symlink_names) {
        cache->symlink_names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        g_auto(GStrv) keys = journal_list_keys(cache->journal, TOPIC);
        for (char **key = keys; *key; key++)
            note_name(cache, *key);
    }
    return g_hash_table_contains(cache->symlink_names, name);
}

/* A symlink that a full disk keeps us from remembering is judged like one of the sandbox's. */
void own_symlinks_set(Cache *cache, const Entry *entry, const char *target)
{
    g_autofree char *key = key_of(cache, entry);
    journal_set(cache->journal, key, target);
    if (target)
        note_name(cache, key);
}

char *own_symlinks_get(Cache *cache, const Entry *entry)
{
    g_autofree char *key = key_of(cache, entry);
    return journal_get(cache->journal, key);
}

static void move_fact(Journal *journal, const char *from, const char *to)
{
    g_autofree char *target = journal_get(journal, from);
    journal_set(journal, to, target);
    journal_set(journal, from, NULL);
}

void own_symlinks_move(Cache *cache, const Entry *from, const Entry *to)
{
    g_autofree char *old = key_of(cache, from);
    g_autofree char *new = key_of(cache, to);
    move_fact(cache->journal, old, new);
    if (from->node->target)
        note_name(cache, new);
    g_autofree char *prefix = g_strconcat(old, "/", NULL);
    g_auto(GStrv) below = journal_list_keys(cache->journal, prefix);
    for (char **key = below; *key; key++) {
        g_autofree char *moved = g_strconcat(new, *key + strlen(old), NULL);
        move_fact(cache->journal, *key, moved);
    }
}
