/* How the system's OpenSSH client is asked about a sandbox, and made to connect to it. */
#pragma once

#include "fs/carrier/process.h"

/* Why this name must not be given to ssh, or NULL. */
const char *ssh_refuse_name(const char *sandbox);

/* Prints the configuration for the sandbox, and connects to nothing. */
GStrv ssh_question(const char *sandbox);
/* Why ssh must not connect, going by its answer, or NULL. */
char *ssh_refuse_answer(const ProcessResult *answer);

/* Gives a bash in the sandbox. `answer` is what the question printed. */
GStrv ssh_connection(const char *sandbox, const char *answer);
/* Whether a connection has failed, in these words, for want of trust in the host key. */
bool ssh_doubts_host_key(const char *said);
/* Why it has failed, and the cure. */
char *ssh_explain_failure(const char *sandbox, const char *said);
