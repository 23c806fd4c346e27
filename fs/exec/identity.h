/* The user's git identity, for a sandbox that has none. */
#pragma once

/* The name and address as the text of a git configuration file, which is empty if there are none.
 */
char *identity_find(void);
