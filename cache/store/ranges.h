/* A set of byte ranges, kept sorted and merged. A zeroed Ranges is empty. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    guint64 start, end;
} Range;

typedef struct {
    Range *items;
    guint count;
} Ranges;

void ranges_clear(Ranges *ranges);
void ranges_assign(Ranges *ranges, const Range *items, guint count);
void ranges_add(Ranges *ranges, guint64 start, guint64 end);

/* Removes everything from `end` on. */
void ranges_cut(Ranges *ranges, guint64 end);

/* Whether `offset` is in the set. Lowers `end` to where that stops being the answer. */
bool ranges_probe(const Ranges *ranges, guint64 offset, guint64 *end);

bool ranges_overlap(const Ranges *ranges, guint64 start, guint64 end);
guint64 ranges_total(const Ranges *ranges);
