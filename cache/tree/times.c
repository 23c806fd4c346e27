#include "cache/tree/times.h"

static bool is_our_doing(const Node *node, const Attr *attr, bool is_busy)
{
    if (!attr_same_file(&node->attr, attr))
        return false;
    if (node->directory && (is_busy || attr->ctime.tv_sec <= node->directory->own_change_until))
        return node->attr.mode == attr->mode;
    if (!node->attr.ctime.tv_sec)
        return attr_same_writing(&node->attr, attr);
    return time_equal(node->attr.ctime, attr->ctime) &&
           (node->directory || attr_same_writing(&node->attr, attr));
}

void times_merge(Node *node, const Attr *attr, guint64 tick, bool is_busy)
{
    Attr before = node->attr;
    Directory *directory = node->directory;
    bool is_late = directory && tick < node->seen && attr_same_file(&before, attr);
    bool stays = is_late || is_our_doing(node, attr, is_busy);
    if (!stays)
        node->changed_at = (struct timespec){0};
    else if (!is_late && !time_equal(before.ctime, attr->ctime))
        node->changed_at = node_ctime(node);
    node->attr = *attr;
    if (!directory)
        return;
    if (is_late || node->changed_at.tv_sec)
        node->attr.mtime = before.mtime;
    if (is_late)
        node->attr.ctime = before.ctime;
    else if (!time_equal(before.ctime, attr->ctime))
        node->seen = tick;
    if (tick > directory->own_change_tick)
        directory->own_change_until = 0;
}

void times_yield(Node *directory, const Attr *attr)
{
    if (directory->base || !time_equal(directory->attr.ctime, attr->ctime))
        return;
    directory->changed_at = (struct timespec){0};
    directory->attr.mtime = attr->mtime;
}
