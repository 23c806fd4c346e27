#include "fs/push/payload/delta.h"

#include <string.h>
#include <unistd.h>

#define WINDOW (256 << 10)
/* Long enough not to recur by chance in text. */
#define SAMPLE 256
/* Each step costs the sandbox a process. */
#define LEAST_MATCH (16 << 10)
#define MOST_MATCHES 200
/* Bounds the time that is lost on unrelated bytes. */
#define MOST_SEARCHED (G_GINT64_CONSTANT(384) << 20)
#define FIRST_STRIDE 1024

typedef struct {
    DeltaSource *source;
    const guint8 *target;
    gsize size;
    guint8 *window;
    gint64 search_left;
} Search;

typedef struct {
    gsize start, end; /* in the target */
    guint64 offset;   /* in the source */
} Match;

static gsize read_window(const Search *search, guint64 offset, gsize most)
{
    ssize_t got = pread(search->source->fd, search->window, MIN(most, WINDOW), (off_t)offset);
    return (gsize)MAX(got, 0);
}

static gboolean find_between(Search *search, guint64 from, guint64 to, Match *match)
{
    for (; from < to && search->search_left > 0; from += WINDOW - SAMPLE) {
        const guint8 *found = memmem(search->window, read_window(search, from, WINDOW),
                                     search->target + match->start, SAMPLE);
        search->search_left -= WINDOW;
        if (found) {
            match->offset = from + (guint64)(found - search->window);
            return TRUE;
        }
    }
    return FALSE;
}

static void extend_forward(const Search *search, Match *match)
{
    for (;;) {
        gsize got = read_window(search, match->offset + (match->end - match->start),
                                search->size - match->end);
        const guint8 *ours = search->target + match->end;
        gsize same = memcmp(search->window, ours, got) == 0 ? got : 0;
        while (same < got && search->window[same] == ours[same])
            same++;
        match->end += same;
        if (same < WINDOW)
            return;
    }
}

static void extend_backward(const Search *search, Match *match, gsize floor)
{
    for (gsize left = 0; !left && match->start > floor && match->offset;) {
        gsize wanted = MIN(MIN(match->start - floor, match->offset), WINDOW);
        if (read_window(search, match->offset - wanted, wanted) != wanted)
            return;
        for (left = wanted; left && search->window[left - 1] == search->target[match->start - 1];
             left--) {
            match->start--;
            match->offset--;
        }
    }
}

/* Samples the target at growing strides from `floor` on. */
static gboolean find_match(Search *search, gsize floor, Match *match)
{
    const DeltaSource *source = search->source;
    for (gsize stride = FIRST_STRIDE; floor + stride + SAMPLE <= search->size; stride *= 4) {
        *match = (Match){floor + stride, floor + stride};
        if (!find_between(search, source->hint, source->size, match) &&
            !find_between(search, 0, source->hint, match))
            continue;
        extend_forward(search, match);
        extend_backward(search, match, floor);
        if (match->end - match->start >= LEAST_MATCH)
            return TRUE;
    }
    return FALSE;
}

GByteArray *delta_make(DeltaSource *source, const guint8 *target, gsize size)
{
    g_autofree guint8 *window = g_malloc(WINDOW);
    Search search = {source, target, size, window, MOST_SEARCHED};
    g_autoptr(GArray) matches = g_array_new(FALSE, FALSE, sizeof(Match));
    gsize matched = 0;
    for (Match match = {0};
         matches->len < MOST_MATCHES && find_match(&search, match.end, &match);) {
        g_array_append_val(matches, match);
        matched += match.end - match.start;
        source->hint = match.offset + (match.end - match.start);
    }
    if (matched <= size / 2)
        return NULL;

    g_autofree char *md5 = g_compute_checksum_for_data(G_CHECKSUM_MD5, target, size);
    g_autoptr(GString) steps = g_string_new(md5);
    GByteArray *delta = g_byte_array_new();
    gsize done = 0;
    g_array_append_val(matches, ((Match){size, size}));
    for (guint i = 0; i < matches->len; i++) {
        const Match *match = &g_array_index(matches, Match, i);
        if (match->start > done)
            g_string_append_printf(steps, " +%zu", match->start - done);
        g_byte_array_append(delta, target + done, (guint)(match->start - done));
        if (match->end > match->start)
            g_string_append_printf(steps, " %" G_GUINT64_FORMAT "+%zu", match->offset,
                                   match->end - match->start);
        done = match->end;
    }
    g_string_append_c(steps, '\n');
    return g_byte_array_prepend(delta, (const guint8 *)steps->str, (guint)steps->len);
}
