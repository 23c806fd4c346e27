#include "cache/store/ranges.h"

#include <string.h>

void ranges_clear(Ranges *ranges)
{
    g_clear_pointer(&ranges->items, g_free);
    ranges->count = 0;
}

void ranges_assign(Ranges *ranges, const Range *items, guint count)
{
    g_free(ranges->items);
    ranges->items = g_memdup2(items, count * sizeof *items);
    ranges->count = count;
}

static guint first_ending_after(const Ranges *ranges, guint64 offset)
{
    guint low = 0;
    guint high = ranges->count;
    while (low < high) {
        guint middle = (low + high) / 2;
        if (ranges->items[middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void ranges_add(Ranges *ranges, guint64 start, guint64 end)
{
    if (start >= end)
        return;
    guint first = start ? first_ending_after(ranges, start - 1) : 0;
    guint past = first;
    for (; past < ranges->count && ranges->items[past].start <= end; past++) {
        start = MIN(start, ranges->items[past].start);
        end = MAX(end, ranges->items[past].end);
    }
    if (past == first)
        ranges->items = g_renew(Range, ranges->items, ranges->count + 1);
    memmove(ranges->items + first + 1, ranges->items + past,
            (ranges->count - past) * sizeof(Range));
    ranges->items[first] = (Range){start, end};
    ranges->count = ranges->count + 1 - (past - first);
}

void ranges_cut(Ranges *ranges, guint64 end)
{
    guint kept = first_ending_after(ranges, end);
    if (kept < ranges->count && ranges->items[kept].start < end)
        ranges->items[kept++].end = end;
    ranges->count = kept;
}

bool ranges_probe(const Ranges *ranges, guint64 offset, guint64 *end)
{
    guint index = first_ending_after(ranges, offset);
    if (index == ranges->count)
        return false;
    const Range *range = &ranges->items[index];
    bool inside = range->start <= offset;
    *end = MIN(*end, inside ? range->end : range->start);
    return inside;
}

bool ranges_overlap(const Ranges *ranges, guint64 start, guint64 end)
{
    guint64 until = end;
    return start < end && (ranges_probe(ranges, start, &until) || until < end);
}

guint64 ranges_total(const Ranges *ranges)
{
    guint64 total = 0;
    for (guint i = 0; i < ranges->count; i++)
        total += ranges->items[i].end - ranges->items[i].start;
    return total;
}
