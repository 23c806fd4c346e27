#include "fs/mount/users.h"

#include "fs/base/clock.h"
#include "fs/base/lineage.h"

#include <linux/fuse.h>
#include <string.h>

#define MOST_THREADS 64
#define MOST_LISTED 5
/* Beyond this many, all are forgotten, and count as new once more. */
#define MOST_QUESTIONS 200000

typedef struct {
    pid_t thread, parent;
    User user;
    gint64 seen_at;
} Thread;

struct Users {
    const Tree *tree;
    Thread threads[MOST_THREADS]; /* each in the slot of its id */
    GHashTable *watchers;
    GHashTable *questions; /* hashes of what those have asked */
};

Users *users_new(const Tree *tree)
{
    Users *users = g_new0(Users, 1);
    users->tree = tree;
    users->watchers = g_hash_table_new(NULL, NULL);
    users->questions = g_hash_table_new(NULL, NULL);
    return users;
}

void users_free(Users *users)
{
    g_hash_table_unref(users->watchers);
    g_hash_table_destroy(users->questions);
    g_free(users);
}

void users_set_watchers(Users *users, GHashTable *pids)
{
    g_hash_table_unref(users->watchers);
    users->watchers = g_hash_table_ref(pids);
    if (!g_hash_table_size(pids))
        g_hash_table_remove_all(users->questions);
}

/* A shell's child is seen before its exec, and ids are reused. So a look is good for a second. */
static Thread *find_thread(Users *users, pid_t id)
{
    Thread *thread = &users->threads[id % MOST_THREADS];
    if (thread->thread == id && clock_now() - thread->seen_at < SECOND)
        return thread;
    *thread = (Thread){id, .user.used_at = thread->thread == id ? thread->user.used_at : 0,
                       .seen_at = clock_now()};
    lineage_describe(id, &thread->user.process, &thread->parent, thread->user.name);
    return thread;
}

static bool only_looks(guint32 opcode)
{
    return opcode == FUSE_LOOKUP || opcode == FUSE_GETATTR || opcode == FUSE_ACCESS ||
           opcode == FUSE_READLINK || opcode == FUSE_OPENDIR || opcode == FUSE_READDIR ||
           opcode == FUSE_READDIRPLUS || opcode == FUSE_STATFS;
}

/* The kernel may have been answering this very question all along. */
static bool was_in_kernel(const Tree *tree, const struct fuse_in_header *request)
{
    const Node *node = tree_find(tree, request->nodeid);
    if (node && node->directory && request->opcode == FUSE_LOOKUP)
        node = tree_child(node, (const char *)(request + 1));
    return node && node->was_in_kernel;
}

static bool is_repeat(Users *users, const struct fuse_in_header *request)
{
    guint64 question = request->nodeid << 32;
    if (request->opcode == FUSE_LOOKUP)
        question |= g_str_hash(request + 1);
    if (g_hash_table_size(users->questions) >= MOST_QUESTIONS)
        g_hash_table_remove_all(users->questions);
    return !g_hash_table_add(users->questions, GSIZE_TO_POINTER(question ^ question >> 32)) ||
           was_in_kernel(users->tree, request);
}

bool users_is_poll(Users *users, const void *message)
{
    const struct fuse_in_header *request = message;
    if (!request->pid)
        return false;
    Thread *thread = find_thread(users, (pid_t)(request->pid & G_MAXINT));
    bool watches = g_hash_table_contains(users->watchers, GINT_TO_POINTER(thread->user.process)) ||
                   g_hash_table_contains(users->watchers, GINT_TO_POINTER(thread->parent));
    if (watches && only_looks(request->opcode) && is_repeat(users, request))
        return true;
    thread->user.used_at = clock_now();
    return false;
}

static int compare_uses(gconstpointer a, gconstpointer b)
{
    return ((const User *)a)->used_at > ((const User *)b)->used_at ? -1 : 1;
}

GArray *users_list(const Users *users, gint64 since)
{
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(User));
    for (guint i = 0; i < MOST_THREADS; i++) {
        if (users->threads[i].user.used_at > MAX(since, 0))
            g_array_append_val(all, users->threads[i].user);
    }
    g_array_sort(all, compare_uses);
    GArray *latest = g_array_new(FALSE, FALSE, sizeof(User));
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < all->len && latest->len < MOST_LISTED; i++) {
        User *user = &g_array_index(all, User, i);
        if (g_hash_table_add(names, user->name))
            g_array_append_val(latest, *user);
    }
    return latest;
}
