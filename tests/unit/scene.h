/* A real cache in a temporary directory, and file operations on it as the mount would make them.
 * Paths are relative to the root. Every function fails the test if its operation fails. */
#pragma once

#include "cache/cache.h"

#include <glib-object.h>

/* What each file that the sandbox lists holds, and the sandbox's clock when it was written. */
#define SCENE_OLD_TEXT "old"
#define SCENE_OLD_TIME 1000

typedef struct {
    char *directory, *journal_directory;
    Cache *cache;
    GCallback variant;
} Scene;

/* The test starts with a root that holds the files a and b, and the empty directory d. */
void scene_add_test(const char *name, void (*test)(Scene *scene));

/* The same, with something for the test to find in `variant`. */
void scene_add_variant(const char *name, void (*test)(Scene *scene), GCallback variant);

void scene_close(Scene *scene);

/* Takes up the journal as a new mount would. Nothing is listed yet. */
void scene_open(Scene *scene);

/* The attributes that the sandbox gives `name`. A trailing slash makes it a directory. */
Attr scene_attr(const char *name);

/* Merges a whole listing of `names`, between spaces, from a call that began at `tick`. */
void scene_list_at(Scene *scene, const char *path, const char *names, guint64 tick);
void scene_list(Scene *scene, const char *path, const char *names);

/* NULL if it is not shown. */
Node *scene_node(Scene *scene, const char *path);

/* Creates or empties the file, and leaves it open for writing. */
Node *scene_begin_save(Scene *scene, const char *path);
void scene_write(Scene *scene, Node *file, const char *text, guint64 offset);
void scene_end_save(Scene *scene, Node *file);

void scene_save(Scene *scene, const char *path, const char *text);
void scene_append(Scene *scene, const char *path, const char *text);
void scene_make(Scene *scene, const char *path, guint32 mode, const char *target);
void scene_link(Scene *scene, const char *from, const char *to);
void scene_rename(Scene *scene, const char *from, const char *to);
void scene_remove(Scene *scene, const char *path);
void scene_chmod(Scene *scene, const char *path, guint32 mode);

/* The pending changes, oldest first. */
GPtrArray *scene_changes(Scene *scene);
Change *scene_change(Scene *scene, guint index);

/* Marks every pending change as sent. */
void scene_send(Scene *scene);

/* The sandbox applies every pending change. */
void scene_apply(Scene *scene);

/* `expected` reads like "mkdir e, rename a>e/a, put b!", where ! marks a change with a victim. */
void scene_assert_changes(const GPtrArray *changes, const char *expected);
void scene_assert_backlog(Scene *scene, const char *expected);
void scene_assert_names(Scene *scene, const char *path, const char *expected);
void scene_assert_text(Scene *scene, const char *path, const char *expected);
