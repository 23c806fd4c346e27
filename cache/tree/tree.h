/* The files and names that the mount shows, within a cap on memory.
 *
 * Events are ordered by ticks, a counter. A reply may change a node or a name only if no change of
 * ours is pending on it, and none settled after the tick at which that call began. */
#pragma once

#include "cache/store/content.h"
#include "cache/tree/attr.h"
#include "cache/tree/freshness.h"
#include "cache/tree/old_times.h"

typedef struct Tree Tree;
typedef struct Node Node;
typedef struct Entry Entry;
typedef struct Base Base;
typedef struct OpenFile OpenFile;

/* A name in a directory. Without a node it marks a removal that listings must not undo. */
struct Entry {
    Node *parent, *node;
    Entry *next_name;    /* of the same node */
    guint64 settled;     /* the tick at which the last pin went */
    guint64 last_change; /* the number of the newest change that pinned it */
    guint32 pins;
    bool hidden;    /* a temporary name of ours in the sandbox */
    bool in_kernel; /* which keeps it until it is told otherwise */
    char name[];
};

typedef struct {
    GHashTable *entries;
    Freshness fresh;
    bool entered;         /* a process may have made it its working directory */
    gint64 appeared_at;   /* when a watcher was told of it, and may go on to watch inside */
    guint32 untold_moves; /* in the sandbox: the kernel may have it at any depth meanwhile */
    guint32 evictions;    /* of its entries */
    guint32 subdirectories;
    guint32 renamings;       /* counts the times that one of its names was given or taken */
    guint32 pins;            /* of its entries */
    gint64 own_change_until; /* up to this second of the sandbox's clock, we may have moved its
                                times */
    guint64 own_change_tick;
    gint64 passed_at; /* when a lookup that may have come by its old name last ended a wait */
    gint64 used_at;
    gint64 in_kernel_at;    /* when the kernel was last told to keep one of its entries, or zero */
    guint32 kernel_listing; /* one more than `renamings` as of the listing that the kernel keeps */
    GList use;
} Directory;

/* A name that a file had, and to which it returns if the sandbox replaces it while it is in use. */
typedef struct {
    guint64 parent_id;
    char name[];
} Home;

struct Node {
    guint64 id;          /* for the kernel; never used twice */
    guint64 shown_inode; /* zero until first shown */
    guint64 lookups;     /* the kernel's count */
    guint64 settled;     /* the tick at which a change of ours to it last ended */
    guint64 seen;        /* the tick of the call that last found it changed */
    gint64 left_at;      /* when it was last found to have left a name, and to have another */
    Attr attr;
    struct timespec changed_at; /* the ctime to show, if not the sandbox's: see times.h */
    Entry *names;               /* the one that reaches it in the sandbox comes first */
    Base *base;                 /* set while changes to it are pending */
    OpenFile *open;
    Home *home;
    Directory *directory;
    Content *content;
    char *target; /* of a symlink, as the sandbox has it */
    guint32 holds;
    guint32 fetches; /* downloads in flight that its changes must wait for */
    guint32 edits;   /* counts writes that were not ours */
    /* Of pages.h. The first moves whenever bytes that the kernel has cached may be wrong. The
     * second is one more than that as of the pages which the kernel has, or zero. */
    guint32 generation, opened_generation;

    /* Set by cache/write. */
    bool is_local;          /* the sandbox never hears of it: a socket, or a lock granted here */
    bool unlinked;          /* removed through this mount, as opposed to found missing */
    bool has_unseen_writes; /* it was renamed with them, and nobody has read it since */

    /* Set by outcome.h, when a change of ours has been applied. */
    bool flushed;      /* the sandbox's disk has it, and no change has come since */
    bool flush_failed; /* which the next fsync reports */
    bool is_unheard;   /* it showed writes that were not ours, and watchers are yet to hear */

    /* Set by fs/pull and fs/git. */
    bool has_holder; /* the sandbox keeps it open, so its bytes can be fetched without a name */
    bool download_cancelled; /* a change of ours voided its last download */
    bool guessed;            /* prefetched, and not read since */
    bool is_moving;          /* the reply that is being merged has it under another name */
    bool is_translated;      /* a git index whose cached bytes have this side's stat data */

    /* Set by fs/mount. */
    bool own_lock;      /* a lock name taken through this mount */
    bool in_kernel;     /* which keeps its attributes until it is told otherwise */
    bool was_in_kernel; /* until its name was expired there */
};

static inline struct timespec node_ctime(const Node *node)
{
    return node->changed_at.tv_sec ? node->changed_at : node->attr.ctime;
}

/* Hears of what is about to become untrue. Its functions must leave the tree as it is. */
typedef struct {
    void (*name)(Entry *entry, gpointer data);      /* of one that is `in_kernel` */
    void (*attributes)(Node *node, gpointer data);  /* likewise, or its listing */
    void (*bytes)(const Node *file, gpointer data); /* of an open file */
    gpointer data;
} TreeObserver;

/* About the least that an entry costs, for turning the cap into a count. */
#define TREE_ENTRY_BYTES 320

Tree *tree_new(Store *store, guint64 capacity);
void tree_free(Tree *tree);
guint64 tree_used(const Tree *tree);
guint64 tree_capacity(const Tree *tree);
guint64 tree_tick(Tree *tree);

void tree_set_observer(Tree *tree, TreeObserver observer);
/* These tell the observer. */
void tree_outdate_attributes(const Tree *tree, Node *node);
void tree_outdate_bytes(const Tree *tree, const Node *file);

/* By how many seconds the sandbox's clock is ahead. */
void tree_set_clock_offset(Tree *tree, gint64 offset);
/* A change of ours may be moving the directory's times in the sandbox. */
void tree_note_own_change(Tree *tree, Node *directory, guint64 tick);
OldTimes *tree_old_times(const Tree *tree);
/* These take a node's times to the old ones, and back if the sandbox's have not moved since. */
void tree_remember_times(Tree *tree, const Node *node);
void tree_recall_times(Tree *tree, Node *node);

/* Calls `visit` with each node, and `data`. */
void tree_each(const Tree *tree, GFunc visit, gpointer data);

Node *tree_root(const Tree *tree);
Node *tree_find(const Tree *tree, guint64 id);

/* The node last known to be this file of the sandbox, or NULL. */
Node *tree_find_file(const Tree *tree, const Attr *attr);

/* A node without a name; it goes again unless it gets one, or a hold. */
Node *tree_add_node(Tree *tree, const Attr *attr, const char *target);

/* Records which file of the sandbox the node is. */
void tree_identify(Tree *tree, Node *node, guint64 inode, guint32 device);

/* Holds keep a node in memory, and a held directory's listing too. */
Node *tree_hold(Node *node);
void tree_release(Tree *tree, Node *node);
void tree_forget(Tree *tree, Node *node, guint64 lookups);

Entry *tree_entry(const Node *directory, const char *name);

/* The node shown under `name`, or NULL. */
Node *tree_child(const Node *directory, const char *name);

/* The entries that are shown, in the order of their names. */
GPtrArray *tree_sorted_entries(const Node *directory);

/* The entry for `name`, made empty if there is none, and pinned. */
Entry *tree_pin_name(Tree *tree, Node *directory, const char *name);
Entry *tree_pin(Entry *entry);
void tree_unpin(Tree *tree, Entry *entry);

/* Points a pinned entry at `node`, or at nothing. */
void tree_set_entry(Tree *tree, Entry *entry, Node *node);

/* Empties a pinned entry, so that the next listing tells what the sandbox has there. */
void tree_lose_name(Tree *tree, Entry *entry);

/* Points `name` at `node`, as found in the sandbox. */
void tree_learn_name(Tree *tree, Node *directory, const char *name, Node *node);

/* Removes an entry that the sandbox no longer has, and all below it. What changes have pinned
 * since `tick` stays, with the directories above it. Returns whether the entry went. */
bool tree_drop_entry(Tree *tree, Entry *entry, guint64 tick);

/* Takes the only name from a held node that `is_moving`, and keeps all that is below it. */
void tree_lift(Tree *tree, Node *node);
/* Releases it. If it has found no new name, it is as good as removed. */
void tree_end_move(Tree *tree, Node *node);

/* A process may have made the directory its working directory. */
void tree_enter(Tree *tree, Node *directory);
#define TREE_LAST_ENTERED 32
/* One of the directories that were entered last, or NULL. */
Node *tree_last_entered(const Tree *tree, guint index);

/* Has the next use of the directory list it anew. */
void tree_distrust(Node *directory);

/* The same for all that is below it too, since another directory has taken its place. */
void tree_distrust_below(Node *directory);

/* The same for each directory that names the node. */
void tree_distrust_names(Node *node);

void tree_set_home(const Entry *entry);

/* The directory of the node's home, or NULL if there is none, or it has no way to the root. */
Node *tree_home_directory(const Tree *tree, const Node *node);

/* Makes it the first of its node's names that are not hidden. Changes and reads go by that one. */
void tree_prefer_name(Entry *entry);
/* The first name that is not hidden, or NULL. */
Entry *tree_visible_name(const Node *node);
/* The device of the filesystem that the node is in. A file's own device does not tell: overlayfs
 * may give it that of its layer. */
static inline guint32 tree_filesystem(const Node *node)
{
    return (node->directory || !node->names ? node : node->names->parent)->attr.device;
}

/* "./a/b", or "." for the root. NULL for a node that has no way to the root. */
char *tree_path(const Tree *tree, const Node *node);
char *tree_entry_path(const Tree *tree, const Entry *entry);
bool tree_is_attached(const Tree *tree, const Node *node);

/* Whether no change of ours has touched the way to `node` since `tick`. */
bool tree_path_is_settled(const Node *node, guint64 tick);

void tree_mark_used(Tree *tree, Node *directory, gint64 now);

/* Directories that may hold entries, most recently used first; the items are Nodes. */
const GList *tree_by_use(const Tree *tree);

/* What a new file with one name would add to the tree. */
guint64 tree_cost(const char *name, const Attr *attr, const char *target);

/* Drops the least recently used listings until `bytes` more fit. Returns whether they do. */
bool tree_make_room(Tree *tree, guint64 bytes);

/* A name for a temporary file of ours in the sandbox, and whether a name is one. */
char *tree_make_hidden_name(void);
bool tree_is_hidden_name(const char *name);
