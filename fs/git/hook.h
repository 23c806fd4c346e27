/* The variables by which git tells a hook which repository and index it is working on. */
#pragma once

/* Their values are paths. Both lists end in NULL. */
extern const char *const GIT_HOOK_PATHS[];
/* These describe the command under way, and hold no secret. */
extern const char *const GIT_HOOK_SETTINGS[];
