#include "cache/backlog/loan.h"

/* The directory's last change, if all that it does is to take the right to write. */
static Change *find_closing(const Node *directory)
{
    const GList *last = directory->base ? directory->base->changes.tail : NULL;
    Change *closing = last ? last->data : NULL;
    if (!closing || closing->kind != CHANGE_ATTR || closing->flags != CHANGE_SETS_MODE ||
        !change_is_foldable(closing) || closing->urgency || closing->error)
        return NULL;
    const Change *before = last->prev ? last->prev->data : NULL;
    return (before ? before->mode : directory->base->attr.mode) & S_IWUSR ? closing : NULL;
}

static int add_chmod(Cache *cache, Node *directory, guint32 mode, Change *replaced)
{
    Revision revision = revision_begin(cache->backlog);
    Change *change = revision_add(&revision, CHANGE_ATTR, directory, directory->names);
    change->flags = CHANGE_SETS_MODE;
    change->mode = mode;
    if (replaced)
        revision_drop(&revision, replaced);
    return revision_commit(&revision);
}

int loan_begin(Cache *cache, Node *node, Loan *loan)
{
    *loan = (Loan){0};
    if (!node || !node->directory || attr_allows(&node->attr, W_OK) || !attr_owned(&node->attr))
        return 0;
    const Change *closing = find_closing(node);
    int result = closing ? 0 : add_chmod(cache, node, node->attr.mode | S_IWUSR, NULL);
    if (!result)
        *loan = (Loan){tree_hold(node), closing ? closing->number : 0};
    return result;
}

void loan_end(Cache *cache, const Loan *loan)
{
    Node *directory = loan->directory;
    if (!directory)
        return;
    /* If the journal is full, the mount at least shows the mode that the sandbox will have. */
    Change *closing = backlog_find(cache->backlog, loan->closing);
    if (add_chmod(cache, directory, directory->attr.mode, closing) != 0 && !closing)
        directory->attr.mode |= S_IWUSR;
    tree_release(cache->tree, directory);
}
