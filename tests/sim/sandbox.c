#include "tests/sim/sandbox.h"

#include "cache/store/disk.h"
#include "fs/base/quote.h"
#include "fs/carrier/command.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define ANSWERED '0'
#define KILLED '1'
/* With no descriptors to close and no directory to enter, GLib needs no fork, which is slow under
 * ASan. */
#define SPAWN_FLAGS (G_SPAWN_SEARCH_PATH | G_SPAWN_LEAVE_DESCRIPTORS_OPEN)

static const char PRELUDE[] =
    "eval \"unpaused_$(declare -f note)\"\n"
    "sleep() { :; }\n"
    "pause() { printf $1 >&21; read -rN 1 -u 20 answer; [[ $answer == + ]] || kill -9 $BASHPID; }\n"
    "note() {\n"
    "    [[ $1 == 'R '* ]] && pause a\n"
    "    unpaused_note \"$@\"\n"
    "    case $1 in 'B '*) pause g ;; 'R '* | 'H '*) pause b ;; esac\n"
    "}\n"
    "exec 20</proc/self/fd/0 21>&1 9>/dev/null 2>/dev/null\n";

static void send_text(const Sandbox *sandbox, const char *text)
{
    for (gsize left = strlen(text); left;) {
        ssize_t written = write(sandbox->in, text, left);
        g_assert_cmpint(written, >, 0);
        text += written;
        left -= (gsize)written;
    }
}

static char *file_in(const Sandbox *sandbox, const char *name)
{
    return g_build_filename(sandbox->folder, name, NULL);
}

static void write_file(const Sandbox *sandbox, const char *name, const void *bytes, gssize size)
{
    g_autofree char *path = file_in(sandbox, name);
    unlink(path);
    g_assert_true(
        g_file_set_contents_full(path, bytes, size, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

static GBytes *take_file(const Sandbox *sandbox, const char *name)
{
    g_autofree char *path = file_in(sandbox, name);
    char *bytes = NULL;
    gsize size = 0;
    if (!g_file_get_contents(path, &bytes, &size, NULL))
        return NULL;
    unlink(path);
    return g_bytes_new_take(bytes, size);
}

/* The text goes by a file, since bash reads a pipe a byte at a time. Returns whether it succeeded.
 */
static bool run_text(Sandbox *sandbox, const char *text)
{
    write_file(sandbox, "command", text, -1);
    send_text(sandbox, ". ./command; printf $(($? != 0))\n");
    for (char byte = 0;;) {
        g_assert_cmpint(read(sandbox->out, &byte, 1), ==, 1);
        if (byte == ANSWERED || byte == KILLED)
            return byte == ANSWERED;
        bool goes_on = !sandbox->on_pause || sandbox->on_pause((PausePoint)byte, sandbox->data);
        send_text(sandbox, (char[]){goes_on ? PAUSE_GO_ON : PAUSE_DIE, '\0'});
    }
}

void sandbox_define(Sandbox *sandbox, const char *text)
{
    g_assert_true(run_text(sandbox, text));
}

void sandbox_kill_holders(const Sandbox *sandbox)
{
    g_autoptr(GDir) work = sandbox->work ? g_dir_open(sandbox->work, 0, NULL) : NULL;
    for (const char *name; work && (name = g_dir_read_name(work));) {
        g_autofree char *marker = g_build_filename(sandbox->work, name, NULL);
        g_autofree char *text = NULL;
        if (!g_str_has_prefix(name, "held.") || !g_file_get_contents(marker, &text, NULL, NULL))
            continue;
        pid_t pid = (pid_t)strtol(text, NULL, 10);
        int holder = (int)syscall(SYS_pidfd_open, pid, 0);
        if (holder >= 0) {
            kill(pid, SIGKILL);
            poll(&(struct pollfd){holder, POLLIN}, 1, -1);
            close(holder);
        }
        unlink(marker);
    }
}

void sandbox_wipe(Sandbox *sandbox)
{
    sandbox_kill_holders(sandbox);
    if (sandbox->work)
        disk_remove_tree(sandbox->work);
    g_free(sandbox->work);
    sandbox->work = g_strdup_printf("%s/islofs-%016x", sandbox->work_parent, ++sandbox->wipes);
    g_autofree char *clock = g_build_filename(sandbox->work, "clock", NULL);
    g_assert_no_errno(g_mkdir(sandbox->work, 0700));
    /* The scripts tell the time by this name's ctime, which now stands still. So every file counts
     * as just changed, however fast this machine is. */
    g_assert_no_errno(symlink("/dev/null", clock));
}

Sandbox *sandbox_new(bool has_one_mount)
{
    Sandbox *sandbox = g_new0(Sandbox, 1);
    /* tmpfs reuses no inode numbers, and lists a folder in the same order on every run. */
    sandbox->folder = g_mkdtemp(g_strdup("/dev/shm/islofs-sim-XXXXXX"));
    sandbox->root = file_in(sandbox, "workspace");
    sandbox->work_parent = g_mkdtemp(has_one_mount ? file_in(sandbox, "tmp-XXXXXX")
                                                   : g_strdup("/var/tmp/islofs-sim-XXXXXX"));
    g_assert_no_errno(g_mkdir(sandbox->root, 0755));
    sandbox_wipe(sandbox);
    /* A test's hook may kill its process group, which must never be the test's own. */
    const char *argv[] = {"setsid", "env", "-C", sandbox->folder, "bash", NULL};
    const char *environment[] = {"PATH=/usr/bin:/bin", NULL};
    g_assert_true(g_spawn_async_with_pipes(NULL, (char **)argv, (char **)environment,
                                           SPAWN_FLAGS | G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL,
                                           &sandbox->pid, &sandbox->in, &sandbox->out, NULL, NULL));
    g_autofree char *scripts = command_all_scripts();
    g_autofree char *text = g_strconcat(scripts, PRELUDE, NULL);
    sandbox_define(sandbox, text);
    return sandbox;
}

void sandbox_free(Sandbox *sandbox)
{
    sandbox_kill_holders(sandbox);
    close(sandbox->in);
    close(sandbox->out);
    waitpid(sandbox->pid, NULL, 0);
    g_free(sandbox_run(sandbox, "chmod -R u+rwx ."));
    disk_remove_tree(sandbox->work_parent);
    disk_remove_tree(sandbox->folder);
    g_free(sandbox->work_parent);
    g_free(sandbox->folder);
    g_free(sandbox->root);
    g_free(sandbox->work);
    g_free(sandbox);
}

char *sandbox_run(const Sandbox *sandbox, const char *script)
{
    const char *argv[] = {"env", "-C", sandbox->root, "bash", "-ec", script, NULL};
    char *output = NULL;
    int status = -1;
    g_assert_true(g_spawn_sync(NULL, (char **)argv, NULL, SPAWN_FLAGS, NULL, NULL, &output, NULL,
                               &status, NULL));
    if (status)
        g_error("this failed in the sandbox: %s", script);
    return output;
}

char *sandbox_words(const Call *call)
{
    GString *words = g_string_new(call->operation);
    for (guint i = 0; i < call->arguments->len; i++) {
        bool is_settings = !i && g_str_equal(call->operation, "apply");
        g_autofree char *word =
            g_strconcat(call->arguments->pdata[i], is_settings ? " seconds=0" : "", NULL);
        quote_append(g_string_append_c(words, ' '), word);
    }
    return g_string_free(words, FALSE);
}

GBytes *sandbox_call(Sandbox *sandbox, const char *words, GBytes *payload, GBytes **back)
{
    if (payload)
        write_file(sandbox, "payload", g_bytes_get_data(payload, NULL),
                   (gssize)g_bytes_get_size(payload));
    g_autofree char *text = g_strdup_printf(
        "(nonce=call work=%s root=%s outbox=$PWD/outbox inline='' has_payload=%s parts=(%s)\n"
        "%s) </dev/null >reply",
        sandbox->work, sandbox->root, payload ? "1" : "", payload ? "$PWD/payload" : "", words);
    bool has_answered = run_text(sandbox, text);
    g_autoptr(GBytes) reply = take_file(sandbox, "reply");
    *back = take_file(sandbox, "outbox");
    return has_answered ? g_steal_pointer(&reply) : NULL;
}
