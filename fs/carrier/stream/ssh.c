#include "fs/carrier/stream/ssh.h"

#include <string.h>

const char *ssh_refuse_name(const char *sandbox)
{
    return strpbrk(sandbox, G_CSET_A_2_Z) ? "ssh puts names in lower case, and would reach or "
                                            "create another sandbox; use a name without capitals"
                                          : NULL;
}

GStrv ssh_question(const char *sandbox)
{
    g_autofree char *host = g_strconcat(sandbox, ".islo", NULL);
    return g_strdupv((char **)(const char *[]){"ssh", "-G", host, NULL});
}

/* With no proxy the name would go to DNS, and with one for all hosts to some other machine. */
char *ssh_refuse_answer(const ProcessResult *answer)
{
    const char *settings = answer->out->str;
    if (answer->status == 0 &&
        g_regex_match_simple("\\nproxycommand .*\\bislo\\b", settings, G_REGEX_RAW, 0))
        return NULL;
    if (answer->status == 0)
        return g_strconcat("SSH is not set up; run `islo ssh --setup`",
                           strstr(settings, "\nproxycommand ")
                               ? ", and put its lines before your own ProxyCommand"
                               : "",
                           NULL);
    g_autofree char *cause = process_explain(answer);
    return g_strdup_printf(
        "`ssh -G` fails (%s); install OpenSSH's client, or mend its configuration", cause);
}

/* The sandbox is untrusted, so nothing is forwarded to it, whatever the user's configuration says.
 * Each channel has a connection of its own, or a bulk transfer would delay a save. */
GStrv ssh_connection(const char *sandbox, const char *answer)
{
    g_autofree char *host = g_strconcat(sandbox, ".islo", NULL);
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_strv_builder_add_many(argv, "ssh", "-T", "-oBatchMode=yes", "-oForwardAgent=no",
                            "-oForwardX11=no", "-oClearAllForwardings=yes", "-oTunnel=no",
                            "-oGSSAPIDelegateCredentials=no", "-oPermitLocalCommand=no",
                            "-oRemoteCommand=none", "-oControlPath=none", NULL);
    /* OpenSSH before 8.7 would refuse these. */
    if (strstr(answer, "\nsessiontype "))
        g_strv_builder_add_many(argv, "-oStdinNull=no", "-oSessionType=default",
                                "-oForkAfterAuthentication=no", NULL);
    g_strv_builder_add_many(argv, host, "bash", NULL);
    return g_strv_builder_end(argv);
}

bool ssh_doubts_host_key(const char *said)
{
    return strstr(said, "Host key verification failed") != NULL;
}

/* The command accepts only a first key. For one that has changed, ssh prints what to do. */
char *ssh_explain_failure(const char *sandbox, const char *said)
{
    return ssh_doubts_host_key(said)
               ? g_strdup_printf("ssh does not know the sandbox's host key; run `ssh -o "
                                 "StrictHostKeyChecking=accept-new %s.islo true`",
                                 sandbox)
               : g_strdup_printf("ssh cannot connect (%s); try `ssh %s.islo`", said, sandbox);
}
