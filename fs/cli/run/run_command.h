/* Runs the command of `islofs --run` as a child in its view, and stands in for it towards whoever
 * sends signals or waits for a status. */
#pragma once

#include "fs/cli/run/run_view.h"
#include "fs/control/client.h"

/* As env(1) and timeout(1) report a failure of their own. */
#define RUN_FAILURE 125

/* Returns the status that wait gave. Without `command` it runs the user's shell. */
int run_command(const RunView *view, Client *daemon, char **command);
/* Returns the exit status that stands for that, or ends this process by the command's signal. */
int run_command_pass_on(int status);
