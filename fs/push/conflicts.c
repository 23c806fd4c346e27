#include "fs/push/conflicts.h"

#include "fs/base/text.h"

#include <string.h>

/* The log has them all. */
#define MOST_CONFLICTS 1000
/* The fact's key ends in the copy. Its value is one of these letters, and the path. */
#define TOPIC "conflict:"
#define TOLD 't'
#define UNTOLD 'u'

struct Conflicts {
    Cache *cache;
    GPtrArray *list;
};

static void conflict_free(gpointer data)
{
    Conflict *conflict = data;
    g_free(conflict->path);
    g_free(conflict->copy);
    g_free(conflict);
}

static Conflict *append(Conflicts *conflicts, const char *path, const char *copy, guint64 tick)
{
    Conflict *conflict = g_new(Conflict, 1);
    *conflict = (Conflict){g_strdup(path), g_strdup(copy), tick};
    g_ptr_array_add(conflicts->list, conflict);
    return conflict;
}

Conflicts *conflicts_new(Cache *cache)
{
    Conflicts *conflicts = g_new(Conflicts, 1);
    *conflicts = (Conflicts){cache, g_ptr_array_new_with_free_func(conflict_free)};
    g_auto(GStrv) keys = journal_list_keys(cache->journal, TOPIC);
    for (char **key = keys; *key; key++) {
        g_autofree char *value = journal_get(cache->journal, *key);
        if (value && *value)
            append(conflicts, value + 1, *key + strlen(TOPIC), 0)->is_told = *value == TOLD;
    }
    return conflicts;
}

void conflicts_free(Conflicts *conflicts)
{
    g_ptr_array_unref(conflicts->list);
    g_free(conflicts);
}

static void store(const Conflicts *conflicts, const Conflict *conflict)
{
    g_autofree char *key = g_strconcat(TOPIC, conflict->copy, NULL);
    g_autofree char *value =
        g_strdup_printf("%c%s", conflict->is_told ? TOLD : UNTOLD, conflict->path);
    journal_set(conflicts->cache->journal, key, value);
}

static void erase(const Conflicts *conflicts, const Conflict *conflict)
{
    g_autofree char *key = g_strconcat(TOPIC, conflict->copy, NULL);
    journal_set(conflicts->cache->journal, key, NULL);
}

static void forget(Conflicts *conflicts, guint index)
{
    erase(conflicts, conflicts->list->pdata[index]);
    g_ptr_array_remove_index(conflicts->list, index);
}

void conflicts_add(Conflicts *conflicts, const char *path, const char *copy)
{
    path = change_shown_path(path);
    copy = change_shown_path(copy);
    for (guint i = conflicts->list->len; i-- > 0;) {
        if (g_str_equal(((const Conflict *)conflicts->list->pdata[i])->copy, copy))
            forget(conflicts, i);
    }
    if (conflicts->list->len >= MOST_CONFLICTS)
        forget(conflicts, 0);
    store(conflicts, append(conflicts, path, copy, tree_tick(conflicts->cache->tree)));
    g_autofree char *shown_path = text_printable(path);
    g_autofree char *shown_copy = text_printable(copy);
    g_message("conflict: %s also changed in the sandbox; that version is kept as %s", shown_path,
              shown_copy);
}

static void replace_start(char **path, const char *from, const char *to)
{
    g_autofree char *former = *path;
    *path = change_path_is_within(former, from) ? g_strconcat(to, former + strlen(from), NULL)
                                                : g_strdup(former);
}

void conflicts_follow(Conflicts *conflicts, const char *from, const char *to)
{
    from = change_shown_path(from);
    to = change_shown_path(to);
    for (guint i = 0; i < conflicts->list->len; i++) {
        Conflict *conflict = conflicts->list->pdata[i];
        if (!change_path_is_within(conflict->copy, from))
            continue;
        erase(conflicts, conflict);
        replace_start(&conflict->copy, from, to);
        replace_start(&conflict->path, from, to);
        conflict->tick = tree_tick(conflicts->cache->tree);
        store(conflicts, conflict);
    }
}

/* The last directory on the way to the copy that the tree has. */
static Node *follow(const Conflict *conflict, const Tree *tree, bool *is_there)
{
    g_auto(GStrv) names = g_strsplit(conflict->copy, "/", -1);
    Node *directory = tree_root(tree);
    *is_there = false;
    for (char **name = names; *name; name++) {
        Node *child = tree_child(directory, *name);
        const Entry *entry = tree_entry(directory, *name);
        /* A folder that is being renamed here still has it in the sandbox. */
        *is_there = name[1] ? !child && entry && entry->pins : child != NULL;
        if (!child || !child->directory || !name[1])
            break;
        directory = child;
    }
    return directory;
}

int conflicts_need_listings(Conflicts *conflicts, Scanner *scanner, guint64 tick)
{
    int result = 0;
    for (guint i = 0; i < conflicts->list->len; i++) {
        bool is_there = false;
        Node *directory = follow(conflicts->list->pdata[i], conflicts->cache->tree, &is_there);
        /* A directory that the sandbox has removed is missing from the listing above it. */
        for (; directory; directory = directory->names ? directory->names->parent : NULL) {
            if (scanner_time_left(scanner, directory) <= 0 &&
                scanner_need_newer(scanner, directory, tick) == MUST_WAIT)
                result = MUST_WAIT;
        }
    }
    return result;
}

const GPtrArray *conflicts_list(Conflicts *conflicts)
{
    for (guint i = conflicts->list->len; i-- > 0;) {
        const Conflict *conflict = conflicts->list->pdata[i];
        bool is_there = false;
        const Freshness *fresh =
            &follow(conflict, conflicts->cache->tree, &is_there)->directory->fresh;
        if (!is_there && fresh->listed && fresh->scanned > conflict->tick)
            forget(conflicts, i);
    }
    return conflicts->list;
}

char *conflicts_tell(Conflicts *conflicts, const char *mountpoint)
{
    const GPtrArray *list = conflicts_list(conflicts);
    const Conflict *first = NULL;
    guint count = 0;
    for (guint i = 0; i < list->len; i++) {
        Conflict *conflict = list->pdata[i];
        if (conflict->is_told)
            continue;
        conflict->is_told = true;
        store(conflicts, conflict);
        if (!count++)
            first = conflict;
    }
    if (!first)
        return NULL;
    g_autofree char *others =
        count > 1 ? g_strdup_printf("; `islofs --status` lists %u more", count - 1) : g_strdup("");
    g_autofree char *line =
        g_strdup_printf("conflict: %s also changed in the sandbox; that version is kept as %s/%s%s",
                        first->path, mountpoint, first->copy, others);
    return text_printable(line);
}
