#include "fs/helper/stash.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* A folder of ours in the root must not show in the root's mtime. */
static void restore_root_time(const struct stat *before)
{
    utimensat(AT_FDCWD, ".", (struct timespec[]){{.tv_nsec = UTIME_OMIT}, before->st_mtim}, 0);
}

/* The kernel checks that both names are on one mount before it finds that the source is missing. */
static bool reaches_work(const Run *run)
{
    Path name = path_format("%s/%s", run->ledger.work, run->own_name.text);
    return rename(name.text, run->own_name.text) != 0 && errno == ENOENT;
}

static bool make_stash(Run *run)
{
    run->is_stash_in_root = !reaches_work(run);
    if (!run->is_stash_in_root) {
        run->stash = path_format("%s", run->ledger.work);
        return true;
    }
    struct stat root;
    if (stat(".", &root) != 0)
        return false;
    ledger_note(&run->ledger, "T %s", run->own_name.text);
    int error = path_make_hidden(run->own_name.text);
    restore_root_time(&root);
    run->stash = path_format("%s" HIDDEN_INSIDE, run->own_name.text);
    return !error;
}

Path stash_name(Run *run)
{
    if (run->stash_state == STASH_UNTRIED)
        run->stash_state = make_stash(run) ? STASH_READY : STASH_UNAVAILABLE;
    return run->stash_state == STASH_READY
               ? path_format("%s/%s.%zu", run->stash.text, run->own_name.text, run->step.index)
               : (Path){""};
}

Path stash_name_beside(const Run *run)
{
    Path name = path_format("%s/%s.%zu", path_folder(run->step.path).text, run->own_name.text,
                            run->step.index);
    ledger_note(&run->ledger, "T %s", name.text);
    return name;
}

void stash_remove(Run *run)
{
    struct stat root;
    if (!run->is_stash_in_root || stat(".", &root) != 0)
        return;
    path_remove_tree(run->own_name.text);
    restore_root_time(&root);
}
