#include "fs/push/compile.h"

#include "cache/tree/programs.h"
#include "fs/git/layout.h"
#include "fs/push/forecast.h"

#include <string.h>

/* Holes that add up to less than this travel as zeros. */
#define FILLED_HOLES (256 << 10)
/* Leaves room in a name for the suffix of a conflict copy. */
#define LONGEST_STEM 220
#define GUARD_PRESENT "[!-]*"
#define GUARD_NO_FOLDER "[!d]*"

typedef struct {
    StepList list;
    Forecast *forecast;
    GHashTable *folders; /* that an earlier step makes again */
    GHashTable *vacated; /* paths that changes in doubt empty, each with the last such change */
    GHashTable *locks;   /* that an earlier step has made sure of */
    char *stamp;
} Compiler;

static const char *intern(Compiler *compiler, char *text)
{
    g_autofree char *owned = text;
    return g_string_chunk_insert(compiler->list.strings, owned);
}

static void set_flag(Step *step, char flag, bool is_set)
{
    if (is_set && !strchr(step->flags, flag))
        step->flags[strlen(step->flags)] = flag;
}

static void emit(Compiler *compiler, const Step *step)
{
    g_array_append_val(compiler->list.steps, *step);
}

static Step preparation(const Change *change, const char *operation, const char *path)
{
    return (Step){change, operation, .is_preparation = true, .path = path};
}

static bool is_doubtful(const Change *change)
{
    return change->flags & CHANGE_DOUBTFUL;
}

static const char *name_copy(Compiler *compiler, const Change *change)
{
    g_autofree char *place = git_conflict_place(change->path, change->at);
    int length = (int)(strrchr(place, '/') - place) + 1 + LONGEST_STEM;
    return intern(compiler, g_strdup_printf("%.*s.conflict-%s", length, place, compiler->stamp));
}

static void allow_digest(Step *step, guint64 size)
{
    if (size <= COMPILE_LARGEST_DIGESTED)
        step->digest_limit = MAX(step->digest_limit, size);
}

/* The cure for a refusal is often a chmod, which must not then pass for a write. */
static void ask_for_digest(Step *step, const Base *base, const Version *version)
{
    if (!version->exists || !S_ISREG(version->attr.mode))
        return;
    allow_digest(step, version->attr.size);
    set_flag(step, STEP_DIGESTS, !base->digest[0]);
}

/* The guard of a file that the step moves or alters, but does not destroy. Once the file is known
 * to have writes of the sandbox's, any version will do. */
static const char *guard_subject(Compiler *compiler, Step *step, const char *any_version)
{
    const Change *change = step->change;
    Version version = forecast_version(compiler->forecast, change->subject);
    if (!version.exists)
        return GUARD_NEVER;
    if (version.has_unseen_writes && !is_doubtful(change))
        return any_version;
    if (S_ISREG(version.attr.mode))
        allow_digest(step, version.attr.size);
    return intern(compiler, version_guard(&version, 0));
}

/* Whether a later change in doubt may have taken away what this one made. */
static bool may_be_undone(const Compiler *compiler, const Change *change)
{
    g_autofree char *path = is_doubtful(change) ? g_strdup(change->path) : NULL;
    for (char *slash; path && (slash = strrchr(path, '/')); *slash = '\0') {
        const Change *later = g_hash_table_lookup(compiler->vacated, path);
        if (later && later->number > change->number)
            return true;
    }
    return false;
}

/* Programs empty a lock file as they open it, whether or not they then get the lock. */
static bool needs_no_copy(const Change *change, const Version *victim)
{
    bool clears_lock = change->layer && change_is_rewrite(change) &&
                       (!change->layer->size || !victim->attr.size) &&
                       programs_is_surely_lock(strrchr(change->path, '/') + 1);
    return clears_lock || git_is_expendable(change->path, change->at);
}

/* Guards what the step displaces, and has it kept if it holds writes that nobody here has seen.
 * With `links`, the file must have that many names. */
static void guard_victim(Compiler *compiler, Step *step, guint32 links)
{
    const Change *change = step->change;
    Version victim = forecast_version(compiler->forecast, change->victim);
    if (!victim.exists) {
        bool creates = change_creates(change) || change->kind == CHANGE_LINK;
        step->guard = creates && may_be_undone(compiler, change) ? GUARD_NEVER : GUARD_ABSENT;
        return;
    }
    bool is_regular = S_ISREG(victim.attr.mode);
    bool is_unseen = victim.has_unseen_writes || (change->flags & CHANGE_OVER_UNSEEN);
    bool is_expendable = is_regular && needs_no_copy(change, &victim);
    step->copy = name_copy(compiler, change);
    set_flag(step, STEP_KEEPS, is_unseen && !is_expendable);
    ask_for_digest(step, change->victim, &victim);
    if (is_doubtful(change) || !(is_unseen || is_expendable))
        step->guard = intern(compiler, version_guard(&victim, links));
    /* Identical bytes need no copy, which only a look can tell. */
    else if (!is_expendable && !change->was_examined && change->layer &&
             change->layer->size == victim.attr.size)
        step->guard = GUARD_NEVER;
    else if (links || is_expendable)
        step->guard = intern(compiler, version_type_guard(victim.attr.mode, links));
}

/* Frees the name for a step that cannot displace anything. */
static void remove_victim_first(Compiler *compiler, Step *step, const char *guard)
{
    Step removal = preparation(step->change, "remove", step->path);
    guard_victim(compiler, &removal, 0);
    if (g_strcmp0(removal.guard, GUARD_NEVER) == 0 || !removal.copy) {
        step->guard = removal.guard;
        return;
    }
    removal.guard = removal.guard ? removal.guard : guard;
    removal.source = step->source;
    removal.source_guard = step->source_guard;
    emit(compiler, &removal);
    step->guard = GUARD_ABSENT;
}

static const char *one_range(Compiler *compiler, guint64 offset, guint64 length)
{
    return intern(compiler,
                  g_strdup_printf("%" G_GUINT64_FORMAT "+%" G_GUINT64_FORMAT, offset, length));
}

static void add_bytes(Compiler *compiler, Step *step)
{
    const Layer *layer = step->change->layer;
    guint64 written = ranges_total(&layer->written);
    step->has_member = true;
    step->size = layer->size;
    step->fills_holes = step->change->kind == CHANGE_PUT && layer->size - written <= FILLED_HOLES;
    step->length = step->fills_holes ? layer->size : written;
    allow_digest(step, layer->size);
    if (step->fills_holes) {
        step->ranges = one_range(compiler, 0, layer->size);
        return;
    }
    GString *ranges = g_string_new(NULL);
    for (guint i = 0; i < layer->written.count; i++) {
        const Range *range = &layer->written.items[i];
        g_string_append_printf(ranges, "%" G_GUINT64_FORMAT "+%" G_GUINT64_FORMAT " ", range->start,
                               range->end - range->start);
    }
    step->ranges = intern(compiler, g_string_free(ranges, FALSE));
}

static void make_write(Step *step)
{
    const Change *change = step->change;
    step->operation = "write";
    set_flag(step, STEP_NEEDS_WRITE, true);
    set_flag(step, STEP_FORCED, change->flags & (CHANGE_FORCED | CHANGE_SETS_MODE));
    set_flag(step, STEP_SETS_MODE, change->flags & CHANGE_SETS_MODE);
}

static void make_placement(Step *step, const char *operation)
{
    step->operation = operation;
    set_flag(step, STEP_NEEDS_FOLDER, true);
}

/* Locks belong to the inode. The executor finds those of the sandbox, at the cost of another call.
 * A lock file is often empty, and emptied by each program that is about to lock it. */
static bool keeps_lock(const Change *change, const Version *victim)
{
    for (const GSList *item = change->locks; item; item = item->next) {
        if (g_str_equal(((const Lock *)item->data)->path, change->path))
            return true;
    }
    return !victim->attr.size && change->layer && !change->layer->size;
}

/* The file was emptied and written again. Renaming a new file over it makes the save whole, but
 * would part it from its other names, its owner, its locks, and the programs that are writing to
 * it. */
static void compile_rewrite(Compiler *compiler, Step *step, const char *operation)
{
    const Change *change = step->change;
    Version victim = forecast_version(compiler->forecast, change->victim);
    bool is_regular = victim.exists && S_ISREG(victim.attr.mode);
    bool is_in_place = is_regular && (change->is_in_place || victim.attr.links > 1 ||
                                      !attr_owned(&victim.attr) || keeps_lock(change, &victim));
    guard_victim(compiler, step, is_regular && !is_in_place ? 1 : 0);
    if (is_regular) {
        make_write(step);
        set_flag(step, STEP_INHERITS, !is_in_place);
    }
    if (!is_in_place) {
        make_placement(step, operation);
        return;
    }
    set_flag(step, STEP_SETS_MTIME, true);
    if (!step->guard)
        step->guard = intern(compiler, version_type_guard(S_IFREG, 0));
}

static void compile_append(Compiler *compiler, Step *step)
{
    const Change *change = step->change;
    Version version = forecast_version(compiler->forecast, change->subject);
    guint64 written = ranges_total(&change->layer->written);
    step->has_member = true;
    step->skip = MIN(change->arrived, written);
    step->size = step->length = written - step->skip;
    step->ranges = one_range(compiler, version.exists ? version.attr.size : 0, step->length);
    if (!version.exists) {
        make_placement(step, "put");
        step->guard = GUARD_ABSENT;
        allow_digest(step, step->length);
        return;
    }
    make_write(step);
    set_flag(step, STEP_APPENDS, true);
    /* Our mtime on another's lines would let them pass for ours. */
    set_flag(step, STEP_SETS_MTIME, !version.has_unseen_writes);
    step->guard = guard_subject(compiler, step, intern(compiler, version_type_guard(S_IFREG, 0)));
    if (!version.has_unseen_writes)
        ask_for_digest(step, change->subject, &version);
}

/* A patch fits only the version that it was written over. */
static void compile_patch(Compiler *compiler, Step *step)
{
    const Change *change = step->change;
    Version version = forecast_version(compiler->forecast, change->subject);
    add_bytes(compiler, step);
    make_write(step);
    set_flag(step, STEP_SETS_MTIME, true);
    step->keep = change->layer->keep;
    if (change_path_is_hidden(change->path)) {
        step->guard = intern(compiler, version_type_guard(S_IFREG, 0));
        return;
    }
    step->guard =
        change_mixes_versions(change) ? GUARD_NEVER : guard_subject(compiler, step, GUARD_NEVER);
    ask_for_digest(step, change->subject, &version);
    step->copy = name_copy(compiler, change);
    set_flag(step, STEP_KEEPS, change->flags & CHANGE_OVER_UNSEEN);
}

static void compile_put(Compiler *compiler, Step *step)
{
    const Change *change = step->change;
    step->has_member = true;
    if (change->layer)
        add_bytes(compiler, step);
    else
        step->source = change->source;
    if (change_is_rewrite(change)) {
        compile_rewrite(compiler, step, "put");
        return;
    }
    make_placement(step, "put");
    if (!change_path_is_hidden(change->path) || may_be_undone(compiler, change))
        guard_victim(compiler, step, 0);
}

static void compile_move(Compiler *compiler, Step *step)
{
    const Change *change = step->change;
    bool ends_spill = change_ends_spill(change);
    step->source = change->source;
    step->source_guard = guard_subject(compiler, step, ends_spill ? GUARD_NEVER : GUARD_PRESENT);
    set_flag(step, STEP_SPENDS_SOURCE, ends_spill);
    if (change->flags & CHANGE_REWRITES) {
        Version file = forecast_version(compiler->forecast, change->subject);
        step->size = step->length = file.attr.size;
        step->mtime = file.attr.mtime;
        step->ranges = one_range(compiler, 0, step->length);
        compile_rewrite(compiler, step, "rename");
    } else if (change->flags & CHANGE_COPIES) {
        make_placement(step, "copy");
        remove_victim_first(compiler, step, NULL);
    } else {
        make_placement(step, change->kind == CHANGE_LINK ? "link" : "rename");
        if (!change_path_is_hidden(change->path))
            guard_victim(compiler, step, 0);
    }
    set_flag(step, STEP_ADOPTS, ends_spill && !strchr(step->flags, STEP_NEEDS_WRITE));
}

static void compile_removal(Compiler *compiler, Step *step)
{
    const Change *change = step->change;
    Version victim = forecast_version(compiler->forecast, change->victim);
    bool is_folder = victim.exists && S_ISDIR(victim.attr.mode);
    if (change->kind == CHANGE_RMDIR && is_folder) {
        make_placement(step, "rmdir");
        step->guard = intern(compiler, version_guard(&victim, 0));
        /* A call that waits for the removal is told that the folder is not empty. */
        set_flag(step, STEP_TOLERANT, !change->has_caller || change->urgency != URGENCY_FSYNC);
        return;
    }
    make_placement(step, "remove");
    bool is_unseen = victim.exists && victim.has_unseen_writes && !is_folder;
    /* A version that has another name is kept already. */
    if (is_unseen && victim.attr.links > 1 && !(change->flags & CHANGE_SHELTERED)) {
        step->guard = intern(compiler, version_guard(&victim, victim.attr.links));
        step->copy = name_copy(compiler, change);
        if (change->misses < CHANGE_BUSY_MISSES)
            return;
        step->guard = NULL;
    }
    bool is_last_name = is_unseen && victim.attr.links <= 1 && !change->misses;
    guard_victim(compiler, step, is_last_name ? 1 : 0);
}

static void compile_attributes(Compiler *compiler, Step *step)
{
    const Change *change = step->change;
    step->operation = "attr";
    set_flag(step, STEP_SETS_MODE, change->flags & CHANGE_SETS_MODE);
    set_flag(step, STEP_SETS_MTIME, change->flags & CHANGE_SETS_MTIME);
    step->guard =
        guard_subject(compiler, step, intern(compiler, version_type_guard(change->mode, 0)));
}

/* The mode that the mount shows for the folder so many levels above the change. */
static guint32 folder_mode(const Change *change, guint levels)
{
    const Entry *entry = change->at;
    while (entry && levels--)
        entry = entry->parent->names;
    return entry ? (entry->parent->attr.mode & 07777) | S_IRWXU : 0700;
}

static void make_folders_again(Compiler *compiler, const Change *change)
{
    g_autofree char *top = change_hidden_folder(change->path);
    const char *path = top ? top : change->path;
    guint levels = 0;
    for (const char *slash = strchr(path, '/'); (slash = strchr(slash + 1, '/'));)
        levels++;
    for (const char *slash = strchr(path, '/'); (slash = strchr(slash + 1, '/'));) {
        const char *folder = intern(compiler, g_strndup(path, (gsize)(slash - path)));
        Step step = preparation(change, "mkdir", folder);
        step.mode = folder_mode(change, --levels);
        set_flag(&step, STEP_TOLERANT, true);
        if (g_hash_table_add(compiler->folders, (gpointer)folder))
            emit(compiler, &step);
    }
}

static Step lock_step(const Change *change, const char *operation, const Lock *lock, LockMode mode)
{
    Step step = {change, operation, .size = lock->token};
    set_flag(&step, STEP_FLOCK, lock->is_flock);
    set_flag(&step, STEP_EXCLUSIVE, mode == LOCK_MODE_EXCLUSIVE);
    return step;
}

/* A chmod or a new link moves the ctime, and is no reason to give a lock up. */
static const char *guard_lock(Compiler *compiler, const Lock *lock)
{
    Version file = {lock->version, .exists = true, .knows_mtime = true};
    file.attr.ctime = (struct timespec){0};
    return intern(compiler, version_guard(&file, 0));
}

static const char *name_missing_log(Compiler *compiler, const Lock *lock)
{
    return lock->expects_no_log ? intern(compiler, programs_log_of(lock->path)) : NULL;
}

static void compile_lock(Compiler *compiler, const Change *change)
{
    static const char *const OPERATIONS[] = {[LOCK_TAKE] = "lock",
                                             [LOCK_CONFIRM] = "lock",
                                             [LOCK_TEST] = "testlock",
                                             [LOCK_SHARE] = "share",
                                             [LOCK_RELEASE] = "unlock"};
    const LockOp *op = change->lock_op;
    Step step = lock_step(change, OPERATIONS[op->action], op->lock, op->mode);
    step.path = change->path;
    step.guard = op->action == LOCK_CONFIRM ? guard_lock(compiler, op->lock) : NULL;
    step.source = step.guard ? name_missing_log(compiler, op->lock) : NULL;
    step.keep = op->seconds;
    step.ranges = one_range(compiler, op->range.start,
                            op->range.end == G_MAXUINT64 ? 0 : op->range.end - op->range.start);
    set_flag(&step, STEP_BY_NAME, op->action == LOCK_TAKE);
    set_flag(&step, STEP_CREATES, op->creates);
    set_flag(&step, STEP_FORCED, op->is_forced);
    emit(compiler, &step);
    g_hash_table_remove(compiler->locks, op->lock);
}

/* The version that the change would overwrite or remove although nobody here has seen it. */
static bool find_conflict(const Compiler *compiler, const Change *change, Version *version)
{
    bool patches = change->kind == CHANGE_PATCH && !(change->flags & CHANGE_APPENDS);
    *version = forecast_version(compiler->forecast, patches ? change->subject : change->victim);
    return version->exists && (version->has_unseen_writes || (change->flags & CHANGE_OVER_UNSEEN));
}

/* A change runs only while the sandbox has its locks. One that has lapsed is taken again for the
 * batch, if its file is unchanged. But that file may only stand for others, as with `flock x.lock`.
 * So a conflict in one of those also shows that the sandbox has made use of the lapse. */
static void require_locks(Compiler *compiler, const Change *change)
{
    Version conflict;
    bool has_conflict = change->locks && find_conflict(compiler, change, &conflict);
    for (const GSList *item = change->locks; item; item = item->next) {
        Lock *lock = item->data;
        if (!lock->version.mode || (!g_hash_table_add(compiler->locks, lock) && !has_conflict))
            continue;
        Step step = lock_step(change, "relock", lock, lock->mode);
        step.is_preparation = true;
        step.path = intern(compiler, g_strdup(lock->path));
        step.guard = has_conflict ? GUARD_NEVER : guard_lock(compiler, lock);
        step.source = name_missing_log(compiler, lock);
        /* No lock has the token zero, so the step fails even if ours has been taken again. */
        if (has_conflict && lock_has_missed(lock, conflict.attr.ctime))
            step.size = 0;
        emit(compiler, &step);
    }
}

static void compile_change(Compiler *compiler, const Change *change)
{
    Step step = {change, .mode = change->mode, .mtime = change->mtime, .path = change->path};
    g_autofree char *hidden = change_hidden_folder(change->path);
    require_locks(compiler, change);
    if (change->needs_folders)
        make_folders_again(compiler, change);
    if (hidden && (change->kind == CHANGE_PUT || change->kind == CHANGE_LINK) &&
        !g_str_equal(hidden, change->path)) {
        Step hide = preparation(change, "hide", intern(compiler, g_strdup(hidden)));
        emit(compiler, &hide);
    }
    set_flag(&step, STEP_DURABLE, change->durable);
    set_flag(&step, STEP_PROBES, is_doubtful(change) && change->layer);

    if (hidden && change->kind == CHANGE_UNLINK) {
        step.operation = "purge";
        step.path = intern(compiler, g_steal_pointer(&hidden));
    } else if (change_removes(change)) {
        compile_removal(compiler, &step);
    } else if (change->kind == CHANGE_LINK || change->kind == CHANGE_RENAME) {
        compile_move(compiler, &step);
    } else if (change->kind == CHANGE_MKDIR) {
        make_placement(&step, "mkdir");
        remove_victim_first(compiler, &step, GUARD_NO_FOLDER);
    } else if (change->kind == CHANGE_ATTR) {
        compile_attributes(compiler, &step);
    } else if (change_replaces_all(change)) {
        compile_put(compiler, &step);
    } else if ((change->flags & CHANGE_APPENDS) && !hidden) {
        compile_append(compiler, &step);
    } else {
        compile_patch(compiler, &step);
    }
    emit(compiler, &step);
}

static void find_vacated(Compiler *compiler, const Backlog *backlog)
{
    for (const GList *item = backlog_first(backlog); item; item = item->next) {
        Change *change = item->data;
        if (is_doubtful(change) && (change->kind == CHANGE_RENAME || change_removes(change)))
            g_hash_table_insert(compiler->vacated,
                                change->kind == CHANGE_RENAME ? change->source : change->path,
                                change);
    }
}

StepList compile_changes(const Backlog *backlog, const GPtrArray *earlier, const GPtrArray *changes)
{
    g_autoptr(Forecast) forecast = forecast_new();
    g_autoptr(GHashTable) folders = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) vacated = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) locks = g_hash_table_new(NULL, NULL);
    g_autoptr(GDateTime) now = g_date_time_new_from_unix_local(g_get_real_time() / G_USEC_PER_SEC);
    g_autofree char *stamp = g_date_time_format(now, "%Y%m%d-%H%M%S");
    Compiler compiler = {
        {g_array_sized_new(FALSE, FALSE, sizeof(Step), changes->len), g_string_chunk_new(16 << 10)},
        forecast,
        folders,
        vacated,
        locks,
        stamp};
    for (guint i = 0; i < earlier->len; i++)
        forecast_add(forecast, earlier->pdata[i]);
    bool has_doubt = false;
    for (guint i = 0; i < changes->len; i++) {
        const Change *change = changes->pdata[i];
        if (is_doubtful(change) && !has_doubt)
            find_vacated(&compiler, backlog);
        has_doubt |= is_doubtful(change);
        (change->lock_op ? compile_lock : compile_change)(&compiler, change);
        forecast_add(forecast, change);
    }
    return compiler.list;
}
