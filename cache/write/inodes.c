#include "cache/write/inodes.h"

/* Numbers for files made here lie above the sandbox's own, and within JavaScript's integers. */
#define LOCAL_INODES (G_GUINT64_CONSTANT(1) << 52)

static guint64 file_number(const Attr *attr)
{
    guint64 device = attr->device ? attr->device % 2039 + 1 : 0;
    return attr->inode ^ (device << 40);
}

guint64 inodes_shown(Journal *journal, Node *node)
{
    if (!node->shown_inode && node->attr.inode) {
        guint64 alias = journal_find_alias(journal, file_number(&node->attr));
        node->shown_inode = alias ? alias : file_number(&node->attr);
    } else if (!node->shown_inode) {
        node->shown_inode = LOCAL_INODES + journal_next_number(journal);
    }
    return node->shown_inode;
}

/* Keeps the mapping one to one: the sandbox will use the old inode's number again. */
static void add_vacancy(Journal *journal, const Node *node, GArray *aliases)
{
    InodeAlias vacated = {file_number(&node->attr), LOCAL_INODES + journal_next_number(journal)};
    g_array_append_val(aliases, vacated);
}

void inodes_move(Tree *tree, Journal *journal, Node *node, const Attr *attr, GArray *aliases)
{
    if (attr_same_file(&node->attr, attr))
        return;
    InodeAlias alias = {file_number(attr), inodes_shown(journal, node)};
    if (node->attr.inode)
        add_vacancy(journal, node, aliases);
    g_array_append_val(aliases, alias);
    tree_identify(tree, node, attr->inode, attr->device);
}

void inodes_renumber(Tree *tree, Journal *journal, Node *node, const Attr *attr)
{
    g_autoptr(GArray) aliases = g_array_new(FALSE, FALSE, sizeof(InodeAlias));
    add_vacancy(journal, node, aliases);
    journal_write(journal, &(JournalWrite){.aliases = aliases});
    tree_identify(tree, node, attr->inode, attr->device);
    node->shown_inode = 0;
}

void inodes_give_up(Tree *tree, Journal *journal, Node *node)
{
    guint64 shown = inodes_shown(journal, node);
    inodes_renumber(tree, journal, node, &(Attr){G_MAXUINT64, .device = node->attr.device});
    node->shown_inode = shown;
}
