#include "cache/store/content.h"

#include "cache/store/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Fetching less than this again is quicker than asking whether it still holds. Beyond the largest,
 * the MD5 would hold up the reader for too long. */
#define LEAST_FORMER (64 << 10)
#define LARGEST_FORMER (256 << 20)

struct Store {
    SavedCache *saved_cache;
    char *directory;
    guint64 capacity, used, last_id;
    GQueue by_use; /* contents that may be evicted, least recently used first */
};

struct Content {
    Store *store;
    guint64 id, cost;
    Ranges cached;
    gint64 unsure_since;
    Content *former; /* the start of an earlier, shorter version */
    GSList *layers;  /* newest first */
    GList use;       /* its data is set while it is in `by_use` */
    bool kept;
};

Store *store_new(const char *directory, guint64 capacity)
{
    Store *store = g_new(Store, 1);
    *store = (Store){.directory = g_strdup(directory), .capacity = capacity};
    return store;
}

void store_free(Store *store)
{
    g_clear_pointer(&store->saved_cache, saved_cache_close);
    g_free(store->directory);
    g_free(store);
}

guint64 store_used(const Store *store)
{
    return store->used + (store->saved_cache ? saved_cache_cost(store->saved_cache) : 0);
}

guint64 store_capacity(const Store *store)
{
    return store->capacity;
}

static char *cache_path(const Content *content)
{
    return g_strdup_printf("%s/%" G_GUINT64_FORMAT, content->store->directory, content->id);
}

static void leave_queue(Content *content)
{
    if (content->use.data)
        g_queue_unlink(&content->store->by_use, &content->use);
    content->use.data = NULL;
}

static void mark_used(Content *content)
{
    leave_queue(content);
    if (content->kept || !content->cached.count)
        return;
    content->use.data = content;
    g_queue_push_tail_link(&content->store->by_use, &content->use);
}

static void make_room(Store *store, guint64 bytes)
{
    while (store->saved_cache && store_used(store) + bytes > store->capacity &&
           saved_cache_evict(store->saved_cache))
        continue;
    while (store->used + bytes > store->capacity && store->by_use.head)
        content_forget(store->by_use.head->data);
}

void store_open_saved(Store *store, const char *directory)
{
    store->saved_cache = saved_cache_open(directory);
    make_room(store, 0);
}

bool store_has_saved(const Store *store, SavedLabel label)
{
    return store->saved_cache && saved_cache_has(store->saved_cache, label);
}

static void account(Content *content, const char *path)
{
    struct stat status;
    guint64 cost = stat(path, &status) == 0 ? (guint64)status.st_blocks * 512 : 0;
    content->store->used += cost - content->cost;
    content->cost = cost;
    mark_used(content);
}

Content *content_new(Store *store)
{
    Content *content = g_new(Content, 1);
    *content = (Content){.store = store, .id = ++store->last_id};
    return content;
}

void content_free(Content *content)
{
    content_clear(content);
    g_free(content);
}

void content_clear(Content *content)
{
    content_forget(content);
    g_clear_pointer(&content->former, content_free);
    g_slist_free_full(g_steal_pointer(&content->layers), (GDestroyNotify)layer_unref);
}

void content_mark_unsure(Content *content, gint64 now)
{
    if (!content->unsure_since)
        content->unsure_since = now;
}

bool content_is_due(const Content *content, gint64 before)
{
    return content->unsure_since && content->unsure_since < before && !content->kept;
}

void content_keep(Content *content, bool is_kept)
{
    content->kept = is_kept;
    mark_used(content);
}

static void remove_cached(Content *content, const char *path)
{
    unlink(path);
    ranges_clear(&content->cached);
    content->unsure_since = 0;
    content->store->used -= content->cost;
    content->cost = 0;
    leave_queue(content);
}

void content_forget(Content *content)
{
    if (content->cached.count) {
        g_autofree char *path = cache_path(content);
        remove_cached(content, path);
    }
}

/* How many bytes are cached from the start on. */
static guint64 cached_start(const Content *content)
{
    guint64 end = G_MAXUINT64;
    return content && ranges_probe(&content->cached, 0, &end) ? end : 0;
}

static void move_cached(Content *from, Content *to)
{
    content_forget(to);
    leave_queue(from);
    to->id = from->id;
    to->cost = from->cost;
    to->cached = from->cached;
    from->id = ++from->store->last_id;
    from->cost = 0;
    from->cached = (Ranges){0};
    from->unsure_since = 0;
    mark_used(to);
}

void content_outgrow(Content *content)
{
    guint64 size = cached_start(content);
    if (size >= LEAST_FORMER && size <= LARGEST_FORMER && size >= content_former_size(content)) {
        content->former = content->former ? content->former : content_new(content->store);
        ranges_cut(&content->cached, size);
        move_cached(content, content->former);
    }
    content_forget(content);
}

guint64 content_former_size(const Content *content)
{
    return cached_start(content->former);
}

guint64 content_former_number(const Content *content)
{
    return content->former ? content->former->id : 0;
}

int content_open_former(const Content *content, guint64 *size)
{
    return content_open_cached(content->former, size);
}

void content_settle_former(Content *content, bool is_confirmed)
{
    if (is_confirmed && content_former_size(content))
        move_cached(content->former, content);
    g_clear_pointer(&content->former, content_free);
}

void content_save(Content *content, SavedLabel label)
{
    g_autofree char *path = cache_path(content);
    if (content->store->saved_cache && cached_start(content) && !content->layers &&
        !content->unsure_since)
        saved_cache_put(content->store->saved_cache, label, path, cached_start(content));
    content_forget(content);
}

void content_load_saved(Content *content, SavedLabel label, guint64 size)
{
    Store *store = content->store;
    if (!store->saved_cache || !saved_cache_cost(store->saved_cache))
        return;
    g_autofree char *path = cache_path(content);
    SavedLabel found = label;
    g_mkdir_with_parents(store->directory, 0700);
    guint64 length = saved_cache_take(store->saved_cache, &found, path);
    if (!length)
        return;
    ranges_add(&content->cached, 0, length);
    account(content, path);
    if (found.version != label.version && length < size)
        content_outgrow(content);
    else if (found.version != label.version)
        content_forget(content);
}

typedef enum {
    IN_LAYER,
    IN_CACHE,
    IN_HOLE,
    IN_SANDBOX,
} Whereabouts;

/* Where the byte at `offset` is. Lowers `end` to where that stops being the answer. */
static Whereabouts locate(const Content *content, guint64 offset, guint64 *end, const Layer **found)
{
    for (const GSList *item = content->layers; item; item = item->next) {
        const Layer *layer = *found = item->data;
        if (ranges_probe(&layer->written, offset, end))
            return IN_LAYER;
        if (offset >= layer->keep)
            return IN_HOLE;
        *end = MIN(*end, layer->keep);
    }
    return ranges_probe(&content->cached, offset, end) ? IN_CACHE : IN_SANDBOX;
}

bool content_find_gap(const Content *content, Range wanted, Range *gap)
{
    for (guint64 offset = wanted.start, end; offset < wanted.end; offset = end) {
        const Layer *layer = NULL;
        end = wanted.end;
        if (locate(content, offset, &end, &layer) == IN_SANDBOX) {
            *gap = (Range){offset, end};
            return true;
        }
    }
    return false;
}

static int read_cached(Content *content, void *buffer, gsize size, guint64 offset)
{
    g_autofree char *path = cache_path(content);
    if (disk_read(path, buffer, size, offset) == 0) {
        mark_used(content);
        return 0;
    }
    /* People empty ~/.cache. */
    content_forget(content);
    return -ENODATA;
}

int content_read(Content *content, void *buffer, gsize size, guint64 offset)
{
    int result = 0;
    for (guint64 at = offset, end; at < offset + size && !result; at = end) {
        const Layer *layer = NULL;
        char *place = (char *)buffer + (at - offset);
        end = offset + size;
        switch (locate(content, at, &end, &layer)) {
        case IN_LAYER:
            result = disk_read(layer->path, place, end - at, at);
            break;
        case IN_CACHE:
            result = read_cached(content, place, end - at, at);
            break;
        case IN_HOLE:
            memset(place, 0, end - at);
            break;
        case IN_SANDBOX:
            result = -ENODATA;
            break;
        }
    }
    return result;
}

char *content_digest(Content *content, guint64 size)
{
    guint64 cached = 0;
    int fd = content_open_cached(content, &cached);
    char *digest = cached >= size ? disk_digest(fd, size) : NULL;
    if (fd >= 0)
        close(fd);
    return digest;
}

/* A cache file that was deleted behind our back must not come back with holes for its bytes. */
static void prepare_file(Content *content, const char *path)
{
    if (content->cached.count && access(path, F_OK) != 0)
        remove_cached(content, path);
    if (!content->cached.count)
        g_mkdir_with_parents(content->store->directory, 0700);
}

int content_fill(Content *content, const void *bytes, gsize size, guint64 offset)
{
    if (!size)
        return 0;
    g_autofree char *path = cache_path(content);
    mark_used(content);
    make_room(content->store, size);
    prepare_file(content, path);
    int result = disk_write(path, bytes, size, offset);
    if (result == -ENOSPC) {
        make_room(content->store, content->store->capacity);
        result = disk_write(path, bytes, size, offset);
    }
    if (!result)
        ranges_add(&content->cached, offset, offset + size);
    if (content->cached.count)
        account(content, path);
    else
        remove_cached(content, path);
    return result;
}

int content_open_cached(const Content *content, guint64 *size)
{
    g_autofree char *path = cache_path(content);
    *size = G_MAXUINT64;
    int fd = ranges_probe(&content->cached, 0, size) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        *size = 0;
    return fd;
}

void content_push_layer(Content *content, Layer *layer)
{
    content->layers = g_slist_prepend(content->layers, layer_ref(layer));
}

void content_remove_layer(Content *content, Layer *layer)
{
    if (!g_slist_find(content->layers, layer))
        return;
    content->layers = g_slist_remove(content->layers, layer);
    layer_unref(layer);
}

int content_fill_layer(Content *content, Layer *layer)
{
    const GSList *oldest = g_slist_last(content->layers);
    GSList alone = {layer};
    Content beneath = {.cached = content->cached, .layers = &alone};
    Range gap;
    if (!oldest || oldest->data != layer ||
        content_find_gap(&beneath, (Range){0, layer->keep}, &gap))
        return -ENODATA;
    g_autofree char *path = cache_path(content);
    int result = 0;
    for (guint64 start = 0, end; start < layer->keep && !result; start = end) {
        end = layer->keep;
        if (!ranges_probe(&layer->written, start, &end))
            result = disk_copy(path, start, layer->path, start, end - start);
    }
    Ranges before = {0};
    ranges_assign(&before, layer->written.items, layer->written.count);
    ranges_add(&layer->written, 0, layer->keep);
    if (!result)
        result = layer_seal(layer);
    if (result) {
        ranges_assign(&layer->written, before.items, before.count);
        layer_trim(layer);
    } else {
        layer->keep = 0;
    }
    ranges_clear(&before);
    return result;
}

static int merge_layer(const Layer *layer, const char *path)
{
    /* Bytes cut off by a truncation may still lie in the layer's file, where holes should be. */
    bool dense = layer->size && ranges_total(&layer->written) == layer->size;
    if (dense && rename(layer->path, path) == 0)
        return 0;
    int result = disk_write(path, "", 0, 0);
    if (!result && (truncate(path, (off_t)layer->keep) || truncate(path, (off_t)layer->size)))
        result = -errno;
    for (guint i = 0; i < layer->written.count && !result; i++) {
        const Range *range = &layer->written.items[i];
        result =
            disk_copy(layer->path, range->start, path, range->start, range->end - range->start);
    }
    return result;
}

void content_settle_layer(Content *content, Layer *layer)
{
    if (!g_slist_find(content->layers, layer))
        return;
    g_autofree char *path = cache_path(content);
    mark_used(content);
    make_room(content->store, ranges_total(&layer->written));
    prepare_file(content, path);
    ranges_cut(&content->cached, layer->keep);
    ranges_add(&content->cached, layer->keep, layer->size);
    for (guint i = 0; i < layer->written.count; i++)
        ranges_add(&content->cached, layer->written.items[i].start, layer->written.items[i].end);
    if (content->cached.count && merge_layer(layer, path) == 0)
        account(content, path);
    else
        remove_cached(content, path);
    content_remove_layer(content, layer);
}
