#include "fs/helper/steps.h"

#include "fs/helper/in_place.h"
#include "fs/helper/locks.h"
#include "fs/helper/names.h"
#include "fs/helper/stash.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static int make_folder(Run *run)
{
    if (mkdir(run->step.path, run->step.mode & 01777) == 0)
        return 0;
    int error = errno;
    bool is_there = error == EEXIST && access(path_format("%s/.", run->step.path).text, F_OK) == 0;
    return is_there && step_has(&run->step, STEP_TOLERANT) ? 0 : error;
}

static int remove_folder(Run *run)
{
    if (rmdir(run->step.path) == 0)
        return 0;
    return errno == ENOTEMPTY && step_has(&run->step, STEP_TOLERANT) ? 0 : errno;
}

static int make_hidden(Run *run)
{
    return path_make_hidden(run->step.path);
}

static int remove_hidden(Run *run)
{
    path_remove_tree(run->step.path);
    return 0;
}

static int perform(Run *run)
{
    static const struct {
        const char *name;
        int (*perform)(Run *run);
    } OPERATIONS[] = {
        {"put", names_put},       {"write", in_place_write}, {"attr", in_place_set_attributes},
        {"link", names_link},     {"copy", names_copy},      {"rename", names_rename},
        {"remove", names_remove}, {"mkdir", make_folder},    {"rmdir", remove_folder},
        {"hide", make_hidden},    {"purge", remove_hidden},
    };
    for (size_t i = 0; i < sizeof OPERATIONS / sizeof *OPERATIONS; i++) {
        if (strcmp(OPERATIONS[i].name, run->step.operation) == 0)
            return OPERATIONS[i].perform(run);
    }
    return ENOSYS;
}

static int flush_path(const char *path, int (*flush)(int fd))
{
    int fd = open(path, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return errno;
    int error = flush(fd) == 0 ? 0 : errno;
    close(fd);
    return error;
}

/* For a file that cannot be opened, the whole filesystem is flushed. */
static void flush(const Run *run, const Look *result)
{
    mode_t mode = result->status.st_mode;
    int error = 0;
    if (result->exists && (S_ISREG(mode) || S_ISDIR(mode)))
        error = flush_path(result->fd >= 0 ? path_of_descriptor(result->fd).text : run->step.path,
                           fsync);
    if (!error)
        error = flush_path(path_folder(run->step.path).text, fsync);
    if (error == EACCES || error == ENOENT)
        error = flush_path(".", syncfs);
    ledger_note(&run->ledger, "Y %d", error);
}

static bool passes_guards(const Run *run)
{
    return look_passes(&run->found, run->step.guard) &&
           look_passes(&run->source, run->step.source_guard);
}

static void note_digest(const Run *run, char tag, const Look *look)
{
    if (look->status.st_size <= run->step.digest_limit)
        look_note_digest(&run->ledger, tag, look,
                         path_format("0+%lld", (long long)look->status.st_size).text);
}

/* Reports a step that did not run, unless nothing seems to be in its way. */
static void survey(const Run *run, int error)
{
    const Step *step = &run->step;
    bool passes = passes_guards(run);
    if (!error)
        error = look_for_obstacle(step, &run->found, &run->source);
    if (!error)
        error = look_for_closed_folder(step);
    if (passes && !error)
        return;
    ledger_note(&run->ledger, "L %s %d %s", step->label, passes, run->found.text);
    if (error)
        ledger_note(&run->ledger, "C %d", error);
    if (*step->source_guard)
        ledger_note(&run->ledger, "S %s", run->source.text);
    if (passes && !step_has(step, STEP_DIGESTS))
        return;
    if (step_has(step, STEP_PROBES))
        look_note_digest(&run->ledger, 'P', &run->found, step->ranges);
    note_digest(run, 'D', &run->found);
    note_digest(run, 'O', &run->source);
}

static void look_at_step(Run *run)
{
    look_close(&run->found);
    look_close(&run->source);
    run->found = look_at(run->step.path);
    /* A symlink's target has no guard. */
    run->source = look_at(*run->step.source_guard ? run->step.source : "");
}

/* Returns whether it ran. */
static bool run_step(Run *run)
{
    const Step *step = &run->step;
    if (!passes_guards(run) || look_for_obstacle(step, &run->found, &run->source)) {
        survey(run, 0);
        return false;
    }
    ledger_note(&run->ledger, "B %s %s", step->label, run->found.text);
    run->result_fd = -1;
    int error = perform(run);
    if (!error && step_has(step, STEP_SPENDS_SOURCE))
        path_remove_hidden(step->source);
    Look result = look_at_open(run->result_fd, step->path);
    if (error) {
        ledger_note(&run->ledger, "E %s", result.text);
        look_at_step(run);
        survey(run, error);
    } else {
        ledger_note(&run->ledger, "R %s", result.text);
    }
    if (!error && step_has(step, STEP_DURABLE))
        flush(run, &result);
    look_close(&result);
    return !error;
}

bool steps_run(Run *run)
{
    bool is_whole = true;
    run->found.fd = run->source.fd = -1;
    while (payload_next_step(&run->payload, &run->step)) {
        if (locks_is_step(&run->step)) {
            is_whole = is_whole && locks_run_step(run);
            continue;
        }
        look_at_step(run);
        if (is_whole)
            is_whole = run_step(run);
        else
            survey(run, 0);
    }
    look_close(&run->found);
    look_close(&run->source);
    locks_end(run);
    stash_remove(run);
    return is_whole;
}
