/* The inode numbers that the mount shows, which outlast uploads and remounts. */
#pragma once

#include "cache/backlog/journal.h"

guint64 inodes_shown(Journal *journal, Node *node);

/* The node is now the sandbox's file `attr`. Adds the InodeAliases that keep its number. */
void inodes_move(Tree *tree, Journal *journal, Node *node, const Attr *attr, GArray *aliases);

/* Another file has the node's inode number now. It will get a node and a number of its own. */
void inodes_give_up(Tree *tree, Journal *journal, Node *node);
