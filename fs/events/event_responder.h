/* Answers the replayer's requests: shows it the tree as it was before one difference, and has its
 * changes succeed without effect. They are taken as the kernel sends them, ahead of libfuse, so no
 * handler, journal or call can ever see one. */
#pragma once

#include "fs/mount/mount.h"

/* What a name leads to. A zero `node` is for one that is missing. */
typedef struct {
    guint64 parent;
    const char *name;
    guint64 node;
    guint32 mode;
} Sight;

typedef struct {
    GArray *sights;
    const Difference *difference; /* NULL between jobs */
    guint target;                 /* the index of the sight of its name */
} EventResponder;

/* Whether the message is one that must not reach libfuse. `replayer` is zero if there is none. */
bool event_responder_claims(const void *message, pid_t replayer);
void event_responder_answer(EventResponder *responder, Mount *mount, const void *message);

/* Whether a program here has changed one of its names since, which makes a replay untrue. */
bool event_responder_is_overtaken(const Tree *tree, const Difference *difference);
