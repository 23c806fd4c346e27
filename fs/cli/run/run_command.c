#include "fs/cli/run/run_command.h"

#include "fs/base/text.h"
#include "fs/control/remote_shell.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* As a shell reports them. */
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNALLED 128

static const int PASSED_SIGNALS[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                     SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH};

static bool tell_daemon(Client *daemon, GError **error)
{
    g_autofree char *pid = g_strdup_printf("%d", getpid());
    g_autofree char *namespace = g_file_read_link("/proc/self/ns/mnt", error);
    g_autofree char *device = run_view_device();
    const char *fields[] = {"pid", pid, "namespace", namespace, "device", device, NULL};
    g_autoptr(cJSON) answer =
        namespace ? client_ask(daemon, "run-enter", fields, NULL, NULL, error) : NULL;
    return answer != NULL;
}

/* Returns an exit status only if the command cannot be run. */
static int become_command(const RunView *view, Client *daemon, char **command)
{
    g_autofree char *shell = g_strdup(remote_shell_local());
    char *fallback[] = {shell, NULL};
    command = command ? command : fallback;
    /* Before the remote shell comes first on PATH. */
    g_autofree char *found = strchr(*command, '/') ? NULL : g_find_program_in_path(*command);
    g_autoptr(GError) error = NULL;
    if (!run_view_enter(view, &error) || !tell_daemon(daemon, &error)) {
        g_message("%s", error->message);
        return RUN_FAILURE;
    }
    execvp(found ? found : *command, command);
    int failure = errno;
    g_autofree char *name = text_printable(*command);
    g_message("cannot run %s in %s: %s", name, view->working_directory, g_strerror(failure));
    return failure == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}

/* The terminal sends its keys' signals to the command as well, but a hangup only to the leader of
 * the session, which may be this process. */
static int pass_signals_until_end(pid_t child, const sigset_t *signals)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t sent;
        int number = sigwaitinfo(signals, &sent);
        if (number > 0 && number != SIGCHLD && (sent.si_code != SI_KERNEL || number == SIGHUP))
            kill(child, number);
    }
    /* What is pending was meant for the command, and must not cut the last sync short. */
    while (sigtimedwait(signals, NULL, &(struct timespec){0}) > 0)
        continue;
    return status;
}

int run_command(const RunView *view, Client *daemon, char **command)
{
    sigset_t signals;
    sigset_t former;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    for (gsize i = 0; i < G_N_ELEMENTS(PASSED_SIGNALS); i++)
        sigaddset(&signals, PASSED_SIGNALS[i]);
    sigprocmask(SIG_BLOCK, &signals, &former);
    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (!child) {
        sigprocmask(SIG_SETMASK, &former, NULL);
        _exit(become_command(view, daemon, command));
    }
    if (child < 0)
        g_message("cannot start a process: %s", g_strerror(errno));
    int status = child < 0 ? W_EXITCODE(RUN_FAILURE, 0) : pass_signals_until_end(child, &signals);
    sigprocmask(SIG_SETMASK, &former, NULL);
    return status;
}

int run_command_pass_on(int status)
{
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    /* The command has left its own core, if any. */
    prctl(PR_SET_DUMPABLE, 0);
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    return STATUS_SIGNALLED + WTERMSIG(status);
}
