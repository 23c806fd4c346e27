/* Preloaded, it gives any libfuse two traits of 3.18. A build of that without statx never answers
 * the request for it, and FUSE_URING_ENABLE has it call the handlers from threads of its own. */
#define _GNU_SOURCE
#define FUSE_USE_VERSION 35

#include <dlfcn.h>
#include <fuse3/fuse_lowlevel.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPCODE_STATX 52

void fuse_session_process_buf(struct fuse_session *se, const struct fuse_buf *buf)
{
    void (*process)(struct fuse_session *, const struct fuse_buf *) = NULL;
    *(void **)&process = dlsym(RTLD_NEXT, "fuse_session_process_buf");
    uint32_t opcode = ((const struct fuse_in_header *)buf->mem)->opcode;
    const char *uring = getenv("FUSE_URING_ENABLE");
    if (opcode == FUSE_INIT)
        fprintf(stderr, "io_uring is %s\n", uring && strcmp(uring, "0") != 0 ? "on" : "off");
    if (opcode != OPCODE_STATX)
        process(se, buf);
}
