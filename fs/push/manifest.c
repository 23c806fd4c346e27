#include "fs/push/manifest.h"

#include "fs/base/quote.h"
#include "fs/push/order.h"

#include <string.h>

/* A step that is cut off is looked at again as a whole. */
#define STEP_CHANGES 256
/* Holes that add up to less than this travel as zeros. */
#define FILLED_HOLES (256 << 10)
/* A larger file whose ctime has moved counts as changed. */
#define LARGEST_DIGESTED (4 << 20)

static bool is_placed(const Change *change)
{
    return change->kind == CHANGE_PUT || change->kind == CHANGE_SYMLINK ||
           change->kind == CHANGE_FIFO;
}

static int compare_directories(const Change *a, const Change *b)
{
    const char *a_end = strrchr(a->path, '/');
    const char *b_end = strrchr(b->path, '/');
    gsize a_length = a_end ? (gsize)(a_end - a->path) : 0;
    gsize b_length = b_end ? (gsize)(b_end - b->path) : 0;
    int order = memcmp(a->path, b->path, MIN(a_length, b_length));
    return order ? order : (int)a_length - (int)b_length;
}

/* Brings together the changes that can share a command. */
static int compare_tasks(gconstpointer first, gconstpointer second)
{
    const Task *one = first;
    const Task *other = second;
    const Change *a = one->change;
    const Change *b = other->change;
    int order = (int)one->step - (int)other->step;
    if (!order)
        order = (is_placed(a) ? 0 : (int)a->kind) - (is_placed(b) ? 0 : (int)b->kind);
    if (!order && is_placed(a))
        order = compare_directories(a, b);
    if (!order && is_placed(a))
        order = (a->victim != NULL) - (b->victim != NULL);
    return order ? order : a->number < b->number ? -1 : 1;
}

static bool holds_path_or_above(GHashTable *paths, const char *path)
{
    g_autofree char *above = g_strdup(path);
    for (char *slash; !g_hash_table_contains(paths, above); *slash = '\0') {
        slash = strrchr(above, '/');
        if (!slash)
            return false;
    }
    return true;
}

/* Notes what each task needs to know of later ones. */
static void look_ahead(GArray *tasks)
{
    g_autoptr(GHashTable) replacers = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) vacated = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = tasks->len; i-- > 0;) {
        Task *task = &g_array_index(tasks, Task, i);
        const Change *change = task->change;
        if (change->flags & CHANGE_BACKUP)
            task->successor = g_hash_table_lookup(replacers, change->subject);
        if (change->kind == CHANGE_PUT || change->kind == CHANGE_RENAME)
            g_hash_table_insert(replacers, change->victim, task->change);
        if (!(change->flags & CHANGE_DOUBTFUL))
            continue;
        task->fleeting = (change_creates(change) || change->kind == CHANGE_LINK) &&
                         holds_path_or_above(vacated, change->path);
        if (change->kind == CHANGE_RENAME)
            g_hash_table_add(vacated, change->source);
        else if (change->kind == CHANGE_UNLINK || change->kind == CHANGE_RMDIR)
            g_hash_table_add(vacated, change->path);
    }
}

GArray *manifest_new(const GPtrArray *changes)
{
    GArray *tasks = g_array_sized_new(FALSE, FALSE, sizeof(Task), changes->len);
    g_autoptr(Order) order = order_new();
    for (guint i = 0; i < changes->len; i++) {
        Task task = {.change = changes->pdata[i], .step = order_rank(order, changes->pdata[i]) + 1};
        order_add(order, task.change, task.step);
        g_array_append_val(tasks, task);
    }
    look_ahead(tasks);
    g_array_sort(tasks, compare_tasks);

    guint level = 0;
    guint step = 0;
    guint in_step = 0;
    guint slots = 0;
    for (guint i = 0; i < tasks->len; i++) {
        Task *task = &g_array_index(tasks, Task, i);
        const Change *change = task->change;
        if (task->step != level || in_step == STEP_CHANGES) {
            step++;
            in_step = 0;
        }
        level = task->step;
        task->step = step;
        if (is_placed(change)) {
            bool shares = in_step && task[-1].slot && !compare_directories(task[-1].change, change);
            task->slot = shares ? slots : ++slots;
        }
        task->sparse = change->kind == CHANGE_PUT &&
                       change->layer->size - ranges_total(&change->layer->written) > FILLED_HOLES;
        in_step++;
    }
    return tasks;
}

guint64 task_bytes(const Task *task)
{
    const Change *change = task->change;
    if (!change->layer)
        return change->kind == CHANGE_SYMLINK && change->source ? strlen(change->source) : 0;
    return change->kind == CHANGE_PUT && !task->sparse ? change->layer->size
                                                       : ranges_total(&change->layer->written);
}

bool manifest_needs_blob(const GArray *tasks)
{
    for (guint i = 0; i < tasks->len; i++) {
        const Task *task = &g_array_index(tasks, Task, i);
        if (task->slot || task->change->layer)
            return true;
    }
    return false;
}

bool manifest_has_bytes(const GArray *tasks)
{
    for (guint i = 0; i < tasks->len; i++) {
        const Layer *layer = g_array_index(tasks, Task, i).change->layer;
        if (layer && layer->written.count)
            return true;
    }
    return false;
}

char *manifest_format_time(struct timespec time)
{
    if (time.tv_sec < 0 && time.tv_nsec)
        return g_strdup_printf("-%lld.%09ld", -(long long)(time.tv_sec + 1),
                               1000000000 - time.tv_nsec);
    return g_strdup_printf("%lld.%09ld", (long long)time.tv_sec, time.tv_nsec);
}

static char type_letter(guint32 mode)
{
    static const char LETTERS[] = "?pc?d?b?f?l?s???";
    return LETTERS[(mode & S_IFMT) >> 12];
}

/* For each base, what the tasks so far have done to it. */
typedef struct {
    GHashTable *earlier;  /* the change that last wrote the file, or else first named it */
    GHashTable *stampers; /* the change that last set its mtime */
} History;

/* A file that this batch has touched may have a new inode and ctime. Only its owner can set its
 * mtime, and a filesystem may keep fewer digits of that. */
static char *version_within_batch(const Base *base, guint64 size, const Change *stamper)
{
    GString *pattern = g_string_new(NULL);
    g_string_printf(pattern, "f * %" G_GUINT64_FORMAT " ", size);
    if (stamper && base->exists && !attr_owned(&base->attr))
        return g_string_free(g_string_append(pattern, "*|"), FALSE);
    struct timespec mtime = stamper ? stamper->mtime : base->attr.mtime;
    g_string_append_printf(pattern, "%lld.", (long long)mtime.tv_sec);
    for (long unit = 100000000; unit; unit /= 10)
        g_string_append_printf(pattern, "[0%ld]", mtime.tv_nsec / unit % 10);
    return g_string_free(g_string_append(pattern, "0|"), FALSE);
}

/* A pattern for what `look` in versions.sh should find. */
static char *expected_version(const Base *base, const History *history)
{
    const Change *earlier = g_hash_table_lookup(history->earlier, base);
    const Change *stamper = g_hash_table_lookup(history->stampers, base);
    const Attr *attr = &base->attr;
    char type = type_letter(earlier && earlier->subject == base ? earlier->mode : attr->mode);
    if (type == 'd')
        return g_strdup("d *|");
    if (earlier && earlier->layer && earlier->subject == base)
        return version_within_batch(base, earlier->layer->size, stamper);
    if (earlier && (!base->exists || !S_ISREG(attr->mode)))
        return g_strdup_printf("%c *|", type);
    if (base->has_unseen_writes || !base->exists)
        return g_strdup_printf("%c none|", type);
    if (earlier)
        return version_within_batch(base, attr->size, stamper);

    GString *pattern = g_string_new(NULL);
    g_string_printf(pattern, "%c %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT " %lld.%09ld0|", type,
                    attr->inode, attr->size, (long long)attr->mtime.tv_sec, attr->mtime.tv_nsec);
    if (attr->ctime.tv_sec)
        g_string_append_printf(pattern, "%lld.%09ld0", (long long)attr->ctime.tv_sec,
                               attr->ctime.tv_nsec);
    return g_string_free(pattern, FALSE);
}

/* A chmod moves the ctime just as a write does. The bytes tell them apart, if we have them. */
static const char *find_digest(Base *base)
{
    Content *content = base->node ? base->node->content : NULL;
    if (!base->digest[0] && content && base->exists && S_ISREG(base->attr.mode) &&
        base->attr.size <= LARGEST_DIGESTED) {
        g_autofree char *digest = content_digest(content, base->attr.size);
        g_strlcpy(base->digest, digest ? digest : "", sizeof base->digest);
    }
    return base->digest;
}

static void add_versions(GString *fields, const Task *task, const History *history)
{
    const Change *change = task->change;
    const struct {
        Base *base;
        const char *key, *version, *digest;
    } roles[] = {{change->subject, "key", task->slot ? NULL : "version", "digest"},
                 {change->victim, "victim_key", "victim", "victim_digest"}};
    if (!change->subject)
        quote_assign(fields, "key", "0");
    for (gsize i = 0; i < G_N_ELEMENTS(roles); i++) {
        Base *base = roles[i].base;
        if (base)
            quote_assign_number(fields, roles[i].key, base->key);
        if (!base || !roles[i].version)
            continue;
        bool is_touched = g_hash_table_contains(history->earlier, base);
        g_autofree char *version = expected_version(base, history);
        quote_assign(fields, roles[i].version, version);
        quote_assign(fields, roles[i].digest, is_touched ? "" : find_digest(base));
    }
}

static void add_flags(GString *fields, const Task *task)
{
    const Change *change = task->change;
    const struct {
        const char *name;
        bool set;
    } flags[] = {
        {"appends", change->flags & CHANGE_APPENDS},
        {"backup", change->flags & CHANGE_BACKUP},
        {"copies", change->flags & CHANGE_COPIES},
        {"doubtful", change->flags & CHANGE_DOUBTFUL},
        {"durable", change->durable},
        {"exclusive", change->flags & CHANGE_EXCLUSIVE},
        {"fleeting", task->fleeting},
        {"forced", change->flags & (CHANGE_FORCED | CHANGE_SETS_MODE)},
        {"from_hidden", change->kind == CHANGE_RENAME && change_path_is_hidden(change->source)},
        {"hidden", change_path_is_hidden(change->path)},
        {"overrides", change->flags & CHANGE_OVERRIDES},
        {"sets_mode", change->flags & CHANGE_SETS_MODE},
        {"sets_mtime", change->flags & CHANGE_SETS_MTIME},
        {"sheltered", change->flags & CHANGE_SHELTERED},
        {"sparse", task->sparse},
        {"stale", change->flags & CHANGE_STALE},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(flags); i++)
        quote_assign(fields, flags[i].name, flags[i].set ? "1" : "");
}

static void add_content_fields(GString *fields, const Task *task)
{
    const Change *change = task->change;
    const Layer *layer = change->layer;
    if (change->subject)
        g_string_append_printf(fields, "mode=0%04o ", change->mode & 07777);
    if (layer || task->slot || (change->flags & CHANGE_SETS_MTIME)) {
        g_autofree char *mtime = manifest_format_time(change->mtime);
        quote_assign(fields, "mtime", mtime);
    }
    if (layer || task->slot) {
        quote_assign_number(fields, "size", layer ? layer->size : task_bytes(task));
        quote_assign_number(fields, "bytes", task_bytes(task));
    }
    if (task->slot)
        quote_assign_number(fields, "slot", task->slot);
    if (layer && change->kind == CHANGE_PATCH)
        quote_assign_number(fields, "keep", layer->keep);
    if (change->arrived)
        quote_assign_number(fields, "arrived", change->arrived);
    if (change->kind == CHANGE_RENAME && S_ISDIR(change->mode) && change->subject->exists)
        quote_assign_number(fields, "inode", change->subject->attr.inode);
    if (task->successor)
        quote_assign_number(fields, "successor", task->successor->number);

    g_autoptr(GString) ranges = g_string_new(NULL);
    bool has_ranges = layer && (change->kind == CHANGE_PATCH || task->sparse);
    for (guint i = 0; has_ranges && i < layer->written.count; i++) {
        const Range *range = &layer->written.items[i];
        g_string_append_printf(ranges, "%" G_GUINT64_FORMAT "+%" G_GUINT64_FORMAT " ", range->start,
                               range->end - range->start);
    }
    quote_assign(fields, "ranges", ranges->str);
}

void manifest_add_fields(const GArray *tasks, Call *call)
{
    g_autoptr(GHashTable) earlier = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) stampers = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < tasks->len; i++) {
        const Task *task = &g_array_index(tasks, Task, i);
        Change *change = task->change;
        g_autoptr(GString) fields = g_string_new(NULL);
        quote_assign_number(fields, "number", change->number);
        quote_assign(fields, "kind", task->slot ? "put" : change_kind_name(change->kind));
        quote_assign(fields, "path", change->path);
        quote_assign(fields, "source", task->slot ? NULL : change->source);
        add_flags(fields, task);
        add_versions(fields, task, &(History){earlier, stampers});
        add_content_fields(fields, task);
        call_add(call, fields->str);
        if (i + 1 == tasks->len || task[1].step != task->step)
            call_add(call, "");

        if (change->victim && !g_hash_table_contains(earlier, change->victim))
            g_hash_table_insert(earlier, change->victim, change);
        if (change->subject && (change->layer || !g_hash_table_contains(earlier, change->subject)))
            g_hash_table_insert(earlier, change->subject, change);
        if (change->subject && (change->layer || (change->flags & CHANGE_SETS_MTIME)))
            g_hash_table_insert(stampers, change->subject, change);
    }
}
