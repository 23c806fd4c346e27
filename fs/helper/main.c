/* The helper: a small static program that runs a batch of steps in the sandbox, with a system call
 * where fs/remote/apply/steps.sh needs a process. The two take the same input and give the same
 * reply.
 *
 *     helper WORK ROOT BATCH FLOOR EARLIER SECONDS MODE < PAYLOAD
 *
 * The batch waits for up to SECONDS for the batches listed in EARLIER, and runs only if they ran
 * whole. With the MODE "cancel", a batch that has not begun is recorded as stopped.
 *
 *     helper WORK TOKEN FLAGS PATH LAPSE_SECONDS SECONDS
 *
 * This form waits for up to SECONDS for a lock, takes it as the step `lock` does, and prints the
 * errno.
 *
 *     helper add WORK < FOLDERS
 *     helper report WORK EPOCH CURSOR SECONDS
 *
 * These speak to the watcher: see watcher.h. */
#include "fs/helper/detached/watcher.h"
#include "fs/helper/locks.h"
#include "fs/helper/steps.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    WORK = 1,
    ROOT,
    BATCH,
    FLOOR,
    EARLIER,
    SECONDS,
    MODE,
    ARGUMENTS
};

static void print_space(const char *tag, const char *path)
{
    struct statvfs space;
    if (statvfs(path, &space) == 0)
        printf("%s %lu %llu %llu %llu %llu %llu %lu%c", tag, space.f_frsize,
               (unsigned long long)space.f_blocks, (unsigned long long)space.f_bfree,
               (unsigned long long)space.f_bavail, (unsigned long long)space.f_files,
               (unsigned long long)space.f_ffree, space.f_namemax, 0);
}

static void print_volume(void)
{
    struct stat root;
    if (stat(".", &root) == 0)
        printf("V %llu%c", (unsigned long long)root.st_dev, 0);
    print_space("F", ".");
}

/* Returns whether the ledger has an ending now. */
static bool begin(Run *run, char **argv, Earlier earlier, bool has_payload, int root_error)
{
    bool runs = earlier == EARLIER_WHOLE && strcmp(argv[MODE], "cancel") != 0;
    if (earlier == EARLIER_PENDING) {
        printf("Q%c", 0);
        return false;
    }
    if (runs && !has_payload) {
        print_space("W", argv[WORK]);
        return false;
    }
    ledger_note(&run->ledger, "H " LEDGER_FORMAT);
    if (runs && root_error)
        ledger_note(&run->ledger, "N %d", root_error);
    ledger_note(&run->ledger, runs && !root_error && steps_run(run) ? "Z whole" : "Z stopped");
    return true;
}

static int await_lock(char **argv)
{
    Run run = {.ledger.work = argv[WORK],
               .step = {.size = strtoll(argv[2], NULL, 10),
                        .flags = argv[3],
                        .path = argv[4],
                        .guard = "",
                        .keep = strtoll(argv[5], NULL, 10)}};
    printf("%d", locks_await(&run, (unsigned)strtoul(argv[6], NULL, 10)));
    locks_end(&run);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "add") == 0)
        return watcher_add(argv[2]);
    if (argc == 6 && strcmp(argv[1], "report") == 0)
        return watcher_report(argv[2], argv[3], argv[4], argv[5]);
    if (argc != ARGUMENTS)
        return argc == ARGUMENTS - 1 ? await_lock(argv) : 2;
    /* SIGIO comes if a program opens a file in the moment in which we have a lease on it. */
    signal(SIGIO, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    umask(0);
    Run run = {.own_name = path_format(".%s-%s", basename(argv[WORK]), argv[BATCH])};
    bool has_payload = payload_open(&run.payload);
    ledger_raise_floor(argv[WORK], strtoll(argv[FLOOR], NULL, 10));
    Earlier earlier = ledger_await(argv[WORK], argv[EARLIER], (int)strtol(argv[SECONDS], NULL, 10));
    int root_error = chdir(argv[ROOT]) == 0 ? 0 : errno;
    LedgerState state = ledger_open(&run.ledger, argv[WORK], strtoll(argv[BATCH], NULL, 10));
    if (state == LEDGER_OBSOLETE) {
        printf("G%c", 0);
    } else if (state == LEDGER_ENDED || begin(&run, argv, earlier, has_payload, root_error)) {
        if (!root_error)
            print_volume();
        ledger_reply(&run.ledger);
    }
    payload_close(&run.payload);
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
