/* Everything below the kernel, in one thread: the daemon's cache, handlers, pull and push; a
 * carrier whose calls a seeded scheduler runs, delays and spoils; and a sandbox with the real
 * executors. */
#pragma once

#include "fs/mount/mount.h"
#include "tests/sim/sandbox.h"

/* The chance of each mishap, for one call. */
typedef struct {
    double lose_call, lose_reply;
    double repeat; /* it runs, or runs again, at some later time */
} Mishaps;

typedef struct {
    Carrier carrier;
    ConnectionHealth health;
    Options options;
    Mount mount;
    Sandbox *sandbox;
    pid_t process; /* that makes the local system calls */
    GRand *random;
    Mishaps mishaps;
    GPtrArray *calls; /* that have not been answered */
    GPtrArray *late;  /* that nobody waits for any more, and that may still run */
    GString *trace;   /* what has happened, a line for each event */
} World;

/* Call once, first. No mode stops root, so a test that runs as root becomes another user. */
void world_prepare_process(void);

World *world_new(guint32 seed, bool uses_helper, bool has_one_mount);
void world_free(World *world);

void world_set_ttl(World *world, gint64 ttl);

void world_note(World *world, const char *format, ...) G_GNUC_PRINTF(2, 3);

static inline bool world_chance(World *world, double probability)
{
    return g_rand_double(world->random) < probability;
}

/* One call runs or is answered; or, if there is none, some time passes. */
void world_step(World *world);
/* Lets time pass, in which no call makes progress. */
void world_wait(World *world, gint64 time);

/* Waits for every change, as `islofs --sync` does. Returns a negative errno. */
int world_sync(World *world);

/* The next batch gets no reply. With `runs`, the sandbox has applied it all the same. */
void world_lose_batch(World *world, bool runs);

/* The daemon is killed, and a new one takes up its journal. Open files are lost. */
void world_crash(World *world);

/* The sandbox's temporary files are removed, and the ledgers with them. */
void world_wipe(World *world);

/* Moves the held changes into the folder `salvage` beside the workspace. */
void world_salvage(World *world);
