/* A file's bytes: unsent layers, over what is cached of the sandbox's version.
 * A Store keeps the cached part of all files under one cap. */
#pragma once

#include "cache/store/layer.h"
#include "cache/store/saved_cache.h"

typedef struct Store Store;
typedef struct Content Content;

Store *store_new(const char *directory, guint64 capacity);
void store_free(Store *store);
guint64 store_used(const Store *store);
guint64 store_capacity(const Store *store);

/* From now on the saved cache in `directory` counts toward the cap, and is the first to make
 * room. */
void store_open_saved(Store *store, const char *directory);
bool store_has_saved(const Store *store, SavedLabel label);

Content *content_new(Store *store);
void content_free(Content *content);

/* The cached bytes can no longer be fetched again, so they stay, whatever the cap; or they can
 * again.
 */
void content_keep(Content *content, bool is_kept);

/* Finds the first stretch of `wanted` that only the sandbox has. */
bool content_find_gap(const Content *content, Range wanted, Range *gap);

/* -ENODATA if some of the bytes must be fetched first. */
int content_read(Content *content, void *buffer, gsize size, guint64 offset);

/* Caches bytes of the sandbox's version. */
int content_fill(Content *content, const void *bytes, gsize size, guint64 offset);

/* The sandbox's version changed. */
void content_forget(Content *content);
/* The same, for a file that has grown. Its first bytes are set aside, as they may still be true. */
void content_outgrow(Content *content);
/* How many bytes are set aside, and their MD5, which is NULL if they have vanished. */
guint64 content_former_size(const Content *content);
/* As content_open_cached. */
int content_open_former(const Content *content, guint64 *size);
/* Differs for each time that bytes are set aside. */
guint64 content_former_number(const Content *content);
/* The sandbox has said whether the version now starts with those bytes. */
void content_settle_former(Content *content, bool is_confirmed);
/* Drops the layers too. */
void content_clear(Content *content);
/* The bytes just cached may be from the middle of a write, which will not move the version again.
 */
void content_mark_unsure(Content *content, gint64 now);
/* Whether some have been unsure since `before`, and can be fetched again. */
bool content_is_due(const Content *content, gint64 before);
/* The MD5 of the sandbox's version, which has `size` bytes. NULL unless they are all cached. */
char *content_digest(Content *content, guint64 size);

/* A descriptor on the bytes that are cached from the start on, and their `size`; or -1 and zero. */
int content_open_cached(const Content *content, guint64 *size);

void content_push_layer(Content *content, Layer *layer);
void content_remove_layer(Content *content, Layer *layer);

/* Copies into the oldest layer the cached bytes that show through it, so that it has the whole
 * file. Returns a negative errno: ENODATA if some are not cached. */
int content_fill_layer(Content *content, Layer *layer);

/* The sandbox has applied the oldest layer, which thus becomes cached bytes. */
void content_settle_layer(Content *content, Layer *layer);

/* Leaves the start of the cached bytes for a later mount. */
void content_save(Content *content, SavedLabel label);
/* Takes up what an earlier mount has left of a file that now has `size` bytes. */
void content_load_saved(Content *content, SavedLabel label, guint64 size);
