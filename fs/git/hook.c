#include "fs/git/hook.h"

#include <stddef.h>

const char *const GIT_HOOK_PATHS[] = {"GIT_INDEX_FILE",       "GIT_DIR",
                                      "GIT_WORK_TREE",        "GIT_COMMON_DIR",
                                      "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                                      "GIT_QUARANTINE_PATH",  NULL};

/* GIT_CONFIG_PARAMETERS is left out, since `git -c` is a common way to pass a token. */
const char *const GIT_HOOK_SETTINGS[] = {"GIT_PREFIX",      "GIT_AUTHOR_NAME",   "GIT_AUTHOR_EMAIL",
                                         "GIT_AUTHOR_DATE", "GIT_REFLOG_ACTION", NULL};
