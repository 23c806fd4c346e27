/* Linked in place of fs/base/clock.c. Time stands still until a test moves it. */
#pragma once

#include "fs/base/clock.h"

/* Runs the timers that fall due on the way, each at its time. */
void fake_clock_advance(gint64 time);
