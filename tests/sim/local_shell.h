/* Runs a few shell commands on the simulated mount, with the system calls that the real ones make.
 *
 * Commands are separated by semicolons, and words by spaces. There is no quoting or expansion.
 *
 *     echo WORD > FILE      also with >> or 1<>, and printf in the place of echo
 *     cat FILE, ls FOLDER, stat PATH, sync PATH
 *     mv A B, rm [-f] FILE  these look at the files first
 *     ln A B, ln -f A B, ln -s TARGET NAME, mkdir PATH, rmdir PATH, chmod MODE PATH
 *
 * Four more stand for one system call of a program that has not looked at the file:
 *
 *     rename A B, unlink FILE, truncate FILE, overwrite WORD FILE OFFSET */
#pragma once

#include "tests/sim/kernel.h"

/* Stops at the first command that fails, and returns its negative errno. */
int local_shell_run(World *world, const char *script);
