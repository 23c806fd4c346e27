/* Pull and push over a scene, with a fake clock and a carrier whose calls the test answers. */
#pragma once

#include "fs/pull/bytes/fetch.h"
#include "fs/pull/outage.h"
#include "fs/push/push.h"
#include "tests/unit/fake_clock.h"
#include "tests/unit/scene.h"

#define RIG_TTL (2 * SECOND)
#define RIG_TIMEOUT (30 * SECOND)

typedef struct {
    Carrier carrier;
    ConnectionHealth health; /* for the test to change */
    GQueue calls;            /* unanswered, oldest first */
    Scene *scene;
    Session *session;
    Scanner *scanner;
    Fetcher *fetcher;
    Pusher *pusher;
} Rig;

/* The test starts as in scene.h, with every listing expired. */
void rig_add_test(const char *name, void (*test)(Rig *rig));

/* The daemon dies, and a new one takes up the journal. */
void rig_restart(Rig *rig);

/* Waits for the oldest call, which must be of `operation`. The clock stays as it is. */
const Call *rig_expect(Rig *rig, const char *operation);
/* Lets `time` pass, by the end of which so many calls must be unanswered. */
void rig_assert_calls(Rig *rig, gint64 time, guint count);
/* The oldest call must be a batch of these changes, written as for scene_assert_changes. */
void rig_assert_batch(Rig *rig, const char *expected);
/* Whether an argument of the oldest call holds `text`. */
bool rig_mentions(Rig *rig, const char *text);

/* These end the oldest call. In `records`, a newline stands for a NUL. `payload` may be NULL. */
void rig_answer(Rig *rig, const char *records, const char *payload);
void rig_fail(Rig *rig, ConnectionError code);
/* Answers a batch: all of it is refused with the errno `error`, or applied if that is zero. */
void rig_judge(Rig *rig, int error);
