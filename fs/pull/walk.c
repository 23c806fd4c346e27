#include "fs/pull/walk.h"

#include <string.h>

/* Bounds the time that one walk takes from the event loop. */
#define MOST_VISITS 60000

typedef struct {
    WalkVisit visit;
    gpointer data;
    guint visits;
} Walk;

/* Returns whether to go on. */
static bool walk_directory(Walk *walk, Node *directory, const char *name, const Node *done)
{
    g_autoptr(GPtrArray) entries = tree_sorted_entries(directory);
    guint first = 0;
    while (first < entries->len && strcmp(((Entry *)entries->pdata[first])->name, name) < 0)
        first++;
    for (int directories = 0; directories <= 1; directories++) {
        for (guint i = 0; i < entries->len; i++) {
            Entry *entry = entries->pdata[(first + i) % entries->len];
            if ((entry->node->directory != NULL) != directories || entry->node == done)
                continue;
            WalkStep step = walk->visit(entry, walk->data);
            if (step == WALK_STOP || ++walk->visits > MOST_VISITS)
                return false;
            if (directories && step == WALK_GO_ON && !walk_directory(walk, entry->node, "", NULL))
                return false;
        }
    }
    return true;
}

void walk_outward(Node *directory, const char *name, WalkVisit visit, gpointer data)
{
    Walk walk = {visit, data, 0};
    const Node *done = NULL;
    while (walk_directory(&walk, directory, name, done) && directory->names) {
        done = directory;
        name = directory->names->name;
        directory = directory->names->parent;
    }
}

void walk_below(Node *directory, WalkVisit visit, gpointer data)
{
    walk_directory(&(Walk){visit, data, 0}, directory, "", NULL);
}
