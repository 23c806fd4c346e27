#include "fs/daemon/log.h"

#include "fs/base/text.h"

#include <stdio.h>
#include <syslog.h>

enum {
    TO_SYSLOG = 1 << 0,
    WITH_DEBUG = 1 << 1,
};

static void write_line(const char *domain, GLogLevelFlags level, const char *message, gpointer data)
{
    int settings = GPOINTER_TO_INT(data);
    bool is_ours = g_strcmp0(domain, G_LOG_DOMAIN) == 0;
    bool is_debug = level & (G_LOG_LEVEL_DEBUG | G_LOG_LEVEL_INFO);
    if (is_debug && !(is_ours && (settings & WITH_DEBUG)))
        return;
    g_autofree char *line = text_printable(message);
    if (settings & TO_SYSLOG)
        syslog(is_debug ? LOG_DEBUG : LOG_WARNING, "%s", line);
    else if (is_debug || (level & G_LOG_LEVEL_MESSAGE))
        fprintf(stderr, "islofs: %s\n", line);
    else
        g_log_default_handler(domain, level, line, NULL);
}

void log_to_stderr(bool debug)
{
    g_log_set_default_handler(write_line, GINT_TO_POINTER(debug ? WITH_DEBUG : 0));
}

void log_to_syslog(bool debug)
{
    openlog("islofs", LOG_PID, LOG_USER);
    g_log_set_default_handler(write_line, GINT_TO_POINTER(TO_SYSLOG | (debug ? WITH_DEBUG : 0)));
}

void log_error(const GError *error)
{
    g_message("%s", error->message);
}
