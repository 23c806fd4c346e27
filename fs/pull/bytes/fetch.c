#include "fs/pull/bytes/fetch.h"

#include "cache/write/open_file.h"
#include "fs/base/clock.h"
#include "fs/git/layout.h"
#include "fs/pull/bytes/download.h"
#include "fs/pull/bytes/holders.h"
#include "fs/pull/walk.h"

#include <errno.h>

/* The first window of a file, and the first budget for neighbours: together at most 2 MB. */
#define FIRST_WINDOW (768 << 10)
#define FIRST_BUDGET (1 << 20)
/* A file this large is more often sampled, as by `tail` or `file`, than read whole. */
#define HUGE_FILE (256 << 20)
#define SAMPLE_WINDOW (128 << 10)
#define SMALLEST_BUDGET (256 << 10)
#define LARGEST_BUDGET (32 << 20)
#define GROWTH 12
#define LARGEST_NEIGHBOUR (512 << 10)
#define MOST_NEIGHBOURS 3000
/* Files whose ctimes are this many seconds apart count as written together. */
#define TOGETHER 1
/* Their paths are arguments of one `cat`. */
#define MOST_PATH_BYTES (256 << 10)
/* A reader that has come this far is likely to go on to the end. */
#define LEAST_BYTES_READ (384 << 10)
#define WINDOWS_AHEAD 3
#define MOST_DOWNLOADS 4
/* With one scan, a parallel search then leaves a save its two calls. */
#define MOST_AWAITED 3
/* One call for queued files, in bytes. Smaller ones keep both ends busy while each packs or
 * unpacks. */
#define QUEUED_BYTES (16 << 20)
/* A program whose budget has grown to this reads a whole tree, and is kept a few budgets ahead. */
#define WALKER_BUDGET (8 << 20)
#define LARGEST_REFETCHED (64 << 10)
/* After a pause this long, what was learnt of the last program no longer applies. */
#define BUDGET_MEMORY (3 * SECOND)

typedef struct {
    guint64 budget;
    guint guesses, hits; /* since the budget last changed */
    guint64 unread;      /* bytes that were guessed, and have not been opened */
    bool is_exhausted;   /* there was nothing left to guess */
} Prefetch;

struct Fetcher {
    Session *session;
    GPtrArray *downloads;
    GArray *queue;        /* the ids of files to fetch whole */
    guint queue_next;     /* the first that has not been started */
    guint64 queue_offset; /* and how much of it has */
    guint idle;
    bool is_queue_asked; /* a program or the user wants some of it */
    Prefetch ordinary, apart;
    WalkDirection direction; /* in which the last program went through its folders */
    gint64 used_at, missed_at;
};

Fetcher *fetcher_new(Session *session)
{
    Fetcher *fetcher = g_new(Fetcher, 1);
    *fetcher = (Fetcher){.session = session,
                         .downloads = g_ptr_array_new(),
                         .queue = g_array_new(FALSE, FALSE, sizeof(guint64)),
                         .direction = WALK_FORWARD,
                         .ordinary.budget = FIRST_BUDGET,
                         .apart.budget = FIRST_BUDGET};
    return fetcher;
}

void fetcher_free(Fetcher *fetcher)
{
    g_clear_handle_id(&fetcher->idle, g_source_remove);
    g_array_unref(fetcher->queue);
    g_ptr_array_unref(fetcher->downloads);
    g_free(fetcher);
}

/* Whether a download brings the byte at `offset`. Lowers `end` to where that stops being so. */
static bool is_coming(const Fetcher *fetcher, const Node *file, guint64 offset, guint64 *end)
{
    for (guint i = 0; i < fetcher->downloads->len; i++) {
        Range range = download_range_of(fetcher->downloads->pdata[i], file);
        if (range.start <= offset && offset < range.end) {
            *end = range.end;
            return true;
        }
        if (range.start > offset && range.end > range.start)
            *end = MIN(*end, range.start);
    }
    return false;
}

static guint64 largest_transfer(const Fetcher *fetcher)
{
    return MIN(carrier_health(fetcher->session->carrier).payload_size,
               store_capacity(fetcher->session->cache->store) / 8);
}

static guint64 window_for(const Fetcher *fetcher, guint64 bytes_read)
{
    return MIN(MAX(MIN(bytes_read, LARGEST_BUDGET) * 16, FIRST_WINDOW), largest_transfer(fetcher));
}

/* A directory that is large, and seldom read along with what is around it. */
static bool is_set_apart(const Entry *entry)
{
    return git_is_store(entry) || g_str_equal(entry->name, "node_modules");
}

/* A program that reads all of a working tree may want only a few files of its repository. */
static Prefetch *prefetch_for(Fetcher *fetcher, const Node *file)
{
    const Entry *entry = file->names;
    while (entry && !is_set_apart(entry))
        entry = entry->parent->names;
    return entry ? &fetcher->apart : &fetcher->ordinary;
}

static guint64 next_budget(Fetcher *fetcher, Prefetch *prefetch)
{
    gint64 pause = clock_now() - MAX(fetcher->used_at, fetcher->session->fetched_at);
    if (fetcher->downloads->len)
        return prefetch->budget;
    if (pause > BUDGET_MEMORY)
        *prefetch = (Prefetch){FIRST_BUDGET};
    else if (prefetch->hits >= 2 && prefetch->hits * 8 >= prefetch->guesses)
        prefetch->budget = MIN(prefetch->budget * GROWTH, LARGEST_BUDGET);
    else if (prefetch->guesses && !prefetch->hits)
        prefetch->budget = MAX(prefetch->budget / 4, SMALLEST_BUDGET);
    prefetch->guesses = prefetch->hits = 0;
    prefetch->is_exhausted = false;
    return prefetch->budget;
}

typedef struct {
    Fetcher *fetcher;
    Download *download; /* NULL if they go to the queue */
    guint64 bytes_left;
    time_t written_at; /* the ctime of the awaited file */
    gsize path_bytes;
    guint count;
    const Entry *repository; /* that the awaited file is in, or NULL */
} Guessing;

/* Whether all of the file can travel beside another, and is neither here nor on its way. */
static bool is_lacking(const Fetcher *fetcher, const Node *file, guint64 largest)
{
    Range whole = {0, file->attr.size};
    Range gap;
    guint64 end = G_MAXUINT64;
    return S_ISREG(file->attr.mode) && whole.end && whole.end <= largest && !file->base &&
           attr_allows(&file->attr, R_OK) &&
           (!file->content || content_find_gap(file->content, whole, &gap)) &&
           !cache_has_saved(fetcher->session->cache, file) &&
           !(file->content && content_former_size(file->content)) &&
           !is_coming(fetcher, file, 0, &end);
}

static WalkStep guess_neighbour(Entry *entry, gpointer data)
{
    Guessing *guessing = data;
    Node *node = entry->node;
    /* git reads a few files of its repository, and then only compares the working tree with them.
     */
    if (guessing->repository && entry->parent == guessing->repository->parent)
        return WALK_STOP;
    if (node->directory)
        return is_set_apart(entry) ? WALK_SKIP : WALK_GO_ON;
    if (!is_lacking(guessing->fetcher, node,
                    guessing->download ? LARGEST_NEIGHBOUR : WALKER_BUDGET / 2))
        return WALK_GO_ON;
    if (node->attr.size > guessing->bytes_left)
        return WALK_STOP;
    guessing->bytes_left -= node->attr.size;
    Prefetch *prefetch = prefetch_for(guessing->fetcher, node);
    prefetch->guesses++;
    prefetch->unread += node->attr.size;
    if (guessing->download)
        guessing->path_bytes += download_add_neighbour(guessing->download, node);
    else
        g_array_append_val(guessing->fetcher->queue, node->id);
    tree_mark_used(guessing->fetcher->session->cache->tree, entry->parent, clock_now());
    return ++guessing->count < MOST_NEIGHBOURS && guessing->path_bytes < MOST_PATH_BYTES
               ? WALK_GO_ON
               : WALK_STOP;
}

static WalkStep guess_if_written_together(Entry *entry, gpointer data)
{
    const Guessing *guessing = data;
    return ABS(entry->node->attr.ctime.tv_sec - guessing->written_at) <= TOGETHER
               ? guess_neighbour(entry, data)
               : WALK_GO_ON;
}

/* ripgrep and fd take the names of a folder from last to first. A program is taken to be heading
 * for the side of `name` on which files are still lacking, if that is only one side. */
static void learn_direction(Fetcher *fetcher, const Entry *name)
{
    bool lacks_before = false;
    bool lacks_after = false;
    g_autoptr(GPtrArray) entries = tree_sorted_entries(name->parent);
    for (guint i = 0; i < entries->len && !(lacks_before && lacks_after); i++) {
        const Entry *entry = entries->pdata[i];
        if (entry != name && is_lacking(fetcher, entry->node, LARGEST_NEIGHBOUR))
            *(strcmp(entry->name, name->name) < 0 ? &lacks_before : &lacks_after) = true;
    }
    if (lacks_before != lacks_after)
        fetcher->direction = lacks_before ? WALK_BACKWARD : WALK_FORWARD;
}

static void add_neighbours(Fetcher *fetcher, Download *download, const Entry *name, guint64 budget)
{
    learn_direction(fetcher, name);
    Guessing guessing = {fetcher, download, budget, name->node->attr.ctime.tv_sec};
    for (const Entry *above = name->parent->names; above; above = above->parent->names)
        guessing.repository = git_is_store(above) ? above : guessing.repository;
    walk_outward(name->parent, name->name, fetcher->direction, guess_neighbour, &guessing);
    Node *apart = git_pointed_into(name);
    if (apart)
        walk_below(apart, guess_if_written_together, &guessing);
}

static bool is_downloading(const Node *file, gpointer fetcher)
{
    guint64 end = G_MAXUINT64;
    return is_coming(fetcher, file, 0, &end) || end != G_MAXUINT64;
}

void fetch_note_close(Fetcher *fetcher)
{
    holders_sweep(fetcher->session, is_downloading, fetcher);
}

static void start_queued(Fetcher *fetcher);

static void on_downloaded(Download *download, gpointer data)
{
    Fetcher *fetcher = data;
    g_ptr_array_remove(fetcher->downloads, download);
    if (!fetcher->session->wake || carrier_health(fetcher->session->carrier).state != CONNECTION_UP)
        fetch_cancel_queue(fetcher);
    start_queued(fetcher);
    session_wake(fetcher->session);
    fetch_note_close(fetcher);
}

static int start(Fetcher *fetcher, Node *file, Range range, CallFlags flags, bool has_grown)
{
    Download *download = download_new(fetcher->session, file, range);
    if (!download)
        return -ESTALE;
    if (has_grown)
        download_confirm_former(download, file);
    bool is_small = range.start == 0 && file->attr.size <= FIRST_WINDOW;
    /* Over the stream, packing neighbours takes longer than a call, so they come with a second
     * miss. */
    bool is_alone = !carrier_health(fetcher->session->carrier).no_stream &&
                    clock_now() - fetcher->missed_at > BUDGET_MEMORY;
    fetcher->missed_at = clock_now();
    guint64 budget = is_small ? MIN(next_budget(fetcher, prefetch_for(fetcher, file)),
                                    2 * largest_transfer(fetcher))
                              : 0;
    g_ptr_array_add(fetcher->downloads, download);
    if (budget && !is_alone && file->names && !file->names->hidden)
        add_neighbours(fetcher, download, file->names, budget);
    download_start(download, flags, on_downloaded, fetcher);
    return MUST_WAIT;
}

static bool has_room(const Fetcher *fetcher)
{
    guint count = 0;
    for (guint i = 0; i < fetcher->downloads->len; i++)
        count += download_is_awaited(fetcher->downloads->pdata[i]);
    return count < MOST_AWAITED && fetcher->downloads->len < MOST_DOWNLOADS;
}

int fetch_need(Fetcher *fetcher, Node *file, Range wanted, guint64 bytes_read)
{
    Range gap;
    if (!content_find_gap(cache_content(fetcher->session->cache, file), wanted, &gap))
        return 0;
    int failure = session_failure(fetcher->session, file);
    if (failure)
        return failure;
    guint64 window = window_for(fetcher, bytes_read);
    if (file->attr.size >= HUGE_FILE && bytes_read < LEAST_BYTES_READ)
        window = MIN(window, bytes_read ? FIRST_WINDOW : SAMPLE_WINDOW);
    /* A copy of what replaced it must come in one piece. */
    if (!file->names && !file->has_holder) {
        if (wanted.end > largest_transfer(fetcher))
            return -ESTALE;
        window = largest_transfer(fetcher) - gap.start;
    }
    guint64 end = gap.start + window;
    if (is_coming(fetcher, file, gap.start, &end) || !has_room(fetcher))
        return MUST_WAIT;
    /* A file that has grown needs only its end, if the sandbox still has what came before. */
    guint64 former = file->names && !file->base ? content_former_size(file->content) : 0;
    if (gap.start < former && former < file->attr.size)
        return start(fetcher, file, (Range){former, MAX(former + window, wanted.end)},
                     CALL_WAITED_ON, true);
    /* All of the read, since making room for one part could evict another. */
    return start(fetcher, file, (Range){wanted.start, MAX(end, wanted.end)}, CALL_WAITED_ON, false);
}

int fetch_hold(Fetcher *fetcher, Node *file)
{
    int failure = session_failure(fetcher->session, file);
    if (failure || is_downloading(file, fetcher))
        return failure ? failure : MUST_WAIT;
    if (holders_is_settled(fetcher->session, file) || file->attr.size <= 1)
        return 0;
    return has_room(fetcher) ? start(fetcher, file, (Range){0, 1}, CALL_WAITED_ON, false)
                             : MUST_WAIT;
}

int fetch_rest(Fetcher *fetcher, Node *file)
{
    bool is_wanted = file->open && file->open->is_read && file->attr.links <= 1 &&
                     file->attr.size <= largest_transfer(fetcher);
    return is_wanted && fetch_need(fetcher, file, (Range){0, file->attr.size}, 0) == MUST_WAIT
               ? MUST_WAIT
               : 0;
}

void fetch_ahead(Fetcher *fetcher, Node *file, guint64 offset, guint64 bytes_read)
{
    guint64 window = window_for(fetcher, bytes_read);
    guint64 horizon = MIN(offset + WINDOWS_AHEAD * window, file->attr.size);
    Range gap;
    while (bytes_read >= LEAST_BYTES_READ && fetcher->downloads->len < WINDOWS_AHEAD &&
           carrier_health(fetcher->session->carrier).state == CONNECTION_UP &&
           content_find_gap(file->content, (Range){offset, horizon}, &gap)) {
        /* A short tail is not worth two calls of its own. */
        offset =
            gap.start + window + (file->attr.size - gap.start < window * 5 / 4 ? window / 4 : 0);
        if (!is_coming(fetcher, file, gap.start, &offset) &&
            start(fetcher, file, (Range){gap.start, offset}, CALL_BACKGROUND, false) != MUST_WAIT)
            return;
    }
}

static Node *next_queued(const Fetcher *fetcher)
{
    return tree_find(fetcher->session->cache->tree,
                     g_array_index(fetcher->queue, guint64, fetcher->queue_next));
}

static void add_queued(Fetcher *fetcher, Download *download, guint64 room)
{
    gsize path_bytes = 0;
    for (guint count = 0; fetcher->queue_next < fetcher->queue->len &&
                          count < MOST_NEIGHBOURS / 2 && path_bytes < MOST_PATH_BYTES / 2;
         fetcher->queue_next++) {
        Node *file = next_queued(fetcher);
        if (!file || !is_lacking(fetcher, file, G_MAXUINT64))
            continue;
        if (file->attr.size > room)
            return;
        room -= file->attr.size;
        path_bytes += download_add_neighbour(download, file);
        count++;
    }
}

/* Starts the next stretch of the first file in the queue, and with its last the files after it. */
static void start_next_queued(Fetcher *fetcher)
{
    Node *file = next_queued(fetcher);
    guint64 room = MIN(QUEUED_BYTES, largest_transfer(fetcher));
    Range gap = {0};
    bool has_gap = file && S_ISREG(file->attr.mode) &&
                   content_find_gap(
                       cache_content(fetcher->session->cache, file),
                       (Range){MIN(fetcher->queue_offset, file->attr.size), file->attr.size}, &gap);
    gap.end = MIN(gap.end, gap.start + room);
    Download *download = has_gap && !is_coming(fetcher, file, gap.start, &gap.end)
                             ? download_new(fetcher->session, file, gap)
                             : NULL;
    bool is_last = !has_gap || gap.end >= file->attr.size;
    fetcher->queue_offset = is_last ? 0 : gap.end;
    fetcher->queue_next += is_last;
    if (!download)
        return;
    file->guessed = !file->open;
    g_ptr_array_add(fetcher->downloads, download);
    if (is_last)
        add_queued(fetcher, download, room - (gap.end - gap.start));
    download_start(download, CALL_BACKGROUND | (fetcher->is_queue_asked ? 0 : CALL_UNASKED),
                   on_downloaded, fetcher);
}

static void start_queued(Fetcher *fetcher)
{
    while (fetcher->queue_next < fetcher->queue->len && fetcher->downloads->len < WINDOWS_AHEAD)
        start_next_queued(fetcher);
    if (fetcher->queue_next == fetcher->queue->len)
        fetch_cancel_queue(fetcher);
}

void fetch_soon(Fetcher *fetcher, const GPtrArray *files)
{
    for (guint i = 0; i < files->len; i++)
        g_array_append_val(fetcher->queue, ((const Node *)files->pdata[i])->id);
    fetcher->is_queue_asked = true;
    start_queued(fetcher);
}

void fetch_cancel_queue(Fetcher *fetcher)
{
    g_array_set_size(fetcher->queue, 0);
    fetcher->queue_offset = fetcher->queue_next = 0;
    fetcher->is_queue_asked = false;
}

bool fetch_is_busy(const Fetcher *fetcher)
{
    return fetcher->downloads->len > 0;
}

static gboolean on_idle(gpointer data)
{
    Fetcher *fetcher = data;
    fetcher->idle = 0;
    start_queued(fetcher);
    return G_SOURCE_REMOVE;
}

/* One that is not read again is not fetched a second time, so a busy log costs nothing. */
void fetch_changed(Fetcher *fetcher, const GArray *differences)
{
    const Tree *tree = fetcher->session->cache->tree;
    for (guint i = 0; i < differences->len; i++) {
        const Difference *difference = &g_array_index(differences, Difference, i);
        const Node *file = tree_find(tree, difference->node);
        const Node *former = difference->victim ? tree_find(tree, difference->victim) : file;
        if (file && former && former->opened_generation && !former->guessed && !file->open &&
            file->names && is_lacking(fetcher, file, LARGEST_REFETCHED))
            g_array_append_val(fetcher->queue, file->id);
    }
    if (fetcher->queue->len && !fetcher->idle)
        fetcher->idle = g_idle_add_full(G_PRIORITY_DEFAULT, on_idle, fetcher, NULL);
}

static void stay_ahead(Fetcher *fetcher, Prefetch *prefetch, const Entry *name)
{
    guint64 lead = MIN(3 * prefetch->budget, store_capacity(fetcher->session->cache->store) / 4);
    if (prefetch->budget < WALKER_BUDGET || prefetch->is_exhausted || fetcher->queue->len ||
        fetcher->downloads->len >= WINDOWS_AHEAD || prefetch->unread + WALKER_BUDGET > lead)
        return;
    Guessing guessing = {fetcher, NULL, MIN(lead - prefetch->unread, QUEUED_BYTES)};
    walk_outward(name->parent, name->name, fetcher->direction, guess_neighbour, &guessing);
    prefetch->is_exhausted = !guessing.count;
    start_queued(fetcher);
}

void fetch_note_open(Fetcher *fetcher, Node *file)
{
    if (!file->guessed)
        return;
    file->guessed = false;
    Prefetch *prefetch = prefetch_for(fetcher, file);
    if (clock_now() - MAX(fetcher->used_at, fetcher->session->fetched_at) > BUDGET_MEMORY)
        *prefetch = (Prefetch){FIRST_BUDGET};
    prefetch->hits++;
    prefetch->unread -= MIN(prefetch->unread, file->attr.size);
    fetcher->used_at = clock_now();
    if (file->names && prefetch == &fetcher->ordinary)
        stay_ahead(fetcher, prefetch, file->names);
}

guint64 fetch_arrived(const Fetcher *fetcher)
{
    guint64 bytes = 0;
    for (guint i = 0; i < fetcher->downloads->len; i++)
        bytes += download_arrived(fetcher->downloads->pdata[i]);
    return bytes;
}
