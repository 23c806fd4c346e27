#include "fs/helper/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEAD_TEXT "ref: refs/heads/none\n"

Path path_format(const char *format, ...)
{
    Path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

Path path_folder(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? path_format("%.*s", (int)(slash - path), path) : path_format(".");
}

Path path_of_descriptor(int fd)
{
    return path_format("/proc/self/fd/%d", fd);
}

int path_make_hidden(const char *top)
{
    static const char *const FOLDERS[] = {"",
                                          "/.git",
                                          HIDDEN_INSIDE,
                                          (HIDDEN_INSIDE "/.git"),
                                          (HIDDEN_INSIDE "/.git/objects"),
                                          (HIDDEN_INSIDE "/.git/refs")};
    for (size_t i = 0; i < sizeof FOLDERS / sizeof *FOLDERS; i++) {
        if (mkdir(path_format("%s%s", top, FOLDERS[i]).text, 0700) != 0 && errno != EEXIST)
            return errno;
    }
    int fd = open(path_format("%s" HIDDEN_INSIDE "/.git/HEAD", top).text, O_WRONLY | O_CREAT, 0600);
    if (fd < 0)
        return errno;
    int error = write(fd, HEAD_TEXT, strlen(HEAD_TEXT)) < 0 ? errno : 0;
    close(fd);
    return error;
}

void path_remove_hidden(const char *path)
{
    Path folder = path_folder(path);
    size_t length = strlen(folder.text);
    if (length < strlen(HIDDEN_INSIDE))
        return;
    char *inside = folder.text + length - strlen(HIDDEN_INSIDE);
    if (strcmp(inside, HIDDEN_INSIDE) != 0)
        return;
    *inside = '\0';
    path_remove_tree(folder.text);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    remove(path);
    return 0;
}

void path_remove_tree(const char *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
