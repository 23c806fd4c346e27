#include "fs/helper/detached/watcher.h"

#include "fs/helper/detached/sockets.h"
#include "fs/helper/detached/watches.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <time.h>
#include <unistd.h>

#define SOCKET_NAME "watcher.socket"
/* Times are in milliseconds. */
#define LIFETIME 600000
/* The changes of one save or one command then share a report. */
#define GATHERING 10
/* Sweeps come this often, unless that would take more than the given part of a core. */
#define LEAST_SWEEP_PAUSE 1000
#define SWEEP_SHARE 200
/* For a request to arrive, and for its answer beyond the wait that it asks for. */
#define PATIENCE_SECONDS 20

typedef struct {
    int listener, work_events;
    int waiter; /* the connection that waits for a report, or -1 */
    unsigned long long waiter_epoch;
    long long wait_ends, sweep_due, asked_at;
} Watcher;

static long long milliseconds(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000LL + time.tv_nsec / 1000000;
}

static long long now(void)
{
    return milliseconds(CLOCK_BOOTTIME);
}

static void look(Watcher *watcher)
{
    if (now() >= watcher->sweep_due) {
        long long began = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
        watches_sweep();
        long long pause = (milliseconds(CLOCK_PROCESS_CPUTIME_ID) - began) * SWEEP_SHARE;
        watcher->sweep_due = now() + (pause > LEAST_SWEEP_PAUSE ? pause : LEAST_SWEEP_PAUSE);
    }
    watches_drain();
}

/* An answer is one line. */
static void end_answer(FILE *out)
{
    fputc('\n', out);
    fclose(out);
}

/* Closes the connection. */
static void answer_report(int connection)
{
    FILE *out = fdopen(connection, "w");
    if (!out)
        _exit(EXIT_FAILURE);
    watches_print(out);
    end_answer(out);
}

static void add_folders(FILE *in)
{
    char *text = NULL;
    size_t size = 0;
    char *id = NULL;
    char *path = NULL;
    size_t rooms[2] = {0};
    FILE *refused = open_memstream(&text, &size);
    if (!refused)
        _exit(EXIT_FAILURE);
    watches_drain();
    fprintf(refused, "%llu", watches_epoch());
    while (getdelim(&id, &rooms[0], 0, in) > 0 && getdelim(&path, &rooms[1], 0, in) > 0) {
        if (!watches_add(strtoull(id, NULL, 10), path))
            fprintf(refused, " %s", id);
    }
    end_answer(refused);
    dprintf(fileno(in), "%s", text);
    free(text);
    free(id);
    free(path);
}

static void take_request(Watcher *watcher, int connection)
{
    char line[96] = "";
    sockets_limit_waits(connection, PATIENCE_SECONDS);
    FILE *in = fdopen(connection, "r");
    if (!in)
        return;
    watcher->asked_at = now();
    if (fgets(line, sizeof line, in) && strcmp(line, "add\n") == 0) {
        add_folders(in);
    } else {
        char *rest = line;
        unsigned long long epoch = strtoull(rest, &rest, 10);
        unsigned long long cursor = strtoull(rest, &rest, 10);
        long long seconds = strtoll(rest, NULL, 10);
        look(watcher);
        bool has_news = epoch != watches_epoch() || watches_acknowledge(cursor);
        if (has_news || seconds <= 0) {
            answer_report(dup(connection));
        } else {
            if (watcher->waiter >= 0)
                answer_report(watcher->waiter);
            watcher->waiter = dup(connection);
            watcher->waiter_epoch = epoch;
            watcher->wait_ends = now() + seconds * 1000;
        }
    }
    fclose(in);
}

static void serve_waiter(Watcher *watcher)
{
    look(watcher);
    bool has_news = watcher->waiter_epoch != watches_epoch() || watches_acknowledge(0);
    if (!has_news && now() < watcher->wait_ends)
        return;
    if (has_news)
        usleep(GATHERING * 1000);
    watches_drain();
    answer_report(watcher->waiter);
    watcher->waiter = -1;
}

static void serve(Watcher *watcher)
{
    for (watches_reset(); now() < watcher->asked_at + LIFETIME;) {
        long long due = watcher->waiter < 0                       ? watcher->asked_at + LIFETIME
                        : watcher->wait_ends < watcher->sweep_due ? watcher->wait_ends
                                                                  : watcher->sweep_due;
        struct pollfd ready[] = {{watcher->work_events, POLLIN},
                                 {watcher->listener, POLLIN},
                                 {watches_descriptor(), POLLIN}};
        poll(ready, 3, due > now() ? (int)(due - now()) : 0);
        if (ready[0].revents)
            return;
        watches_drain();
        if (ready[1].revents)
            take_request(watcher, accept(watcher->listener, NULL, NULL));
        if (watcher->waiter >= 0)
            serve_waiter(watcher);
    }
}

static _Noreturn void become_watcher(const char *work, int listener)
{
    sockets_detach((const int[]){listener}, 1);
    signal(SIGPIPE, SIG_IGN);
    Watcher watcher = {listener, inotify_init1(IN_CLOEXEC), -1, .asked_at = now()};
    /* An unmount renames the work directory, and a wipe removes the socket. */
    if (chdir("/") == 0 && inotify_add_watch(watcher.work_events, work, IN_MOVE_SELF) >= 0 &&
        inotify_add_watch(watcher.work_events, sockets_address(work, SOCKET_NAME).sun_path,
                          IN_ATTRIB) >= 0)
        serve(&watcher);
    _exit(EXIT_SUCCESS);
}

static int connect_or_start(const char *work)
{
    int connection = sockets_connect(sockets_address(work, SOCKET_NAME));
    int listener = connection < 0 ? sockets_listen(sockets_address(work, SOCKET_NAME)) : -1;
    if (listener < 0)
        return connection;
    if (fork() == 0)
        become_watcher(work, listener);
    close(listener);
    return sockets_connect(sockets_address(work, SOCKET_NAME));
}

/* Copies until the end. Returns the last byte, or zero. */
static char copy(int from, int to)
{
    char bytes[16 << 10];
    char last = 0;
    for (ssize_t size; (size = read(from, bytes, sizeof bytes)) > 0; last = bytes[size - 1]) {
        if (write(to, bytes, (size_t)size) != size)
            return 0;
    }
    return last;
}

static int print_answer(int connection, int seconds)
{
    sockets_limit_waits(connection, seconds + PATIENCE_SECONDS);
    shutdown(connection, SHUT_WR);
    return copy(connection, STDOUT_FILENO) == '\n' ? EXIT_SUCCESS : EXIT_FAILURE;
}

int watcher_add(const char *work)
{
    int connection = connect_or_start(work);
    dprintf(connection, "add\n");
    copy(STDIN_FILENO, connection);
    return print_answer(connection, 0);
}

int watcher_report(const char *work, const char *epoch, const char *cursor, const char *seconds)
{
    int connection = sockets_connect(sockets_address(work, SOCKET_NAME));
    dprintf(connection, "%s %s %s\n", epoch, cursor, seconds);
    return print_answer(connection, (int)strtol(seconds, NULL, 10));
}
