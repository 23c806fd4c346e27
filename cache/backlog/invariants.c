#include "cache/backlog/invariants.h"

#include "cache/write/open_state.h"

static void check_state(const Change *change)
{
    bool is_sent = change->state == CHANGE_SENT;
    const OpenFile *file = change->node ? change->node->open : NULL;
    g_warn_if_fail(is_sent == (change->batch != 0) && is_sent == (change->work != NULL));
    g_warn_if_fail((change->state == CHANGE_DRAFT) == (file && file->draft == change));
    g_warn_if_fail(change->state != CHANGE_HELD || change->error > 0);
    g_warn_if_fail(change->state != CHANGE_DELIVERED ||
                   (change->layer && !change->error && change_path_is_hidden(change->path)));
    g_warn_if_fail(change->stored || !is_sent);
    g_warn_if_fail(is_sent || !change->asked_again);
}

static void check_change(const Backlog *backlog, const Change *change)
{
    check_state(change);
    g_warn_if_fail(backlog_find(backlog, change->number) == change);
    g_warn_if_fail(change->born <= change->number);
    g_warn_if_fail((change->kind <= CHANGE_PATCH) == (change->layer != NULL));
    g_warn_if_fail(!change->layer || layer_end(change->layer) <= change->layer->size);
    g_warn_if_fail((change->kind == CHANGE_LOCK) == (change->lock_op != NULL));
    g_warn_if_fail(!change->at || change->at->pins);
    g_warn_if_fail(!change->from || change->from->pins);
    g_warn_if_fail(!change->node || change->node->holds);
    g_warn_if_fail(!change->subject || g_queue_find(&change->subject->changes, change));
    g_warn_if_fail(!change->subject || !change->subject->node ||
                   change->subject->node->base == change->subject);
}

static void check_backlog(const Backlog *backlog)
{
    BacklogTotals counted = {0};
    for (const GList *item = backlog_first(backlog); item; item = item->next) {
        const Change *change = item->data;
        check_change(backlog, change);
        counted.held += change->error != 0;
        counted.bytes += change->bytes;
    }
    BacklogTotals totals = backlog_totals(backlog);
    g_warn_if_fail(counted.held == totals.held && counted.bytes == totals.bytes);
}

static void check_entry(const Tree *tree, const Node *directory, const Entry *entry)
{
    g_warn_if_fail(entry->parent == directory && directory->holds >= entry->pins);
    const Node *node = entry->node;
    if (!node)
        return;
    const Entry *name = node->names;
    while (name && name != entry)
        name = name->next_name;
    g_warn_if_fail(name && tree_find(tree, node->id) == node);
    g_warn_if_fail(S_ISDIR(node->attr.mode) == (node->directory != NULL));
    g_warn_if_fail(!node->directory || !entry->next_name);
    g_warn_if_fail(!(node->base || node->open) || node->holds);
}

void invariants_check(const Cache *cache)
{
    check_backlog(cache->backlog);
    for (const GList *item = tree_by_use(cache->tree); item; item = item->next) {
        const Node *directory = item->data;
        GHashTableIter entries;
        g_hash_table_iter_init(&entries, directory->directory->entries);
        for (gpointer entry; g_hash_table_iter_next(&entries, NULL, &entry);)
            check_entry(cache->tree, directory, entry);
    }
}
