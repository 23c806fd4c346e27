/* The inode numbers that the mount shows, which outlast uploads and remounts. */
#pragma once

#include "cache/journal/journal.h"

guint64 inodes_shown(Journal *journal, Node *node);

/* The node is now the sandbox's file `attr`. Adds the InodeAliases that keep its number. */
void inodes_move(Tree *tree, Journal *journal, Node *node, const Attr *attr, GArray *aliases);

/* The node's changes go ahead on `attr`, which is another file than the one that it showed. Another
 * file always has another number, or a program that holds the old one open would take it for that.
 */
void inodes_renumber(Tree *tree, Journal *journal, Node *node, const Attr *attr);

/* Another file has the node's inode number now. It will get a node and a number of its own. */
void inodes_give_up(Tree *tree, Journal *journal, Node *node);
