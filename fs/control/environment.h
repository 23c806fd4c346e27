/* Keeps the programs that islofs starts from looking for anything in the mount that they serve. */
#pragma once

/* Takes out of every variable, such as PATH, the entries that lead into `mountpoint`. It does not
 * touch the mount. Call it before there are threads. */
void environment_avoid(const char *mountpoint);
