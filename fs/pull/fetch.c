#include "fs/pull/fetch.h"

#include "cache/backlog/open_file.h"
#include "fs/base/clock.h"
#include "fs/git/layout.h"
#include "fs/pull/download.h"
#include "fs/pull/holders.h"
#include "fs/pull/outward.h"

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
#define LEAST_APPETITE (384 << 10)
#define WINDOWS_AHEAD 3
#define MOST_DOWNLOADS 4
/* With one scan, a parallel search then leaves a save its two calls. */
#define MOST_AWAITED 3
/* After a pause this long, what was learnt of the last program no longer applies. */
#define BUDGET_MEMORY (3 * SECOND)

typedef struct {
    guint64 budget;
    guint guesses, hits; /* since the budget last changed */
} Prefetch;

struct Fetcher {
    Pull *pull;
    GPtrArray *downloads;
    Prefetch ordinary, apart;
    gint64 used_at, missed_at;
};

Fetcher *fetcher_new(Pull *pull)
{
    Fetcher *fetcher = g_new(Fetcher, 1);
    *fetcher = (Fetcher){.pull = pull,
                         .downloads = g_ptr_array_new(),
                         .ordinary.budget = FIRST_BUDGET,
                         .apart.budget = FIRST_BUDGET};
    return fetcher;
}

void fetcher_free(Fetcher *fetcher)
{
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
    return MIN(carrier_health(fetcher->pull->carrier).payload_size,
               store_capacity(fetcher->pull->cache->store) / 8);
}

static guint64 window_for(const Fetcher *fetcher, guint64 appetite)
{
    return MIN(MAX(MIN(appetite, LARGEST_BUDGET) * 16, FIRST_WINDOW), largest_transfer(fetcher));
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

void fetch_note_open(Fetcher *fetcher, Node *file)
{
    if (file->guessed) {
        prefetch_for(fetcher, file)->hits++;
        fetcher->used_at = clock_now();
    }
    file->guessed = false;
}

static guint64 next_budget(Fetcher *fetcher, Prefetch *prefetch)
{
    gint64 pause = clock_now() - MAX(fetcher->used_at, fetcher->pull->fetched_at);
    if (fetcher->downloads->len)
        return prefetch->budget;
    if (pause > BUDGET_MEMORY)
        prefetch->budget = FIRST_BUDGET;
    else if (prefetch->hits >= 2 && prefetch->hits * 8 >= prefetch->guesses)
        prefetch->budget = MIN(prefetch->budget * GROWTH, LARGEST_BUDGET);
    else if (prefetch->guesses && !prefetch->hits)
        prefetch->budget = MAX(prefetch->budget / 4, SMALLEST_BUDGET);
    prefetch->guesses = prefetch->hits = 0;
    return prefetch->budget;
}

typedef struct {
    Fetcher *fetcher;
    Download *download;
    guint64 bytes_left;
    time_t written_at; /* the ctime of the awaited file */
    gsize path_bytes;
    guint count;
} Guessing;

static OutwardStep guess_neighbour(Entry *entry, gpointer data)
{
    Guessing *guessing = data;
    Node *node = entry->node;
    if (node->directory)
        return is_set_apart(entry) ? OUTWARD_SKIP : OUTWARD_GO_ON;
    Range whole = {0, node->attr.size};
    Range gap;
    guint64 end = G_MAXUINT64;
    if (!S_ISREG(node->attr.mode) || !whole.end || whole.end > LARGEST_NEIGHBOUR || node->base ||
        !attr_allows(&node->attr, R_OK) ||
        (node->content && !content_find_gap(node->content, whole, &gap)) ||
        cache_has_shelved(guessing->fetcher->pull->cache, node) ||
        (node->content && content_former_size(node->content)) ||
        is_coming(guessing->fetcher, node, 0, &end))
        return OUTWARD_GO_ON;
    if (whole.end > guessing->bytes_left)
        return OUTWARD_STOP;
    guessing->bytes_left -= whole.end;
    prefetch_for(guessing->fetcher, node)->guesses++;
    guessing->path_bytes += download_add_neighbour(guessing->download, node);
    tree_mark_used(guessing->fetcher->pull->cache->tree, entry->parent, clock_now());
    return ++guessing->count < MOST_NEIGHBOURS && guessing->path_bytes < MOST_PATH_BYTES
               ? OUTWARD_GO_ON
               : OUTWARD_STOP;
}

static OutwardStep guess_if_written_together(Entry *entry, gpointer data)
{
    const Guessing *guessing = data;
    return ABS(entry->node->attr.ctime.tv_sec - guessing->written_at) <= TOGETHER
               ? guess_neighbour(entry, data)
               : OUTWARD_GO_ON;
}

static void add_neighbours(Fetcher *fetcher, Download *download, const Entry *name, guint64 budget)
{
    Guessing guessing = {fetcher, download, budget, name->node->attr.ctime.tv_sec};
    outward_walk(name->parent, name->name, guess_neighbour, &guessing);
    Node *apart = git_pointed_into(name);
    if (apart)
        outward_walk_below(apart, guess_if_written_together, &guessing);
}

static bool is_downloading(const Node *file, gpointer fetcher)
{
    guint64 end = G_MAXUINT64;
    return is_coming(fetcher, file, 0, &end) || end != G_MAXUINT64;
}

void fetch_note_close(Fetcher *fetcher)
{
    holders_sweep(fetcher->pull, is_downloading, fetcher);
}

static void on_downloaded(Download *download, gpointer data)
{
    Fetcher *fetcher = data;
    g_ptr_array_remove(fetcher->downloads, download);
    pull_wake(fetcher->pull);
    fetch_note_close(fetcher);
}

static int start(Fetcher *fetcher, Node *file, Range range, CallFlags flags, bool has_grown)
{
    Download *download = download_new(fetcher->pull, file, range);
    if (!download)
        return -ESTALE;
    if (has_grown)
        download_confirm_former(download, file);
    bool is_small = range.start == 0 && file->attr.size <= FIRST_WINDOW;
    /* Over the stream, packing neighbours takes longer than a call, so they come with a second
     * miss. */
    bool is_alone = !carrier_health(fetcher->pull->carrier).no_stream &&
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

int fetch_need(Fetcher *fetcher, Node *file, Range wanted, guint64 appetite)
{
    Range gap;
    if (!content_find_gap(cache_content(fetcher->pull->cache, file), wanted, &gap))
        return 0;
    int failure = pull_failure(fetcher->pull, file);
    if (failure)
        return failure;
    guint64 window = window_for(fetcher, appetite);
    if (file->attr.size >= HUGE_FILE && appetite < LEAST_APPETITE)
        window = MIN(window, appetite ? FIRST_WINDOW : SAMPLE_WINDOW);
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
    int failure = pull_failure(fetcher->pull, file);
    if (failure || is_downloading(file, fetcher))
        return failure ? failure : MUST_WAIT;
    if (holders_is_settled(fetcher->pull, file) || file->attr.size <= 1)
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

void fetch_ahead(Fetcher *fetcher, Node *file, guint64 offset, guint64 appetite)
{
    guint64 window = window_for(fetcher, appetite);
    guint64 horizon = MIN(offset + WINDOWS_AHEAD * window, file->attr.size);
    Range gap;
    while (appetite >= LEAST_APPETITE && fetcher->downloads->len < WINDOWS_AHEAD &&
           carrier_health(fetcher->pull->carrier).state == LINK_UP &&
           content_find_gap(file->content, (Range){offset, horizon}, &gap)) {
        /* A short tail is not worth two calls of its own. */
        offset =
            gap.start + window + (file->attr.size - gap.start < window * 5 / 4 ? window / 4 : 0);
        if (!is_coming(fetcher, file, gap.start, &offset) &&
            start(fetcher, file, (Range){gap.start, offset}, CALL_BACKGROUND, false) != MUST_WAIT)
            return;
    }
}
