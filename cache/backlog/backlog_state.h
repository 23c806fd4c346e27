/* What backlog.c, which queues changes, shares with settle.c, which ends them. */
#pragma once

#include "cache/journal/journal.h"

typedef struct Backlog Backlog;

struct Backlog {
    Tree *tree;
    Journal *journal;
    GQueue changes;
    GHashTable *by_number;
    guint held, moving_changes, lock_changes;
    bool serves_root;
    pid_t caller;
    LockObserver observer;
    GQueue locks;
    guint64 bytes;
    GArray *owed_rows; /* of applied changes, where a full disk has kept us from deleting them */
};

void backlog_set_held(Backlog *backlog, Change *change, int error, const char *cause);

/* Also frees the change. */
void backlog_dequeue(Backlog *backlog, Change *change);
