/* What the helper's detached processes share: a socket in the work directory, and leaving the call
 * that started them. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

struct sockaddr_un sockets_address(const char *work, const char *name);
/* These return -1 on failure. A listener takes the place of any earlier one. */
int sockets_listen(struct sockaddr_un address);
int sockets_connect(struct sockaddr_un address);
/* A process that has been stopped must not hold up the other end for ever. */
void sockets_limit_waits(int fd, int seconds);

/* Takes a session of its own, and closes all other descriptors. A call does not end while anything
 * has its output open, and the ledger is locked by its descriptor. */
void sockets_detach(const int *kept, int count);
