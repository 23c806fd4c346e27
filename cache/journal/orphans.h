/* Bytes beside a journal that none of its rows explains: those of a save that a crash cut short, or
 * of rows that are lost. They wait in the folder `orphans` until someone salvages them. */
#pragma once

#include "cache/store/layer.h"

typedef struct {
    char *file;
    char *path; /* what it was written as, relative to the mount; NULL if that is not known */
    guint64 start, end; /* of its bytes, in both */
} Orphan;

/* Moves a layer's file there. `directory` is the journal's. */
bool orphans_adopt(const char *directory, const char *file, GError **error);
/* Moves there what a layer's file holds past its last range. */
void orphans_take_excess(const char *directory, const Layer *layer, const char *path);
/* For a journal that cannot be read: makes orphans of the database and of every layer. */
bool orphans_adopt_all(const char *directory, GError **error);

/* The items are Orphans. */
GPtrArray *orphans_list(const char *directory);
