#include "fs/helper/detached/sockets.h"

#include <stdbool.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

/* Above any descriptor that the helper can have. */
#define MOST_DESCRIPTORS 1100

struct sockaddr_un sockets_address(const char *work, const char *name)
{
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", work, name);
    return address;
}

int sockets_listen(struct sockaddr_un address)
{
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    unlink(address.sun_path);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    close(fd);
    return -1;
}

int sockets_connect(struct sockaddr_un address)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return fd;
    close(fd);
    return -1;
}

void sockets_limit_waits(int fd, int seconds)
{
    struct timeval patience = {seconds};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
}

void sockets_detach(const int *kept, int count)
{
    setsid();
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
        bool is_kept = false;
        for (int i = 0; i < count; i++)
            is_kept |= kept[i] == fd;
        if (!is_kept)
            close(fd);
    }
}
