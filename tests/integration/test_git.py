"""Local git works beside an agent's git in the sandbox, and never gets in its way by reading."""

import hashlib
import os
import shutil
import subprocess
import threading

import pytest

from faulting import LONG_TTL, aim, await_strike, outwait, start, striking
from harness import eventually

CONFIG = """[user]\nname = Test\nemail = test@example.org
[init]\ndefaultBranch = main\ntemplateDir =
"""
# Dated back, since git rereads any file that is as new as its index.
SEED = """git init -q {}; mkdir src; echo a > a; echo b > src/b; touch -d '1 hour ago' a src/b
    git add .; git commit -qm first"""


@pytest.fixture(autouse=True)
def git_user(sandbox):
    for home in (sandbox.env["HOME"], sandbox.home):
        with open(f"{home}/.gitconfig", "w") as config:
            config.write(CONFIG)


@pytest.fixture
def repo(sandbox, mounter):
    """A mount whose cache holds a whole repository, and hears of nothing by itself."""
    sandbox.run(SEED.format(""))
    mount = mounter(LONG_TTL)
    mount.run("git status; git log; cat a src/b")
    return mount


def assert_sound(mount, subjects):
    mount.sync()
    sandbox = mount.sandbox
    assert sandbox.run("git fsck --strict --no-dangling 2>&1").stdout == ""
    assert sandbox.run("git log --format=%s").stdout.split() == subjects
    assert list(sandbox.path.rglob("*.lock")) == list(sandbox.path.rglob("*.conflict-*")) == []


@pytest.mark.parametrize("init, version", [("", 2), ("", 4), ("--object-format=sha256", 2)])
def test_commands_that_only_read_change_nothing_in_the_sandbox(sandbox, mounter, init, version):
    sandbox.run(SEED.format(init) + f"""
        git update-index --index-version {version}; echo new > new; git add -N new""")
    index = sandbox.read(".git/index")
    mount = mounter(LONG_TTL)
    sandbox.fault("hang", **aim("apply"))
    assert mount.run("git status --short").stdout == " A new\n"
    mount.run("set -e; git diff; git describe --always --dirty; git log; git fsck")
    # Plumbing trusts the stat data that the status has left.
    assert mount.run("git diff-files --name-only").stdout == "new\n"
    assert mount.status()["unsent"]["changes"] == 0 and sandbox.faults_struck() == []
    assert sandbox.read(".git/index") == index


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_refreshed_index_outlasts_the_mount_unless_a_crash_damaged_it(
        sandbox, mounter, is_damaged):
    sandbox.run(SEED.format("") + "; touch -d '2 hours ago' a")
    mount = mounter(LONG_TTL)
    mount.run("git status")
    mount.unmount()
    (kept,) = sandbox.root.glob("state/islofs/*/index-*")
    if is_damaged:
        with open(kept, "r+b") as file:
            file.write(bytes(64))
    shutil.rmtree(sandbox.root / "cache/islofs")
    mount.remount()
    assert mount.run("git diff-files --name-only").stdout == ("a\n" if is_damaged else "")


def test_a_prompt_never_fails_the_sandboxs_commits(sandbox, mounter, carrier):
    sandbox.run(SEED.format(""))
    mount = mounter("ttl=0.2")
    results = []
    script = "set -e; for n in {1..20}; do echo $n > a; git commit -qam $n; sleep 0.2; done"
    agent = threading.Thread(target=lambda: results.append(sandbox.run(script, check=False)))
    agent.start()
    while agent.is_alive():
        mount.run("git status", check=False)
    assert (results[0].returncode, results[0].stderr) == (0, "")
    assert_sound(mount, [*map(str, range(20, 0, -1)), "first"])


@pytest.mark.parametrize("theirs", [
    "git commit -qm theirs --allow-empty",
    "echo c > c; git add c; git commit -qm theirs",
    "git commit -qm theirs --allow-empty; git pack-refs --all",
], ids=["ref", "index", "packed"])
def test_a_commit_on_a_stale_cache_fails_and_then_works(sandbox, mounter, theirs):
    sandbox.run(SEED.format("") + ("; git pack-refs --all" if "pack" in theirs else ""))
    mount = mounter(LONG_TTL)
    mount.run("git status; git log; cat .git/logs/HEAD")
    sandbox.run(theirs)
    assert mount.run("echo mine > a; git commit -qam mine", check=False).returncode
    assert_sound(mount, ["theirs", "first"])
    outwait()
    mount.run("git commit -qam mine")
    assert_sound(mount, ["mine", "theirs", "first"])
    assert sandbox.run("git status --short").stdout == ""


def test_a_commit_takes_the_indexs_lock_before_it_moves_the_branch(repo, sandbox):
    lock = sandbox.write(".git/index.lock", "theirs")
    assert repo.run("echo mine > a; git commit -qam mine", check=False).returncode
    repo.sync()
    assert lock.read_text() == "theirs"
    lock.unlink()
    assert_sound(repo, ["first"])


def test_a_status_in_the_sandbox_does_not_fail_a_local_add(repo, sandbox):
    index = sandbox.read(".git/index")
    sandbox.run("touch -d '2 hours ago' src/b; git status")
    assert sandbox.read(".git/index") != index
    repo.run("echo mine > a; git add a")
    assert_sound(repo, ["first"])
    assert sandbox.run("git status --short").stdout == "M  a\n"


def test_a_branch_that_the_sandbox_has_moved_is_not_deleted(repo, sandbox):
    repo.run("git branch topic")
    repo.sync()
    moved = sandbox.run("git branch -f topic $(git commit-tree -m x @: -p @); git rev-parse topic")
    assert repo.run("git branch -d topic", check=False).returncode
    assert_sound(repo, ["first"])
    assert sandbox.run("git rev-parse topic").stdout == moved.stdout


def test_a_reset_that_cannot_have_its_lock_leaves_the_files_alone(repo, sandbox):
    repo.run("echo mine > a")
    repo.sync()
    sandbox.write(".git/index.lock")
    assert repo.run("git reset --hard", check=False).returncode
    repo.sync()
    assert sandbox.read("a") == b"mine\n" and (sandbox.path / ".git/index.lock").exists()


@pytest.mark.parametrize("victim", ["caller", "daemon"])
def test_a_git_that_is_killed_as_it_waits_leaves_no_lock_in_the_sandbox(repo, sandbox, victim):
    with striking(sandbox, "hang", "apply"):
        caller = start(repo, "git", "-C", repo.path, "branch", "topic")
        await_strike(sandbox, "hang")
        caller.kill() if victim == "caller" else repo.kill()
        caller.wait(30)
    if victim == "daemon":
        repo.remount()
    assert_sound(repo, ["first"])


def test_a_hook_can_add_to_the_commit_under_way(repo, sandbox):
    repo.run("""set -e; mkdir .git/hooks; hook=.git/hooks/pre-commit
        printf '#!/bin/sh\\necho hook > h; git add h' > $hook; chmod +x $hook
        echo mine > a; git commit -qam mine""")
    assert_sound(repo, ["mine", "first"])
    assert sandbox.run("git status --short; git show @:h").stdout == "hook\n"


def test_a_lock_file_of_a_checkout_inside_git_reaches_the_sandbox(repo, sandbox):
    repo.run("mkdir .git/checkout; set -C; echo pinned > .git/checkout/Cargo.lock")
    repo.sync()
    assert sandbox.read(".git/checkout/Cargo.lock") == b"pinned\n"


def test_a_worktree_made_on_either_side_works_on_both(sandbox, mounter):
    sandbox.run(f"mkdir repo; cd repo; {SEED.format('')}; git worktree add -q ../theirs")
    mount = mounter(LONG_TTL)
    mount.run("""set -e; cd repo; git worktree prune; git worktree add -q ../mine
        cd ../theirs; echo local > a; git commit -qam local""")
    mount.remount()
    for side, root in ((mount, mount.path), (sandbox, "/workspace")):
        assert side.run("""set -e; git -C repo worktree prune; cat mine/.git
            for tree in mine theirs; do
                git -C $tree status --short; git -C $tree log -1 --format=%s
            done
            git -C repo worktree list --porcelain | sed -n 's/^worktree //p' | sort
        """).stdout.split("\n") == [
            f"gitdir: {root}/repo/.git/worktrees/mine", "first", "local",
            f"{root}/mine", f"{root}/repo", f"{root}/theirs", "",
        ]


def test_a_worktrees_pointer_can_be_written_in_pieces(mount, sandbox):
    text = f"gitdir: {mount.path}/repo/.git/worktrees/x\n".encode()
    with open(mount.path / ".git", "wb", buffering=0) as file:
        for byte in text + b"more":
            file.write(bytes([byte]))
    os.truncate(mount.path / ".git", len(text))
    mount.sync()
    assert (mount.path / ".git").read_bytes() == text
    assert sandbox.read(".git") == b"gitdir: /workspace/repo/.git/worktrees/x\n"


def test_a_command_that_is_refused_leaves_no_line_in_a_refs_log(sandbox, mounter):
    sandbox.run(SEED.format("") + "; echo old > a; git stash push -qm old; git status")
    mount = mounter(LONG_TTL)
    mount.run("echo mine > a; git status; git stash list; cat .git/refs/stash .git/logs/HEAD")
    mount.sync()
    sandbox.run("""git stash store -m theirs \
        $(git commit-tree -m theirs @: -p @ -p $(git commit-tree -m index @: -p @))""")
    assert mount.run("git stash push -m mine", check=False).returncode
    mount.sync()
    assert "mine" not in sandbox.run("git stash list").stdout


def test_deleting_a_branch_keeps_out_of_the_sandboxs_packing_of_refs(repo, sandbox):
    repo.exec("-c", "git branch old; git pack-refs --all", check=True)
    repo.run("git branch; git log --all")
    sandbox.run("touch .git/packed-refs.lock; echo theirs > .git/packed-refs.new")
    assert repo.run("git branch -d old", check=False).returncode
    repo.sync()
    assert sandbox.read(".git/packed-refs.new") == b"theirs\n"
    assert (sandbox.path / ".git/packed-refs.lock").exists()


def test_a_new_ref_is_never_shown_beside_an_old_index_or_old_objects(repo, sandbox):
    repo.exec("git", "commit", "-qm", "second", "--allow-empty", check=True)
    repo.run("cat .git/index >/dev/null")
    sandbox.run("echo c > c; git add c; git commit -qm theirs")
    repo.run("git commit -m nothing", check=False)
    repo.run("git log")
    assert_sound(repo, ["theirs", "second", "first"])


def test_a_prune_spares_a_worktree_that_the_sandbox_has_just_moved(sandbox, mounter):
    sandbox.run(f"mkdir repo; cd repo; {SEED.format('')}")
    mount = mounter(LONG_TTL)
    mount.run("git -C repo status")
    mount.exec("git", "-C", "repo", "worktree", "add", "-q", "../old", check=True)
    mount.run("ls repo/.git/worktrees/old")
    sandbox.run("git -C repo worktree move ../old ../new")
    mount.run("git -C repo worktree prune")
    mount.sync()
    assert sandbox.run("git -C new status --short").stdout == ""


def test_a_status_in_a_worktree_of_a_bare_repository_changes_nothing(sandbox, mounter):
    sandbox.run(f"""cd; {SEED.format('')}; cd /workspace; git clone -q --bare ~ .bare
        git -C .bare worktree add -q ../main main
        cd main; touch -d '1 hour ago' a src/b; git status""")
    mount = mounter(LONG_TTL)
    before = len(sandbox.calls())
    assert mount.run("git -C main status --short").stdout == ""
    mount.sync()
    assert not any(" apply " in call["argv"][-1] for call in sandbox.calls()[before:])
    mount.run("cd main; echo new > a; git commit -qam second")
    mount.sync()
    assert sandbox.run("git -C main log --format=%s").stdout.split() == ["second", "first"]


def test_a_worktree_that_rsync_puts_back_works_in_the_sandbox(sandbox, mounter):
    sandbox.run(f"mkdir repo; cd repo; {SEED.format('')}; git worktree add -q ../w")
    mount = mounter()
    mount.run(f"set -e; rsync -a w {sandbox.local}; rm -r w; rsync -a {sandbox.local}/w .")
    assert mount.run(f"git -C w status --short; rsync -ain {sandbox.local}/w/.git w").stdout == ""
    mount.sync()
    assert sandbox.run("git -C w status --short").stdout == ""


def test_a_lock_that_was_left_goes_with_its_repository(sandbox, mounter):
    sandbox.run(f"mkdir repo; cd repo; {SEED.format('')}")
    mount = mounter("ttl=0.2")
    mount.run("set -C; : > repo/.git/index.lock")
    sandbox.run("rm -rf repo")
    eventually(lambda: mount.run("find .", check=False).stdout == ".\n")


def test_a_commit_arrives_after_gc_has_removed_the_empty_object_folders(sandbox, mounter):
    sandbox.run("git init -q; mkdir -p .git/objects/{{0..9},{a..f}}{{0..9},{a..f}}")
    mount = mounter(LONG_TTL)
    mount.run("ls -R .git; git status")
    sandbox.run("rmdir .git/objects/??")
    mount.run("echo a > a; git add a; git -c user.name=a -c user.email=a@b commit -qm one")
    mount.sync()
    assert sandbox.run("git fsck --strict && git show HEAD:a").stdout == "a\n"


LIBGIT2 = """/usr/bin/python3 - <<'END'
import pygit2
repo = pygit2.Repository(".")
for subject in ("second", "third"):
    with open("a", "w") as file:
        file.write(subject)
    repo.index.add("a")
    repo.index.write()
    who = repo.default_signature
    repo.create_commit("HEAD", who, who, subject, repo.index.write_tree(), [repo.head.target])
END"""


def test_a_commit_with_libgit2_leaves_a_clean_tree(repo, sandbox):
    repo.run(LIBGIT2)
    assert_sound(repo, ["third", "second", "first"])
    assert sandbox.run("git status --short").stdout == ""


def test_the_threads_of_a_program_share_its_locks(repo, sandbox, lockers):
    sandbox.write(".git/index.lock", "theirs")
    mine = lockers.here(repo)
    mine("(thread := threading.Thread(target=open, args=('.git/index.lock', 'x'))).start()")
    mine("thread.join()")
    assert mine("os.unlink('a')") == "EBUSY"


@pytest.mark.parametrize("options", ["", "-e GIT_INDEX_FILE"])
@pytest.mark.parametrize("commit, staged", [
    ("git add a; git commit", "a\n"), ("git commit -a", "a\nsrc/b\n"), ("git commit a", "a\n")])
def test_a_hook_in_the_sandbox_sees_what_is_about_to_be_committed(
        repo, sandbox, build, commit, staged, options):
    hook = sandbox.local / "pre-commit"
    hook.write_text(f"#!/bin/sh\n{build}/islofs-exec {options} git diff --cached --name-only")
    hook.chmod(0o755)
    result = repo.run(f"""git config core.hooksPath {sandbox.local}
        echo mine | tee a > src/b; {commit} -qm mine""")
    assert result.stderr == staged
    assert_sound(repo, ["mine", "first"])


def test_a_hook_in_the_sandbox_can_add_to_the_commit(repo, sandbox, build):
    hook = sandbox.local / "pre-commit"
    hook.write_text(f"#!/bin/sh\n{build}/islofs-exec -c 'echo tidy > a; git add a'")
    hook.chmod(0o755)
    repo.run(f"echo mine > a; git -c core.hooksPath={sandbox.local} commit -qam mine")
    assert_sound(repo, ["mine", "first"])
    assert sandbox.run("git status --short; git show @:a").stdout == "tidy\n"


def test_a_pager_reads_on_after_gc_has_removed_the_pack(sandbox, mounter, executor):
    sandbox.run("""git init -q; for n in {1..8}; do
        head -c 600K /dev/urandom | base64 > f$n; git add .; git commit -qm $n; done; git gc -q""")
    expected = sandbox.run("git log -p | md5sum").stdout
    (pack,) = sandbox.path.glob(".git/objects/pack/*.pack")
    mount = mounter("ttl=0.2")
    log = start(mount, "git", "-C", mount.path, "log", "-p", stdout=subprocess.PIPE)
    first = log.stdout.read(1000)
    sandbox.run("git commit -qm more --allow-empty; git gc -q")
    eventually(lambda: not (mount.path / pack.relative_to(sandbox.path)).exists())
    with log:
        assert hashlib.md5(first + log.stdout.read()).hexdigest() in expected
    assert log.returncode == 0
