#include "fs/helper/detached/holder.h"

#include "fs/helper/detached/sockets.h"
#include "fs/helper/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAP_MILLISECONDS 100
/* A holder that has been stopped must not hold up a batch for long. */
#define ANSWER_SECONDS 5

static Path marker_path(const char *work, long long token)
{
    return path_format("%s/held.%lld", work, token);
}

static struct sockaddr_un socket_address(const char *work, long long token)
{
    return sockets_address(work, path_format("held.%lld.socket", token).text);
}

/* One byte, and the descriptor that goes with it. */
typedef struct {
    char byte;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header;
} Parcel;

static void prepare_parcel(Parcel *parcel)
{
    *parcel = (Parcel){.part = {&parcel->byte, 1},
                       .header = {.msg_iov = &parcel->part,
                                  .msg_iovlen = 1,
                                  .msg_control = parcel->control,
                                  .msg_controllen = sizeof parcel->control}};
}

static void lend(int client, int fd)
{
    Parcel parcel;
    prepare_parcel(&parcel);
    struct cmsghdr *control = CMSG_FIRSTHDR(&parcel.header);
    *control = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(control), &fd, sizeof fd);
    sendmsg(client, &parcel.header, MSG_NOSIGNAL);
    close(client);
}

/* Time is counted in naps, so a pause of the whole sandbox does not use it up. */
static void hold(int fd, int marker, int listener, int seconds)
{
    off_t size = 0;
    for (int naps = 0; naps < seconds * (1000 / NAP_MILLISECONDS); naps++) {
        bool has_client = poll(&(struct pollfd){listener, POLLIN}, 1, NAP_MILLISECONDS) > 0;
        struct stat status;
        if (fstat(marker, &status) != 0 || !status.st_nlink)
            return;
        if (has_client)
            lend(accept(listener, NULL, NULL), fd);
        if (has_client || status.st_size != size)
            naps = -1;
        size = status.st_size;
    }
}

static void remove_files(const char *work, long long token)
{
    unlink(marker_path(work, token).text);
    unlink(socket_address(work, token).sun_path);
}

static _Noreturn void become_holder(const char *work, long long token, int fd, int marker,
                                    int listener, int seconds)
{
    sockets_detach((const int[]){fd, marker, listener}, 3);
    if (chdir(work) == 0)
        hold(fd, marker, listener, seconds);
    struct stat status;
    if (fstat(marker, &status) == 0 && status.st_nlink)
        remove_files(work, token);
    close(fd);
    _exit(EXIT_SUCCESS);
}

static int connect_to(const char *work, long long token)
{
    int fd = sockets_connect(socket_address(work, token));
    sockets_limit_waits(fd, ANSWER_SECONDS);
    return fd;
}

/* Returns the lent descriptor, or -1 if the holder has ended instead. Closes `connection`. */
static int receive(int connection)
{
    Parcel parcel;
    prepare_parcel(&parcel);
    int fd = -1;
    if (recvmsg(connection, &parcel.header, MSG_CMSG_CLOEXEC) == 1 && CMSG_FIRSTHDR(&parcel.header))
        memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&parcel.header)), sizeof fd);
    close(connection);
    return fd;
}

int holder_start(const char *work, long long token, int fd, int seconds)
{
    remove_files(work, token);
    int marker = open(marker_path(work, token).text, O_WRONLY | O_CREAT | O_EXCL, 0600);
    int listener = marker >= 0 ? sockets_listen(socket_address(work, token)) : -1;
    pid_t pid = listener >= 0 ? fork() : -1;
    if (!pid)
        become_holder(work, token, fd, marker, listener, seconds);
    bool has_started = pid > 0 && dprintf(marker, "%d\n", pid) > 0;
    close(listener);
    close(marker);
    /* Its answer shows that it has closed its copies of our other locks. */
    int lent = has_started ? receive(connect_to(work, token)) : -1;
    if (lent >= 0)
        return close(lent);
    remove_files(work, token);
    return ENOLCK;
}

/* A process of the same pid is not likely to be in our work directory too. */
static bool is_holder(const char *work, int pid)
{
    struct stat ours;
    struct stat its;
    return pid > 0 && stat(work, &ours) == 0 &&
           stat(path_format("/proc/%d/cwd", pid).text, &its) == 0 && ours.st_ino == its.st_ino &&
           ours.st_dev == its.st_dev;
}

static int renew(const char *work, long long token)
{
    char text[16] = "";
    int marker = open(marker_path(work, token).text, O_RDWR | O_APPEND);
    bool is_renewed = read(marker, text, sizeof text - 1) > 0 && write(marker, "\n", 1) == 1;
    close(marker);
    return is_renewed ? (int)strtol(text, NULL, 10) : 0;
}

bool holder_borrow(const char *work, long long token, int *fd)
{
    int connection = connect_to(work, token);
    *fd = connection >= 0 ? receive(connection) : -1;
    return connection >= 0 ? *fd >= 0 : is_holder(work, renew(work, token));
}

void holder_stop(const char *work, long long token)
{
    int pid = renew(work, token);
    unlink(marker_path(work, token).text);
    int connection = connect_to(work, token);
    if (connection >= 0)
        close(receive(connection));
    for (int naps = 0; connection < 0 && is_holder(work, pid) && naps < ANSWER_SECONDS * 100;
         naps++)
        usleep(10000);
    remove_files(work, token);
}
