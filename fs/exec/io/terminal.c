#include "fs/exec/io/terminal.h"

#include "fs/base/text.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* Those that end or stop a process by default. */
static const int LEAVING[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGILL,  SIGABRT, SIGBUS, SIGFPE,
                              SIGSEGV, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGXFSZ, SIGTSTP};

/* A signal handler can reach nothing else. */
static struct termios original, raw;
static volatile sig_atomic_t is_raw;

bool terminal_is_ours(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) &&
           (foreground < 0 || foreground == getpgrp());
}

char *terminal_size(void)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return g_strdup_printf("%ux%u", size.ws_row, size.ws_col);
}

static void apply(const struct termios *settings)
{
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, settings);
}

static void on_leaving(int number)
{
    int saved = errno;
    struct sigaction ours;
    apply(&original);
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    raise(number);
    /* It was a stop, and we have been continued. The window may have changed meanwhile. */
    sigaction(number, &ours, NULL);
    apply(&raw);
    raise(SIGWINCH);
    errno = saved;
}

void terminal_restore_on_signals(void)
{
    struct sigaction guard = {.sa_handler = on_leaving, .sa_flags = SA_NODEFER | SA_RESTART};
    for (gsize i = 0; is_raw && i < G_N_ELEMENTS(LEAVING); i++) {
        struct sigaction before;
        if (sigaction(LEAVING[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(LEAVING[i], &guard, NULL);
    }
}

void terminal_make_raw(void)
{
    if (tcgetattr(STDIN_FILENO, &original) != 0)
        return;
    raw = original;
    cfmakeraw(&raw);
    raw.c_cc[VQUIT] = raw.c_cc[VSUSP] = _POSIX_VDISABLE;
    is_raw = true;
    terminal_restore_on_signals();
    apply(&raw);
}

void terminal_restore(void)
{
    apply(&original);
    is_raw = false;
}

void terminal_allow_interrupt(bool allows)
{
    if (allows == ((raw.c_lflag & ISIG) != 0))
        return;
    raw.c_lflag ^= ISIG;
    apply(&raw);
}

void terminal_say(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_autofree char *text = g_strdup_vprintf(format, values);
    va_end(values);
    g_autofree char *line = text_printable(text);
    const char *back = is_raw && isatty(STDERR_FILENO) ? "\r" : "";
    fprintf(stderr, "%s%sislofs-exec: %s%s\n", back, *back ? "\n" : "", line, back);
}
