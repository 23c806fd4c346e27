#include "cache/backlog/change.h"

#include <string.h>

const char *change_kind_name(ChangeKind kind)
{
    static const char *const NAMES[] = {"put",  "patch",  "attr",   "mkdir", "symlink", "fifo",
                                        "link", "rename", "unlink", "rmdir", "lock"};
    return NAMES[kind];
}

const char *change_shown_path(const char *path)
{
    return g_str_has_prefix(path, "./") ? path + 2 : path;
}

bool change_path_is_within(const char *path, const char *directory)
{
    gsize length = strlen(directory);
    return strncmp(path, directory, length) == 0 && (!path[length] || path[length] == '/');
}

static bool is_way_closed(const Entry *entry, guint32 wanted)
{
    for (; entry; entry = entry->parent->names, wanted = X_OK) {
        if (!attr_allows(&entry->parent->attr, wanted))
            return true;
    }
    return false;
}

bool change_meets_closed_folder(const Change *change, bool is_roots)
{
    guint32 wanted = change->kind == CHANGE_ATTR || !is_roots ? X_OK : W_OK | X_OK;
    bool moves_folder = change->kind == CHANGE_RENAME && S_ISDIR(change->mode) && change->node;
    return is_way_closed(change->at, wanted) || is_way_closed(change->from, wanted) ||
           (moves_folder && !attr_allows(&change->node->attr, W_OK));
}

bool change_path_is_hidden(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && tree_is_hidden_name(slash + 1);
}

/* In a journal of format 1, the hidden name is that of the file itself. */
char *change_hidden_folder(const char *path)
{
    if (!change_path_is_hidden(path))
        return NULL;
    const char *name = path;
    while (!tree_is_hidden_name(name = strchr(name, '/') + 1))
        continue;
    return g_strndup(path, (gsize)(strchrnul(name, '/') - path));
}

bool change_is_piece(const Change *change)
{
    return change->layer && change_path_is_hidden(change->path);
}

bool change_ends_spill(const Change *change)
{
    return change->kind == CHANGE_RENAME && change_path_is_hidden(change->source);
}

void change_add_lock(Change *change, Lock *lock)
{
    /* Nobody can see the pieces of a spill, so only the rename at its end needs the lock. */
    if (!g_slist_find(change->locks, lock) && !(change->path && change_is_piece(change)))
        change->locks = g_slist_prepend(change->locks, lock_ref(lock));
}

bool base_has_patch(const Base *base, const Change *except)
{
    for (const GList *item = base->changes.head; item; item = item->next) {
        const Change *change = item->data;
        if (change == except)
            continue;
        if (change->kind == CHANGE_PUT && change_replaces_all(change))
            return false;
        if (change->kind == CHANGE_PATCH && !(change->flags & CHANGE_APPENDS))
            return true;
    }
    return false;
}

void change_set_state(Change *change, ChangeState state)
{
    static const guint NEXT[] = {
        [CHANGE_READY] = 1 << CHANGE_DRAFT | 1 << CHANGE_SENT | 1 << CHANGE_HELD,
        [CHANGE_DRAFT] = 1 << CHANGE_READY,
        [CHANGE_SENT] = 1 << CHANGE_READY | 1 << CHANGE_DELIVERED,
        [CHANGE_HELD] = 1 << CHANGE_READY | 1 << CHANGE_DRAFT,
        [CHANGE_DELIVERED] = 1 << CHANGE_READY,
    };
    g_warn_if_fail(state == change->state || (NEXT[change->state] & 1U << state));
    change->state = state;
}

void change_retry(Change *change)
{
    if (change->state == CHANGE_HELD && !(change->flags & CHANGE_DAMAGED))
        change_set_state(change, CHANGE_READY);
}

void change_doubt_refusal(Change *change)
{
    /* The refusal of a lock is the answer to the call that waits for it. */
    change->asked_again |= change->state == CHANGE_SENT && !(change->flags & CHANGE_EXCLUSIVE);
}

bool change_mixes_versions(const Change *patch)
{
    guint64 end = patch->layer->keep;
    bool keeps_bytes =
        end && (!ranges_probe(&patch->layer->written, 0, &end) || end < patch->layer->keep);
    return keeps_bytes && (patch->flags & CHANGE_OVER_UNSEEN_AFTER_READ);
}
