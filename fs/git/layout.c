#include "fs/git/layout.h"

#include <string.h>

bool git_is_lock(const char *name)
{
    return g_str_has_suffix(name, ".lock");
}

char *git_lock_for(const char *name)
{
    return g_strconcat(g_str_equal(name, GIT_PACKED_REFS ".new") ? GIT_PACKED_REFS : name, ".lock",
                       NULL);
}

char *git_locked_by(const char *lock)
{
    return g_strndup(lock, strlen(lock) - strlen(".lock"));
}

static bool is_named(const Node *directory, const char *name)
{
    return directory->names && g_str_equal(directory->names->name, name);
}

/* Folders of refs and logs have a HEAD too. */
static bool looks_like_git_directory(const Node *directory)
{
    return tree_child(directory, "HEAD") &&
           ((tree_child(directory, "commondir") && tree_child(directory, "gitdir")) ||
            (tree_child(directory, "objects") && tree_child(directory, "refs")));
}

/* Those of worktrees and submodules lie inside another. A bare one may hold its own checkouts. */
Node *git_directory(const Node *directory)
{
    Node *inner = NULL;
    bool is_checkout = false;
    for (const Entry *entry = directory->names; entry; entry = entry->parent->names) {
        Node *node = entry->node;
        if (is_named(node, ".git"))
            return inner ? inner : node;
        if (!inner && looks_like_git_directory(node))
            inner = node;
        is_checkout |= !inner && tree_child(node, ".git");
    }
    return is_checkout ? NULL : inner;
}

GitLockKind git_lock_kind(const Node *parent, const char *name)
{
    static const char *const SHARED[] = {"index.lock",           "HEAD.lock",   "packed-refs.lock",
                                         "config.lock",          "gc.pid.lock", "shallow.lock",
                                         "config.worktree.lock", NULL};
    static const char *const SCRATCH[] = {"rebase-merge", "rebase-apply", "sequencer", NULL};
    const Node *git = git_is_lock(name) ? git_directory(parent) : NULL;
    if (!git)
        return GIT_LOCK_NONE;
    if (parent == git)
        return g_strv_contains(SHARED, name) ? GIT_LOCK_SHARED : GIT_LOCK_SCRATCH;
    while (parent->names->parent != git)
        parent = parent->names->parent;
    if (is_named(parent, "refs") || is_named(parent, "logs"))
        return GIT_LOCK_SHARED;
    bool is_maintenance = is_named(parent, "objects") && g_str_equal(name, "maintenance.lock");
    return is_maintenance || g_strv_contains(SCRATCH, parent->names->name) ? GIT_LOCK_SCRATCH
                                                                           : GIT_LOCK_NONE;
}

bool git_is_index(const Entry *entry)
{
    return entry && g_str_equal(entry->name, "index") && entry->node &&
           S_ISREG(entry->node->attr.mode) && git_directory(entry->parent) == entry->parent;
}

const char *git_pointer_prefix(const Entry *entry)
{
    if (g_str_equal(entry->name, ".git"))
        return "gitdir: ";
    const Entry *above = entry->parent->names;
    return g_str_equal(entry->name, "gitdir") && above && is_named(above->parent, "worktrees")
               ? ""
               : NULL;
}

/* A bare repository may have any name. Before anything is listed, only its refs give it away. */
static const char *find_bare_refs(const char *path, const Entry *entry)
{
    const char *refs = strstr(path, "/refs/");
    bool is_ref =
        refs && (g_str_has_prefix(refs, "/refs/heads/") || g_str_has_prefix(refs, "/refs/tags/") ||
                 (entry && git_directory(entry->parent)));
    return is_ref ? refs : NULL;
}

char *git_conflict_place(const char *path, const Entry *entry)
{
    const char *git = strstr(path, "/.git/");
    const char *inside = git ? git : find_bare_refs(path, entry);
    /* The copy of a branch or a tag is one too, which keeps its commits from `git gc`. */
    bool is_ref = inside && !git_is_lock(path) &&
                  g_regex_match_simple("^(/\\.git)?/refs/(heads|tags)/", inside, G_REGEX_RAW, 0);
    if (!inside || is_ref)
        return g_strdup(path);
    g_autofree char *name = g_strdelimit(g_strdup(inside + (git ? 2 : 1)), "/", '_');
    return g_strdup_printf("%.*s/%s", (int)(inside - path), path, name);
}

bool git_is_expendable(const char *path, const Entry *entry)
{
    static const char *const NAMES[] = {"COMMIT_EDITMSG", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE",
                                        NULL};
    return g_strv_contains(NAMES, strrchr(path, '/') + 1) &&
           (strstr(path, "/.git/") || (entry && tree_child(entry->parent, "HEAD")));
}

bool git_is_store(const Entry *entry)
{
    const Entry *above = entry->parent->names;
    return g_str_equal(entry->name, ".git") ||
           (g_str_equal(entry->name, "objects") && above && g_str_equal(above->name, ".git"));
}

Node *git_pointed_into(const Entry *file)
{
    const Node *repository = git_directory(file->parent);
    Node *objects = repository ? tree_child(repository, "objects") : NULL;
    for (const Entry *above = file; above; above = above->parent->names) {
        if (above->node == objects)
            return NULL;
    }
    return objects && objects->directory ? objects : NULL;
}

bool git_needs_order(const Node *parent, const char *name)
{
    const Entry *entry = tree_entry(parent, name);
    return (git_directory(parent) && !git_is_lock(name)) ||
           (entry && entry->node && !entry->node->directory && git_pointer_prefix(entry));
}
