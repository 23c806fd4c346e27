#include "fs/helper/ledger.h"

#include "fs/helper/paths.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Room that is given up on a full disk, so that a removal can still be recorded. */
#define BALLAST_BYTES (256 << 10)
/* How long a repeated call waits for an earlier one that is still at work. */
#define LOCK_SECONDS 60
#define POLLS_A_SECOND 500

static int open_numbered(const char *work, const char *name, long long number, int flags)
{
    return open(path_format("%s/%s.%lld", work, name, number).text, flags, 0644);
}

/* Removes the floors and ledgers below `floor`, and returns the highest floor. */
static long long sweep(const char *work, long long floor)
{
    long long highest = 0;
    DIR *folder = opendir(work);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        bool is_floor = strncmp(entry->d_name, "floor.", strlen("floor.")) == 0;
        if (!is_floor && strncmp(entry->d_name, "ledger.", strlen("ledger.")) != 0)
            continue;
        long long number = strtoll(strchr(entry->d_name, '.') + 1, NULL, 10);
        if (number < floor)
            unlinkat(dirfd(folder), entry->d_name, 0);
        if (is_floor && number > highest)
            highest = number;
    }
    if (folder)
        closedir(folder);
    return highest;
}

void ledger_raise_floor(const char *work, long long floor)
{
    int fd = open_numbered(work, "floor", floor, O_WRONLY | O_CREAT);
    if (fd >= 0 && close(fd) == 0)
        sweep(work, floor);
}

static bool ends_with(int fd, const char *record)
{
    char tail[32];
    ssize_t length = (ssize_t)strlen(record) + 2;
    off_t size = lseek(fd, 0, SEEK_END);
    return size >= length && pread(fd, tail, (size_t)length, size - length) == length && !tail[0] &&
           memcmp(tail + 1, record, (size_t)length - 1) == 0;
}

static Earlier find_ending(const char *work, long long batch)
{
    int fd = open_numbered(work, "ledger", batch, O_RDONLY);
    if (fd < 0)
        return EARLIER_PENDING;
    Earlier ending = ends_with(fd, "Z whole")     ? EARLIER_WHOLE
                     : ends_with(fd, "Z stopped") ? EARLIER_STOPPED
                                                  : EARLIER_PENDING;
    close(fd);
    return ending;
}

Earlier ledger_await(const char *work, const char *numbers, int seconds)
{
    int polls = seconds * POLLS_A_SECOND;
    char *rest = NULL;
    for (long long batch; (batch = strtoll(numbers, &rest, 10)); numbers = rest) {
        Earlier ending = EARLIER_PENDING;
        while ((ending = find_ending(work, batch)) == EARLIER_PENDING && polls-- > 0)
            usleep(1000000 / POLLS_A_SECOND);
        if (ending != EARLIER_WHOLE)
            return ending;
    }
    return EARLIER_WHOLE;
}

/* The result ends in an extra NUL. */
static char *read_whole(const Ledger *ledger, size_t *size)
{
    off_t end = lseek(ledger->fd, 0, SEEK_END);
    char *text = end >= 0 ? calloc((size_t)end + 1, 1) : NULL;
    if (!text || pread(ledger->fd, text, (size_t)end, 0) != end)
        exit(EXIT_FAILURE);
    *size = (size_t)end;
    return text;
}

/* A record that was cut short may name one of the user's folders instead. */
static bool is_temporary(const Ledger *ledger, const char *path)
{
    Path stage = path_format("%s/stage.", ledger->work);
    return strstr(path_format("/%s", path).text, "/.islofs-") ||
           strncmp(path, stage.text, strlen(stage.text)) == 0;
}

static void end_if_interrupted(const Ledger *ledger, const char *text, size_t size)
{
    for (const char *record = text; record < text + size; record += strlen(record) + 1) {
        if (record[0] == 'Z')
            return;
    }
    for (const char *record = text; record < text + size; record += strlen(record) + 1) {
        if (record[0] == 'T' && record[1] == ' ' && record + strlen(record) < text + size &&
            is_temporary(ledger, record + 2))
            path_remove_tree(record + 2);
    }
    /* The first NUL ends a record that was cut short. */
    ledger_note(ledger, "%cI%cZ stopped", 0, 0);
}

LedgerState ledger_open(Ledger *ledger, const char *work, long long batch)
{
    *ledger = (Ledger){work, open_numbered(work, "ledger", batch, O_RDWR | O_CREAT | O_APPEND)};
    alarm(LOCK_SECONDS);
    if (flock(ledger->fd, LOCK_EX) != 0)
        exit(EXIT_FAILURE);
    alarm(0);
    if (sweep(work, 0) > batch || access(path_format("%s/clock", work).text, F_OK) != 0)
        return LEDGER_OBSOLETE;
    size_t size = 0;
    char *text = read_whole(ledger, &size);
    if (size)
        end_if_interrupted(ledger, text, size);
    free(text);
    return size ? LEDGER_ENDED : LEDGER_EMPTY;
}

void ledger_note(const Ledger *ledger, const char *format, ...)
{
    char record[sizeof(Path) + 256];
    va_list arguments;
    va_start(arguments, format);
    ssize_t size = vsnprintf(record, sizeof record, format, arguments) + 1;
    va_end(arguments);
    ssize_t written = write(ledger->fd, record, (size_t)size);
    if (written == size)
        return;
    written = written < 0 ? 0 : written;
    unlink(path_format("%s/ballast", ledger->work).text);
    if (write(ledger->fd, record + written, (size_t)(size - written)) != size - written)
        exit(EXIT_FAILURE);
}

static void keep_ballast(const char *work)
{
    Path path = path_format("%s/ballast", work);
    int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (fd < 0)
        return;
    if (posix_fallocate(fd, 0, BALLAST_BYTES) != 0)
        unlink(path.text);
    close(fd);
}

void ledger_reply(const Ledger *ledger)
{
    size_t size = 0;
    char *text = read_whole(ledger, &size);
    close(ledger->fd);
    fwrite(text, 1, size, stdout);
    free(text);
    keep_ballast(ledger->work);
}
