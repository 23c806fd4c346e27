#include "fs/daemon/mountpoint.h"

#include "fs/base/quote.h"
#include "fs/base/text.h"
#include "fs/control/client.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define MOST_NAMES_SHOWN 10

bool mountpoint_unmount(const char *path, bool lazily, GError **error)
{
    const char *argv[] = {"fusermount3", lazily ? "-uz" : "-u", "--", path, NULL};
    g_autofree char *said = NULL;
    int status = 0;
    if (!g_spawn_sync("/", (char **)argv, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_STDOUT_TO_DEV_NULL,
                      NULL, NULL, NULL, &said, &status, error))
        return false;
    g_autofree char *cause = text_summary(said, strlen(said));
    g_autofree char *word = quote_for_user(path);
    if (status && text_errno(cause) == EBUSY)
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_BUSY,
                    "%s is busy; close the programs that use it (`fuser -vm %s` lists them)", path,
                    word);
    else if (status)
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED, "cannot unmount %s: %s", path, cause);
    return status == 0;
}

void mountpoint_explain_refusal(GError *error, const char *profile)
{
    if (!strstr(error->message, "fusermount3: ") || text_errno(error->message) != EACCES ||
        !g_file_test(profile, G_FILE_TEST_EXISTS))
        return;
    g_autofree char *said = error->message;
    error->message =
        g_strdup_printf("%s. AppArmor lets fusermount3 mount only in places such as your "
                        "home directory, /mnt and /tmp; choose one, or see %s",
                        said, profile);
}

void mountpoint_set_not_mounted(const char *path, GError **error)
{
    g_set_error(error, G_IO_ERROR, G_IO_ERROR_NOT_MOUNTED,
                "%s is not an islofs mount; `islofs --status` lists yours", path);
}

static bool clear_if_dead(const char *path, GError **error)
{
    g_autoptr(GPtrArray) mounts = mounts_list();
    const MountInfo *mount = mounts_holding(mounts, path);
    if (!mount)
        return true;
    if (!g_str_equal(mount->point, path)) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED,
                    "%s is inside the islofs mount %s; choose a local directory", path,
                    mount->point);
        return false;
    }
    g_autoptr(GError) failure = NULL;
    G_GNUC_UNUSED g_autoptr(Client) client = client_connect(mount, &failure);
    if (!g_error_matches(failure, G_IO_ERROR, G_IO_ERROR_CONNECTION_REFUSED)) {
        g_set_error(error, G_IO_ERROR, G_IO_ERROR_ALREADY_MOUNTED,
                    "%s is already mounted at %s; unmount it, or choose another directory",
                    mount->source, path);
        return false;
    }
    g_message("clearing the dead mount at %s", path);
    return mountpoint_unmount(path, true, error);
}

/* The daemon would wait on itself for a file under its own mount. */
static bool check_hides_nothing(const Options *options, GError **error)
{
    g_autofree char *state = g_build_filename(g_get_user_state_dir(), "islofs", NULL);
    g_autofree char *cache = g_build_filename(g_get_user_cache_dir(), "islofs", NULL);
    const char *needed[] = {
        state,       cache, g_get_user_state_dir(), g_get_user_cache_dir(), g_get_home_dir(),
        options->cli};
    for (gsize i = 0; i < G_N_ELEMENTS(needed) && needed[i]; i++) {
        g_autofree char *path = mounts_resolve(needed[i]);
        if (mounts_path_below(path, options->mountpoint)) {
            g_set_error(error, G_IO_ERROR, G_IO_ERROR_FAILED,
                        "a mount at %s would hide %s, which islofs needs; choose another directory",
                        options->mountpoint, path);
            return false;
        }
    }
    return true;
}

/* Such as a save that an editor made while nothing was mounted. */
static bool check_is_empty(const char *path, GError **error)
{
    g_autoptr(GString) names = g_string_new(NULL);
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    guint count = 0;
    for (const char *name; directory && (name = g_dir_read_name(directory)); count++) {
        if (count < MOST_NAMES_SHOWN)
            g_string_append_printf(names, "%s%s", count ? ", " : "", name);
    }
    if (count > MOST_NAMES_SHOWN)
        g_string_append_printf(names, " and %u more", count - MOST_NAMES_SHOWN);
    if (count)
        g_set_error(
            error, G_IO_ERROR, G_IO_ERROR_NOT_EMPTY,
            "%s is not empty, and a mount would hide %s; move that away, or pass -o nonempty", path,
            names->str);
    return !count;
}

bool mountpoint_prepare(const Options *options, GError **error)
{
    const char *path = options->mountpoint;
    if (!clear_if_dead(path, error))
        return false;
    struct stat status;
    int failure =
        stat(path, &status) != 0 && (errno != ENOENT || g_mkdir_with_parents(path, 0700) != 0 ||
                                     stat(path, &status) != 0)
            ? errno
        : !S_ISDIR(status.st_mode)       ? ENOTDIR
        : getuid() && access(path, W_OK) ? errno
                                         : 0;
    if (failure) {
        g_set_error(error, G_IO_ERROR, g_io_error_from_errno(failure),
                    "bad mount point %s: %s; choose a directory of your own", path,
                    g_strerror(failure));
        return false;
    }
    return check_hides_nothing(options, error) &&
           (options->nonempty || check_is_empty(path, error));
}
