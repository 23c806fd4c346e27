#include "fs/exec/io/deferred_output.h"

#include <errno.h>
#include <fcntl.h>
#include <gio/gunixinputstream.h>
#include <gio/gunixoutputstream.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static bool is_file_in(int fd, const MountInfo *mount)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))
        return false;
    g_autofree char *device = g_strdup_printf("%u:%u", major(file.st_dev), minor(file.st_dev));
    return g_str_equal(device, mount->device);
}

/* In the cache folder, since /tmp is often memory. It keeps its name until its bytes are safe. */
static int open_temporary(char **path, GError **error)
{
    *path = g_build_filename(g_get_user_cache_dir(), "islofs-exec-XXXXXX", NULL);
    g_mkdir_with_parents(g_get_user_cache_dir(), 0700);
    int fd = g_mkstemp_full(*path, O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED,
                    "cannot keep the output in %s while the command runs: %s",
                    g_get_user_cache_dir(), g_strerror(errno));
        g_clear_pointer(path, g_free);
    }
    return fd;
}

bool deferred_output_begin(DeferredOutput *deferred, const MountInfo *mount, GError **error)
{
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        if (!is_file_in(stream, mount))
            continue;
        int temporary = open_temporary(&deferred->paths[stream], error);
        if (temporary < 0)
            return false;
        deferred->files[stream] = fcntl(stream, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        dup2(temporary, stream);
        close(temporary);
    }
    return true;
}

static bool release(DeferredOutput *deferred, int stream, GError **error)
{
    int file = deferred->files[stream];
    g_autofree char *path = deferred->paths[stream];
    /* Has the mount find out what the command did to the file, which a write alone does not. */
    fstat(file, &(struct stat){0});
    lseek(stream, 0, SEEK_SET);
    g_autoptr(GInputStream) from = g_unix_input_stream_new(stream, FALSE);
    g_autoptr(GOutputStream) to = g_unix_output_stream_new(file, FALSE);
    gssize size = g_output_stream_splice(to, from, G_OUTPUT_STREAM_SPLICE_NONE, NULL, error);
    dup2(file, stream);
    close(file);
    if (size < 0)
        g_prefix_error(error, "the output is in %s, since it cannot be written to %s: ", path,
                       stream == STDOUT_FILENO ? "stdout" : "stderr");
    else
        unlink(path);
    return size >= 0;
}

bool deferred_output_release(DeferredOutput *deferred, GError **error)
{
    bool is_whole = true;
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        if (deferred->files[stream])
            is_whole &= release(deferred, stream, is_whole ? error : NULL);
    }
    return is_whole;
}
