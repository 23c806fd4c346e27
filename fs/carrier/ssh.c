#include "fs/carrier/ssh.h"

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

/* With no proxy the name would go to DNS. */
char *ssh_refuse_answer(const ProcessResult *answer)
{
    if (answer->status == 0)
        return strstr(answer->out->str, "\nproxycommand ")
                   ? NULL
                   : g_strdup("SSH is not set up; run `islo ssh --setup`");
    g_autofree char *cause = process_explain(answer);
    return g_strdup_printf(
        "`ssh -G` fails (%s); install OpenSSH's client, or mend its configuration", cause);
}

/* The sandbox is untrusted, so nothing is forwarded to it, whatever the user's configuration says.
 * Each lane has a connection of its own, or a bulk transfer would delay a save. */
GStrv ssh_connection(const char *sandbox)
{
    g_autofree char *host = g_strconcat(sandbox, ".islo", NULL);
    const char *argv[] = {"ssh",
                          "-T",
                          "-oBatchMode=yes",
                          "-oForwardAgent=no",
                          "-oForwardX11=no",
                          "-oClearAllForwardings=yes",
                          "-oTunnel=no",
                          "-oGSSAPIDelegateCredentials=no",
                          "-oPermitLocalCommand=no",
                          "-oRemoteCommand=none",
                          "-oControlPath=none",
                          host,
                          "bash",
                          NULL};
    return g_strdupv((char **)argv);
}
