#include "cache/write/open_file.h"

#include "cache/write/draft.h"
#include "cache/write/hidden.h"
#include "cache/write/spill.h"

#include <errno.h>

/* How long a file that stays open keeps its writes to itself. */
#define LONGEST_DRAFT (3 * G_TIME_SPAN_SECOND)
/* A file this large, and written to this recently, is a copy in progress rather than a log. */
#define BULK_BYTES (1 << 20)
#define BULK_PAUSE (2 * G_TIME_SPAN_SECOND)
/* How long a file emptied by name waits for its new content. */
#define TRUNCATION_WAIT (250 * G_TIME_SPAN_MILLISECOND)

void open_file_acquire(Cache *cache, Node *node, bool writes)
{
    if (!node->open) {
        node->open = g_new(OpenFile, 1);
        *node->open = (OpenFile){.node = tree_hold(node),
                                 .first_generation = node->generation,
                                 .queued.data = node->open};
        g_queue_push_tail_link(&cache->open_files, &node->open->queued);
        cache_content(cache, node);
        if (!node->names)
            content_keep(node->content, true);
    }
    OpenFile *file = node->open;
    file->handles++;
    file->writers += writes;
    const Entry *home = tree_visible_name(node);
    if (writes && home)
        tree_set_home(home);
}

static void open_file_free(Cache *cache, OpenFile *file)
{
    Node *node = file->node;
    if (file->spill_to)
        spill_end(cache, file);
    if (file->hidden)
        hidden_end(cache, file);
    g_clear_pointer(&file->scratch, layer_unref);
    g_queue_unlink(&cache->open_files, &file->queued);
    g_clear_pointer(&node->home, g_free);
    g_free(file);
    node->open = NULL;
    tree_release(cache->tree, node);
}

void open_file_free_all(Cache *cache)
{
    while (cache->open_files.head)
        open_file_free(cache, cache->open_files.head->data);
}

/* A file whose draft could not be journalled stays open, for the timer to try again. */
static void close_if_done(Cache *cache, OpenFile *file)
{
    if (file->handles || file->draft || file->spill_to)
        return;
    if (file->hidden)
        hidden_remove(cache, file);
    open_file_free(cache, file);
}

void open_file_release(Cache *cache, Node *node, bool writes)
{
    OpenFile *file = node->open;
    file->handles--;
    file->writers -= writes;
    if (!file->writers) {
        Change *draft = file->draft;
        bool emptied = draft && change_is_rewrite(draft) && !node->attr.size;
        if (emptied)
            draft->not_before = g_get_monotonic_time() + TRUNCATION_WAIT;
        file->failure = 0;
        draft_finish(cache, node);
    }
    close_if_done(cache, file);
}

void open_file_close_all(Cache *cache)
{
    for (GList *item = cache->open_files.head, *next; item; item = next) {
        OpenFile *file = item->data;
        next = item->next;
        if (file->unflushed || file->spill_to || (file->draft && !file->draft->stored))
            draft_fail(cache, file->node, -ENOTCONN);
        file->handles = file->writers = 1;
        open_file_release(cache, file->node, true);
    }
}

int open_file_finish_all(Cache *cache)
{
    int result = 0;
    for (GList *item = cache->open_files.head; item; item = item->next) {
        int failure = draft_finish(cache, ((OpenFile *)item->data)->node);
        result = result ? result : failure;
    }
    return result;
}

void open_file_finish_followed(Cache *cache)
{
    for (GList *item = cache->open_files.head; item; item = item->next) {
        const OpenFile *file = item->data;
        if (file->draft && file->draft->stored && !backlog_is_latest(file->draft, NULL, NULL))
            draft_finish(cache, file->node);
    }
}

static bool is_below(const Node *node, const Node *directory)
{
    while (node != directory && node->names)
        node = node->names->parent;
    return node == directory;
}

int open_file_finish_below(Cache *cache, const Node *directory)
{
    int result = 0;
    for (GList *item = cache->open_files.head; item && !result; item = item->next) {
        const OpenFile *file = item->data;
        const Node *place = file->spill_to ? file->spill_to->parent : file->node;
        if (is_below(place, directory))
            result = draft_finish(cache, file->node);
    }
    return result;
}

void open_file_end_pieces(Cache *cache)
{
    for (GList *item = cache->open_files.head; item; item = item->next) {
        OpenFile *file = item->data;
        if (file->draft && file->draft->bytes)
            draft_end_piece(cache, file);
    }
}

void open_file_excuse(Cache *cache, pid_t process)
{
    for (GList *item = cache->open_files.head; item; item = item->next) {
        OpenFile *file = item->data;
        if (file->writer == process && (file->spill_to || (file->draft && file->draft->victim)))
            file->written_at = file->began_at = g_get_monotonic_time();
    }
}

bool open_file_finish_overdue(Cache *cache)
{
    gint64 now = g_get_monotonic_time();
    bool any_left = false;
    for (GList *item = cache->open_files.head, *next; item; item = next) {
        OpenFile *file = item->data;
        next = item->next;
        const Change *draft = file->draft;
        bool is_whole = file->spill_to || (draft && draft->kind == CHANGE_PUT);
        bool is_bulk = file->spill_to || (draft && draft->bytes >= BULK_BYTES);
        bool is_copying =
            is_whole && is_bulk && file->writers && now - file->written_at < BULK_PAUSE;
        if (now - file->began_at >= LONGEST_DRAFT || !file->writers) {
            if (!is_copying)
                draft_finish(cache, file->node);
            else if (draft)
                draft_end_piece(cache, file);
        }
        any_left |= file->draft || file->spill_to;
        close_if_done(cache, file);
    }
    return any_left;
}
