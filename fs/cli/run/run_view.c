#include "fs/cli/run/run_view.h"

#include "fs/control/mounts.h"
#include "fs/control/remote_shell.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <gio/gio.h>
#include <glob.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define SSH_SETTINGS "/etc/ssh/ssh_config.d/*"
#define ACCOUNTS "/etc/passwd"

static const char NAMESPACE_CURE[] =
    "--run needs user namespaces, which are denied here. On Ubuntu, allow them with `sudo sysctl "
    "kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere, see the sysctls "
    "user.max_user_namespaces and kernel.unprivileged_userns_clone. Or mount at the sandbox's own "
    "path, which needs none";

static bool fail(GError **error, const char *what, const char *path)
{
    g_set_error(error, G_IO_ERROR, g_io_error_from_errno(errno), "cannot %s %s: %s", what, path,
                g_strerror(errno));
    return false;
}

static bool write_text(const char *path, const char *text)
{
    return g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0644, NULL);
}

/* AppArmor lets the namespace be made, and then denies all that it is good for. */
static bool enter_namespace(GError **error)
{
    bool is_root = !geteuid();
    g_autofree char *users = g_strdup_printf("%u %u 1", geteuid(), geteuid());
    g_autofree char *groups = g_strdup_printf("%u %u 1", getegid(), getegid());
    if (unshare(CLONE_NEWNS | (is_root ? 0 : CLONE_NEWUSER)) == 0 &&
        (is_root ||
         (write_text("/proc/self/setgroups", "deny") && write_text("/proc/self/uid_map", users) &&
          write_text("/proc/self/gid_map", groups))) &&
        mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0)
        return true;
    g_set_error(error, G_IO_ERROR, G_IO_ERROR_PERMISSION_DENIED,
                "cannot make a mount namespace (%s). %s", g_strerror(errno), NAMESPACE_CURE);
    return false;
}

static bool bind_path(const char *source, const char *target)
{
    return mount(source, target, NULL, MS_BIND | MS_REC, NULL) == 0;
}

/* Makes the entries of `folder` appear in the working directory. One that cannot be bound, such as
 * a dead mount, stays empty. */
static void bind_entries(DIR *folder)
{
    for (const struct dirent *entry; (entry = readdir(folder));) {
        g_autofree char *source =
            g_strdup_printf("/proc/self/fd/%d/%s", dirfd(folder), entry->d_name);
        g_autofree char *target = g_file_read_link(source, NULL);
        bool is_folder = entry->d_type == DT_DIR ||
                         (entry->d_type == DT_UNKNOWN && g_file_test(source, G_FILE_TEST_IS_DIR));
        int result = target      ? symlink(target, entry->d_name)
                     : is_folder ? mkdir(entry->d_name, 0755)
                                 : mknod(entry->d_name, S_IFREG, 0);
        if (result == 0 && !target)
            bind_path(source, entry->d_name);
    }
}

/* Covers `above` with a copy of itself that also has `place`. The copy is read-only, since what was
 * written to it would be lost. */
static bool make_in_copy(const char *above, const char *place)
{
    bool is_top = g_str_equal(above, "/");
    DIR *folder = opendir(above);
    /* A path starts below what is mounted on the root, and ".." leads onto it. */
    bool is_covered = folder && mount("islofs-run", above, "tmpfs", 0, "mode=755") == 0 &&
                      chdir(is_top ? "/.." : above) == 0;
    if (is_covered)
        bind_entries(folder);
    if (folder)
        closedir(folder);
    return is_covered && (!is_top || chroot(".") == 0) && g_mkdir_with_parents(place, 0755) == 0 &&
           mount(NULL, ".", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) == 0;
}

/* A folder in which the user can write, such as /tmp, must stay writable, so it gets a real one. */
static bool make_place(const char *place)
{
    g_autofree char *above = g_strdup(place);
    while (access(above, F_OK) != 0 && errno == ENOENT) {
        g_autofree char *below = above;
        above = g_path_get_dirname(below);
    }
    g_autofree char *resolved = mounts_resolve(above);
    g_autoptr(GPtrArray) mounts = mounts_list();
    /* In another sandbox's mount, that would be a change to the sandbox. */
    bool is_local = !mounts_holding(mounts, resolved) || g_str_equal(above, place);
    return (is_local && !g_str_equal(above, "/") && g_mkdir_with_parents(place, 0755) == 0) ||
           make_in_copy(above, place);
}

static bool show_mount_at(const RunView *view, const char *place, GError **error)
{
    g_autofree char *resolved = mounts_resolve(place);
    if (g_str_equal(resolved, view->mountpoint))
        return true;
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    const char *needed[] = {g_get_home_dir(),
                            g_get_user_state_dir(),
                            g_get_user_cache_dir(),
                            view->mountpoint,
                            self,
                            "/bin/sh",
                            ACCOUNTS};
    for (gsize i = 0; i < G_N_ELEMENTS(needed); i++) {
        g_autofree char *path = mounts_resolve(needed[i]);
        if (mounts_path_below(path, resolved)) {
            g_set_error(
                error, G_IO_ERROR, G_IO_ERROR_FAILED,
                "the sandbox's %s would hide this machine's %s; name a folder below it as DIR",
                place, path);
            return false;
        }
    }
    return (make_place(place) && bind_path(view->mountpoint, place)) ||
           fail(error, "show the mount at", place);
}

/* Shows `text` in the place of the file at `path`. */
static bool cover_file(const char *scratch, const char *path, const char *text)
{
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *copy = g_build_filename(scratch, name, NULL);
    return write_text(copy, text) && bind_path(copy, path);
}

/* ssh refuses to start if these are neither root's nor the user's, and here root's are nobody's. */
static void own_ssh_settings(const char *scratch)
{
    glob_t found = {0};
    glob(SSH_SETTINGS, 0, NULL, &found);
    for (gsize i = 0; geteuid() && i < found.gl_pathc; i++) {
        g_autofree char *text = NULL;
        if (g_file_get_contents(found.gl_pathv[i], &text, NULL, NULL))
            cover_file(scratch, found.gl_pathv[i], text);
    }
    globfree(&found);
}

/* Some programs, such as Codex, ask for the user's login shell and ignore $SHELL. The first line
 * with the user's id counts. */
static bool set_login_shell(const char *scratch, const char *shell)
{
    g_autofree char *others = NULL;
    g_autofree char *text =
        g_file_get_contents(ACCOUNTS, &others, NULL, NULL)
            ? g_strdup_printf("%s:x:%u:%u:%s:%s:%s\n%s", g_get_user_name(), getuid(), getgid(),
                              g_get_real_name(), g_get_home_dir(), shell, others)
            : NULL;
    return text && cover_file(scratch, ACCOUNTS, text);
}

/* islofs-exec runs the program that it is named after. */
static bool set_remote_shell(const char *scratch, GError **error)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *folder = g_path_get_dirname(self);
    g_autofree char *program = g_build_filename(folder, "islofs-exec", NULL);
    g_autofree char *bin = g_build_filename(scratch, "bin", NULL);
    g_autofree char *shell = g_build_filename(bin, "bash", NULL);
    if (access(program, X_OK) != 0 || mkdir(bin, 0700) != 0 || symlink(program, shell) != 0 ||
        !set_login_shell(scratch, shell))
        return fail(error, "make a remote shell of", program);
    remote_shell_announce(shell);
    return true;
}

static char *scratch_folder(void)
{
    g_autofree char *folder = mounts_run_folder();
    return g_build_filename(folder, REMOTE_SHELL_SCRATCH, NULL);
}

char *run_view_device(void)
{
    g_autofree char *scratch = scratch_folder();
    struct stat status = {0};
    stat(scratch, &status);
    return g_strdup_printf("%u:%u", major(status.st_dev), minor(status.st_dev));
}

bool run_view_enter(const RunView *view, GError **error)
{
    g_autofree char *scratch = scratch_folder();
    if (g_mkdir_with_parents(scratch, 0700) != 0)
        return fail(error, "make", scratch);
    if (!enter_namespace(error) || !show_mount_at(view, view->directory, error) ||
        (!g_str_equal(view->root, view->directory) && !show_mount_at(view, view->root, error)))
        return false;
    if (mount("islofs-run", scratch, "tmpfs", 0, "mode=700") != 0)
        return fail(error, "mount", scratch);
    own_ssh_settings(scratch);
    g_setenv("ISLOFS_MOUNT", view->directory, TRUE);
    g_setenv("PWD", view->working_directory, TRUE);
    return (!view->has_remote_shell || set_remote_shell(scratch, error)) &&
           (chdir(view->working_directory) == 0 || fail(error, "enter", view->working_directory));
}
