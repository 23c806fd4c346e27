#include "fs/pull/walk.h"

#include <string.h>

/* Bounds the time that one walk takes from the event loop. */
#define MOST_VISITS 60000

typedef struct {
    WalkVisit visit;
    gpointer data;
    WalkDirection direction;
    guint visits;
} Walk;

static Entry *entry_at(const Walk *walk, const GPtrArray *sorted, guint index)
{
    return sorted->pdata[walk->direction == WALK_FORWARD ? index : sorted->len - 1 - index];
}

static bool comes_before(const Walk *walk, const Entry *entry, const char *name)
{
    int order = strcmp(entry->name, name);
    return walk->direction == WALK_FORWARD ? order < 0 : order > 0;
}

/* Returns whether to go on. An empty `name` stands for the start. */
static bool walk_directory(Walk *walk, Node *directory, const char *name, const Node *done)
{
    g_autoptr(GPtrArray) entries = tree_sorted_entries(directory);
    guint first = 0;
    while (*name && first < entries->len &&
           comes_before(walk, entry_at(walk, entries, first), name))
        first++;
    for (int directories = 0; directories <= 1; directories++) {
        for (guint i = 0; i < entries->len; i++) {
            Entry *entry = entry_at(walk, entries, (first + i) % entries->len);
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

void walk_outward(Node *directory, const char *name, WalkDirection direction, WalkVisit visit,
                  gpointer data)
{
    Walk walk = {visit, data, direction};
    const Node *done = NULL;
    while (walk_directory(&walk, directory, name, done) && directory->names) {
        done = directory;
        name = directory->names->name;
        directory = directory->names->parent;
    }
}

void walk_below(Node *directory, WalkVisit visit, gpointer data)
{
    walk_directory(&(Walk){visit, data, WALK_FORWARD}, directory, "", NULL);
}
