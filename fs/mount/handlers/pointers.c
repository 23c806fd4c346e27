#include "fs/mount/handlers/pointers.h"

#include "cache/tree/pages.h"
#include "cache/write/draft.h"
#include "cache/write/edit.h"
#include "cache/write/open_file.h"
#include "fs/git/layout.h"

#include <errno.h>
#include <string.h>

#define LARGEST_POINTER (2 * PATH_MAX)

static const char *prefix_of(const Node *node)
{
    const Entry *name = tree_visible_name(node);
    return name && S_ISREG(node->attr.mode) && node->attr.size <= LARGEST_POINTER
               ? git_pointer_prefix(name)
               : NULL;
}

bool pointers_is_one(const Node *node)
{
    return prefix_of(node) && attr_allows(&node->attr, R_OK);
}

int pointers_need(Request *request)
{
    Node *node = request->node;
    int result = pointers_is_one(node)
                     ? fetch_need(request->mount->fetcher, node, (Range){0, node->attr.size}, 0)
                     : 0;
    return result == -ENOENT ? -ESTALE : result;
}

/* Returns whether the text has changed. */
static bool translate(const Mount *mount, const Node *node, GString *text, bool to_show)
{
    const char *prefix = prefix_of(node);
    gsize start = strlen(prefix);
    if (!g_str_has_prefix(text->str, prefix) || text->str[start] != '/')
        return false;
    SymlinkRules rules = mount_symlink_rules(mount, mount->caller);
    g_autofree char *path = g_strndup(text->str + start, strcspn(text->str + start, "\n"));
    g_autofree char *other =
        to_show ? symlink_shown(&rules, path, 0) : symlink_stored(&rules, path);
    if (!other || g_str_equal(other, path))
        return false;
    g_string_erase(text, (gssize)start, (gssize)strlen(path));
    g_string_insert(text, (gssize)start, other);
    return true;
}

static GString *read_stored(const Mount *mount, Node *node)
{
    g_autoptr(GBytes) bytes = pointers_is_one(node) ? cache_bytes(mount->cache, node) : NULL;
    return bytes ? g_string_new_len(g_bytes_get_data(bytes, NULL), (gssize)node->attr.size) : NULL;
}

GString *pointers_shown(const Mount *mount, Node *node)
{
    g_autoptr(GString) text = read_stored(mount, node);
    return text && translate(mount, node, text, true) ? g_steal_pointer(&text) : NULL;
}

bool pointers_take(const Request *request, guint64 end)
{
    return end && end <= LARGEST_POINTER && pointers_is_one(request->node);
}

static void resize(GString *text, gsize size)
{
    while (text->len < size)
        g_string_append_c(text, '\0');
    g_string_truncate(text, size);
}

static GString *begin_edit(const Request *request)
{
    GString *text = read_stored(request->mount, request->node);
    if (text)
        translate(request->mount, request->node, text, true);
    return text;
}

static int store(Cache *cache, Node *node, const GString *text, ChangeFlags flags)
{
    pages_outdate(node);
    int result = draft_truncate(cache, node, 0, flags & CHANGE_OVER_UNSEEN);
    return result ? result : draft_write(cache, node, text->str, text->len, 0, 0);
}

static int end_edit(Request *request, GString *text, ChangeFlags flags)
{
    translate(request->mount, request->node, text, false);
    return store(request->mount->cache, request->node, text, flags);
}

int pointers_truncate(Request *request, guint64 size, ChangeFlags flags)
{
    g_autoptr(GString) text = begin_edit(request);
    if (!text)
        return -EIO;
    resize(text, size);
    return end_edit(request, text, flags);
}

int pointers_write(Request *request, ChangeFlags flags)
{
    g_autoptr(GString) text = begin_edit(request);
    if (!text)
        return -EIO;
    gsize offset = flags & CHANGE_APPENDS ? text->len : (gsize)request->offset;
    resize(text, MAX(text->len, offset));
    g_string_overwrite_len(text, offset, request->bytes, (gssize)request->size);
    return end_edit(request, text, flags);
}

int pointers_adopt(Mount *mount, Node *node)
{
    g_autoptr(GString) text = read_stored(mount, node);
    if (!text || !translate(mount, node, text, false))
        return 0;
    struct timespec mtime = node->attr.mtime;
    open_file_acquire(mount->cache, node, true);
    int result = store(mount->cache, node, text, 0);
    if (!result)
        result = edit_set_attributes(mount->cache, node, CHANGE_SETS_MTIME, 0, mtime);
    if (!result)
        result = draft_finish(mount->cache, node);
    open_file_release(mount->cache, node, true);
    return result;
}
