#include "fs/push/decide.h"

#include "cache/tree/programs.h"
#include "cache/write/inodes.h"
#include "fs/push/evidence.h"
#include "fs/push/order.h"

#include <errno.h>
#include <string.h>

#define DOUBT_CAUSE "it may have been applied already, and the sandbox cannot tell"
#define BUSY_CAUSE                                                                                 \
    "the sandbox keeps changing it, or removing the .islofs- folder that it comes from"
#define KILLED_CAUSE "the sandbox keeps killing the command that applies it"
#define LOCK_CAUSE "its program has lost the lock under which it was made"
#define PIECES_CAUSE "the sandbox removed the start of it, which was in a .islofs- folder"
#define PATCH_CAUSE                                                                                \
    "it changes part of a file that the sandbox has changed too, and the rest of your version is " \
    "not cached"
/* A whole version is built on the main loop, and travels in one batch. */
#define LARGEST_REBUILT (64 << 20)

static bool is_present(const Sighting *sighting)
{
    return sighting->attr.mode != 0;
}

static bool is_decided(const Outcome *outcome)
{
    return outcome->applied || outcome->error || outcome->partial;
}

static Outcome go_again(Change *change)
{
    return (Outcome){change};
}

static Outcome refuse(Change *change, int error, const char *cause)
{
    return (Outcome){change, .error = error, .cause = cause ? cause : g_strerror(error)};
}

static Outcome done(Change *change, const Attr *attr, bool differed)
{
    bool has_attr = change->subject && (attr->mode & S_IFMT) == (change->mode & S_IFMT);
    return (Outcome){change, .applied = true, .differed = differed, .has_attr = has_attr,
                     .attr = *attr};
}

static Outcome partly_done(Change *change, const Attr *attr, guint64 arrived)
{
    return (Outcome){change, .partial = true, .arrived = change->arrived + arrived,
                     .has_attr = S_ISREG(attr->mode), .attr = *attr};
}

static void set_victim(Cache *cache, Change *change, Base *victim)
{
    base_unref(cache->backlog, change->victim);
    change->victim = victim;
}

/* A file whose ctime keeps moving counts as written in the end, and is then taken as it is. */
static void take_version(const Change *change, Base *base, const Sighting *found)
{
    bool is_busy = change->misses >= CHANGE_BUSY_MISSES && !S_ISDIR(found->attr.mode);
    if (is_busy || !evidence_is_version(base, found)) {
        base->has_unseen_writes = true;
        base->digest[0] = '\0';
    }
    base->attr = found->attr;
    base->exists = true;
}

/* The change goes ahead on whatever file has the name now. */
static void take_subject(Cache *cache, const Change *change, const Sighting *found)
{
    Base *base = change->subject;
    /* A file that is not ours in name only may have reused the inode number. */
    bool is_another = base->exists && (!attr_same_file(&base->attr, &found->attr) ||
                                       (!change->layer && !evidence_is_version(base, found)));
    if (is_another && base->node && !base->node->directory)
        inodes_renumber(cache->tree, cache->journal, base->node, &found->attr);
    take_version(change, base, found);
}

/* Something other than what was expected is at the path that the change takes or empties. */
static void take_victim(Cache *cache, Change *change, const Report *report)
{
    const Sighting *found = &report->found;
    Base *victim = change->victim;
    bool is_rewrite = victim && change_is_rewrite(change);
    bool loses_nothing = evidence_has_our_bytes(report);
    if (loses_nothing)
        change->flags &= ~CHANGE_OVER_UNSEEN;
    if (!is_present(found) && is_rewrite) {
        victim->exists = false;
    } else if (!is_present(found)) {
        set_victim(cache, change, NULL);
    } else if (is_rewrite ||
               (victim && !loses_nothing && attr_same_file(&victim->attr, &found->attr))) {
        take_version(change, victim, found);
        victim->has_unseen_writes &= !loses_nothing;
    } else {
        /* The old base may stand for other names too, which still have its file. */
        loses_nothing |= victim && !victim->has_unseen_writes && evidence_is_version(victim, found);
        Base *other = backlog_base_of(cache->backlog, &found->attr);
        other->has_unseen_writes = !loses_nothing || change->misses >= CHANGE_BUSY_MISSES;
        set_victim(cache, change, other);
    }
}

static Outcome decide_append(Cache *cache, Change *change, const Report *report)
{
    const Sighting *found = &report->found;
    if (S_ISREG(found->attr.mode)) {
        take_subject(cache, change, found);
    } else if (!is_present(found)) {
        change->subject->exists = false;
        change->subject->has_unseen_writes = change->kind == CHANGE_PATCH;
    } else if (change->kind == CHANGE_PUT) {
        change->flags &= ~CHANGE_APPENDS;
        take_victim(cache, change, report);
    } else {
        return refuse(change, ENOENT, NULL);
    }
    return go_again(change);
}

/* Our bytes over the sandbox's would make a file that nobody wrote. So the change becomes a save of
 * our whole version, and the sandbox's is kept as a conflict copy. */
static Outcome decide_patch(Cache *cache, Change *change, const Report *report)
{
    Base *base = change->subject;
    if (change_mixes_versions(change))
        return refuse(change, ESTALE, PATCH_CAUSE);
    if (!base->has_unseen_writes && evidence_is_version(base, &report->found) &&
        change->misses < CHANGE_BUSY_MISSES) {
        take_subject(cache, change, &report->found);
        return go_again(change);
    }
    if (change->layer->keep > LARGEST_REBUILT || !backlog_make_whole(cache->backlog, change))
        return is_present(&report->found) ? refuse(change, ESTALE, PATCH_CAUSE)
                                          : refuse(change, ENOENT, NULL);
    take_victim(cache, change, report);
    return go_again(change);
}

static bool has_same_name(const Change *change)
{
    return g_str_equal(strrchr(change->path, '/'), strrchr(change->source, '/'));
}

static Outcome decide_move(Cache *cache, Change *change, const Report *report)
{
    const Attr *found = &report->found.attr;
    const Base *subject = change->subject;
    bool is_rename = change->kind == CHANGE_RENAME;
    if (!is_present(&report->source)) {
        /* The sandbox has made the same move, or has removed what was only to be kept. */
        bool is_there = subject->exists && attr_same_file(found, &subject->attr) &&
                        (S_ISDIR(found->mode) || attr_same_writing(found, &subject->attr));
        if (is_rename ? is_there
                      : (change->flags & CHANGE_BACKUP) || change_path_is_hidden(change->path))
            return done(change, is_there ? found : &(Attr){0}, true);
        return refuse(change, ENOENT, NULL);
    }
    take_subject(cache, change, &report->source);
    if (!attr_same_file(found, &report->source.attr)) {
        if (!change_path_is_hidden(change->path))
            take_victim(cache, change, report);
        return go_again(change);
    }
    /* Two paths that end alike may be one name, if the sandbox has made a folder a symlink. */
    if (has_same_name(change) && !(change->flags & CHANGE_COPIES) &&
        (is_rename || found->links == 1))
        return is_rename ? done(change, found, true) : refuse(change, EEXIST, NULL);
    if (!is_rename && !(change->flags & CHANGE_COPIES))
        return done(change, found, false);
    set_victim(cache, change, base_ref(change->subject));
    return go_again(change);
}

static Outcome lose_pieces(Change *change)
{
    return (Outcome){change, .error = EIO, .cause = PIECES_CAUSE, .lost = true};
}

/* The lock name that was to be removed has been released and taken again in the sandbox. */
static bool is_anothers_lock(const Change *change, const Sighting *found)
{
    const Base *ours = change->victim;
    return ours && programs_is_surely_lock(strrchr(change->path, '/') + 1) &&
           !(attr_same_file(&ours->attr, &found->attr) &&
             attr_same_writing(&ours->attr, &found->attr));
}

/* Both sides have made the file, as they do a lock file. Replacing it would void their lock. */
static bool is_empty_on_both_sides(const Change *change, const Sighting *found)
{
    return change->kind == CHANGE_PUT && !change->victim && !change->layer->size &&
           S_ISREG(found->attr.mode) && !found->attr.size &&
           (found->attr.mode & 0111) == (change->mode & 0111);
}

static Outcome decide_failed_guard(Cache *cache, Change *change, const Report *report)
{
    const Sighting *found = &report->found;
    if (change->flags & CHANGE_EXCLUSIVE)
        return refuse(change, EEXIST, NULL);
    if (change_is_piece(change) ||
        (change_ends_spill(change) &&
         (!is_present(&report->source) || report->source.attr.size != change->subject->attr.size)))
        return lose_pieces(change);
    switch (change->kind) {
    case CHANGE_LINK:
    case CHANGE_RENAME:
        /* Nothing but our pieces writes to the hidden file. */
        if (change_ends_spill(change)) {
            change->subject->attr = report->source.attr;
            change->subject->has_unseen_writes = false;
        }
        return decide_move(cache, change, report);
    case CHANGE_ATTR:
        /* With the file gone, nothing is left to set, and nothing is lost. */
        if ((found->attr.mode & S_IFMT) != (change->mode & S_IFMT))
            return done(change, &found->attr, true);
        take_subject(cache, change, found);
        return go_again(change);
    case CHANGE_MKDIR:
        if (S_ISDIR(found->attr.mode))
            return done(change, &found->attr, true);
        break;
    case CHANGE_UNLINK:
    case CHANGE_RMDIR:
        if (!is_present(found))
            return done(change, &found->attr, false);
        if (is_anothers_lock(change, found))
            return done(change, &found->attr, true);
        break;
    default:
        if (is_empty_on_both_sides(change, found))
            change->flags |= CHANGE_APPENDS;
        if ((change->flags & CHANGE_APPENDS) && !change->victim)
            return decide_append(cache, change, report);
        if (change->kind == CHANGE_PATCH)
            return decide_patch(cache, change, report);
    }
    take_victim(cache, change, report);
    return go_again(change);
}

/* The guard of a change that may have run has failed. That is what its own work would look like. */
static Outcome decide_doubt(Cache *cache, Change *change, const Report *report)
{
    guint64 arrived = 0;
    /* A link or a chmod moves the ctime, which must not then pass for a write of the sandbox's. */
    if (change_has_source_path(change) || change->kind == CHANGE_ATTR)
        change->subject->attr.ctime = (struct timespec){0};
    Evidence evidence = evidence_weigh(report, &arrived);
    if (evidence == EVIDENCE_UNCLEAR)
        return refuse(change, change->flags & CHANGE_EXCLUSIVE ? EEXIST : EIO, DOUBT_CAUSE);
    if (evidence == EVIDENCE_DONE)
        return done(change, &report->found.attr, false);
    change->flags &= ~CHANGE_DOUBTFUL;
    return evidence == EVIDENCE_PARTIAL ? partly_done(change, &report->found.attr, arrived)
                                        : decide_failed_guard(cache, change, report);
}

/* Whether writing in place can do what a rename over the file could not. */
static bool calls_for_write_in_place(const Change *change, const Report *report)
{
    const Attr *found = &report->found.attr;
    int error = report->error;
    bool may_write =
        attr_allows(found, W_OK) || (change->flags & (CHANGE_FORCED | CHANGE_SETS_MODE));
    return (change_is_rewrite(change) || (change->flags & CHANGE_REWRITES)) &&
           !change->is_in_place && S_ISREG(found->mode) && may_write &&
           (error == ETXTBSY || error == ENOTSUP || error == EACCES || error == EPERM ||
            (error == EBUSY && report->state == REPORT_FAILED));
}

static Outcome decide_error(Change *change, const Report *report)
{
    int error = report->error;
    bool empties = change_removes(change);
    if ((empties || change->kind == CHANGE_ATTR) && !is_present(&report->found) &&
        (error == ENOENT || error == ENOTDIR))
        return done(change, &(Attr){0}, !empties);
    if (calls_for_write_in_place(change, report)) {
        change->is_in_place = true;
    } else if (error == ENOENT) {
        /* Or the sandbox has removed a temporary file of ours, and making folders does no harm. */
        change->needs_folders = true;
    } else if (change->kind == CHANGE_RENAME && change->victim &&
               (error == ENOTEMPTY || error == EEXIST)) {
        /* The sandbox has put something in a folder that the mount showed as empty. */
        change->victim->has_unseen_writes = true;
    } else if ((change->flags & CHANGE_BACKUP) && !(change->flags & CHANGE_COPIES) &&
               (error == EPERM || error == EMLINK || error == ENOTSUP)) {
        change->flags |= CHANGE_COPIES;
    } else if (error != EAGAIN &&
               (error != EEXIST || !report->guard_failed || (change->flags & CHANGE_EXCLUSIVE))) {
        return refuse(change, error, report->cause);
    }
    return go_again(change);
}

/* The cure for a refusal is often a chmod, which must not then pass for a write. */
static void remember_bytes(const Change *change, const Sighting *found)
{
    Base *base = change->victim ? change->victim : change->subject;
    if (base && found->digest && attr_same_file(&base->attr, &found->attr) &&
        evidence_is_version(base, found))
        g_strlcpy(base->digest, found->digest, sizeof base->digest);
}

static Outcome decide_failed_write(Change *change, const Report *report)
{
    Outcome outcome = partly_done(change, &report->after, report->arrived);
    outcome.differed = report->differed;
    outcome.unsure = !report->knows_arrived;
    outcome.partial = report->knows_arrived;
    outcome.error = report->error;
    outcome.cause = report->cause;
    return outcome;
}

/* Its executor was killed. The next try's guard is what the file was then, and so tells. */
static Outcome decide_interrupted(Change *change, const Report *report)
{
    Base *base = change->victim ? change->victim : change->subject;
    bool is_at_path = change->victim || !change_has_source_path(change);
    if (base && base->exists && is_at_path && report->before.mode)
        base->attr = report->before;
    return (Outcome){change, .unsure = true};
}

/* A lock had lapsed, and could not be taken again. The step may have expected an old version of the
 * locked file, if our own changes have altered that since the batch left. */
static Outcome decide_lapse(Change *change)
{
    for (const GSList *item = change->locks; item; item = item->next) {
        if (((const Lock *)item->data)->followed_at > change->batch)
            return go_again(change);
    }
    for (const GSList *item = change->locks; item; item = item->next) {
        Lock *lock = item->data;
        lock->is_lost |= lock->lapsed_until.tv_sec != 0;
    }
    return refuse(change, EIO, LOCK_CAUSE);
}

static Outcome decide_change(Cache *cache, const Report *report)
{
    Change *change = report->change;
    if (change->lock_op)
        return go_again(change);
    if (report->error == ENOLCK && change->locks)
        return decide_lapse(change);
    if (report->state == REPORT_BEGUN)
        return decide_interrupted(change, report);
    if (report->is_partial)
        return decide_failed_write(change, report);
    Outcome outcome = report->error ? decide_error(change, report) : go_again(change);
    if (outcome.error)
        remember_bytes(change, &report->found);
    if (is_decided(&outcome) || !report->guard_failed)
        return outcome;
    change->was_examined = true;
    return change->flags & CHANGE_DOUBTFUL ? decide_doubt(cache, change, report)
                                           : decide_failed_guard(cache, change, report);
}

/* After one change has found the disk full, trying each of the others would take a call. */
static bool lacks_room_too(const Change *change, const Outcome *first, guint64 room)
{
    if (!first || (first->error != ENOSPC && first->error != EDQUOT) || !change->node ||
        tree_filesystem(change->node) || !(change->kind == CHANGE_PUT || change_creates(change)))
        return false;
    const Change *failed = first->change;
    return failed->bytes ? change->bytes > (first->error == ENOSPC ? room : failed->bytes - 1)
                         : change->kind == failed->kind;
}

/* The change at which the batch stopped gets only so many tries. */
static void count_try(Outcome *outcome, const Report *report, const Ledger *ledger)
{
    bool has_missed = report->guard_failed || report->error || ledger->was_interrupted;
    if (!has_missed || outcome->applied || outcome->error)
        return;
    outcome->again = true;
    outcome->error = report->error == ENOENT ? ENOENT : EIO;
    outcome->cause = ledger->was_interrupted ? KILLED_CAUSE : BUSY_CAUSE;
}

GArray *decide_rest(Cache *cache, const Ledger *ledger, guint64 room)
{
    GArray *outcomes = g_array_sized_new(FALSE, FALSE, sizeof(Outcome), ledger->reports->len);
    g_autoptr(Order) undone = order_new();
    /* It stays where it is, since the array has room for all. */
    const Outcome *first = NULL;
    for (guint i = 0; i < ledger->reports->len; i++) {
        const Report *report = &g_array_index(ledger->reports, Report, i);
        if (report->state == REPORT_DONE)
            continue;
        Change *change = report->change;
        if (report->is_taken_back) {
            g_array_append_val(outcomes, (Outcome){change});
            continue;
        }
        /* A release must never be held. The lock lapses by itself. */
        if (change->lock_op && ledger->lacks_root) {
            Outcome outcome = {change, .applied = true, .lock_answer = {true, report->error}};
            g_array_append_val(outcomes, outcome);
            continue;
        }
        /* What was found at its paths says nothing, if an earlier change is yet to alter them. */
        bool is_behind = report->state == REPORT_NOT_RUN && order_rank(undone, change);
        order_add(undone, change, 1);
        Outcome outcome = is_behind            ? go_again(change)
                          : ledger->lacks_root ? refuse(change, report->error, report->cause)
                                               : decide_change(cache, report);
        if (!is_behind && !is_decided(&outcome) && lacks_room_too(change, first, room))
            outcome = refuse(change, first->error, NULL);
        if (!first)
            count_try(&outcome, report, ledger);
        g_array_append_val(outcomes, outcome);
        first = first ? first : &g_array_index(outcomes, Outcome, outcomes->len - 1);
    }
    return outcomes;
}

GArray *decide_done(const GArray *reports)
{
    GArray *outcomes = g_array_sized_new(FALSE, FALSE, sizeof(Outcome), reports->len);
    for (guint i = 0; i < reports->len; i++) {
        const Report *report = &g_array_index(reports, Report, i);
        if (report->state != REPORT_DONE)
            continue;
        /* The sandbox has put something in a folder that the mount showed as empty. Had the rmdir
         * come a moment later it would have failed, so the folder stays. */
        bool stays = report->change->kind == CHANGE_RMDIR && S_ISDIR(report->after.mode);
        Outcome outcome = done(report->change, &report->after, report->differed || stays);
        outcome.lock_answer = report->lock_answer;
        outcome.flushed = report->flushed;
        outcome.flush_failed = report->flush_failed;
        g_array_append_val(outcomes, outcome);
    }
    return outcomes;
}

void decide_about_locks(const Ledger *ledger)
{
    GHashTableIter locks;
    g_hash_table_iter_init(&locks, ledger->lapsed);
    for (gpointer lock; g_hash_table_iter_next(&locks, &lock, NULL);)
        lock_note_lapse(lock);
}

void decide_about_backups(Cache *cache, GArray *reports)
{
    Report *first = &g_array_index(reports, Report, 0);
    Report *stop = first;
    while (stop < first + reports->len && stop->state == REPORT_DONE)
        stop++;
    if (stop == first + reports->len || !stop->change->victim)
        return;
    bool is_refused = stop->error || (stop->guard_failed && !is_present(&stop->source) &&
                                      change_has_source_path(stop->change));
    for (Report *report = stop; is_refused && report-- > first;) {
        Change *link = report->change;
        if (link->subject != stop->change->victim && link->victim != stop->change->victim)
            continue;
        if ((link->flags & (CHANGE_BACKUP | CHANGE_COPIES)) == CHANGE_BACKUP &&
            attr_same_file(&link->subject->attr, &report->after)) {
            link->subject->attr.ctime = report->after.ctime;
            link->subject->attr.links = report->after.links;
            set_victim(cache, link, base_ref(link->subject));
            *report = (Report){link, .is_taken_back = true};
        }
        return;
    }
}
