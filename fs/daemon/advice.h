/* Commands for messages to suggest. Each runs as printed. */
#pragma once

char *advice_sync(const char *mountpoint);
char *advice_salvage(const char *mountpoint);
