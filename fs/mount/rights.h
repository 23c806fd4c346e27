/* What the caller may do. That is what the sandbox's user may, except that root may also write to
 * whatever that user owns. */
#pragma once

#include "fs/mount/request.h"

bool rights_allow(const Request *request, const Node *node, guint32 wanted);

/* Runs `edit` with the right to write to the request's directories, and to `moved` and `swapped`,
 * which change their parents and may be NULL. */
int rights_edit(Request *request, Handler edit, Node *moved, Node *swapped);
