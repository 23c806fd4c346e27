"""Unmodified tools work in the mount, and leave the sandbox as they would a local directory."""

import json
import os
import re
import subprocess
import time

import pytest

from harness import assert_same_tree, eventually, random_bytes, snapshot

TTL = 0.2
# Each lock that git takes is a call, and on a busy machine those add up.
GIT_SECONDS = 400


@pytest.fixture
def original(sandbox):
    """A local tree with every kind of entry that the copying tools preserve."""
    root = sandbox.local / "tree"
    (root / "src/deep").mkdir(parents=True)
    (root / "empty").mkdir(0o700)
    for number in range(20):
        (root / f"src/{number}.c").write_text(f"int n = {number};\n")
    (root / "src/deep/blob").write_bytes(random_bytes(300_000))
    (root / "it's $(odd)").touch(0o444)
    (root / "run").write_text("#!/bin/sh\n")
    (root / "run").chmod(0o755)
    (root / "src/twin").hardlink_to(root / "run")
    (root / "src/link").symlink_to("../run")
    (root / "dangling").symlink_to("nowhere")
    for number, path in enumerate([root, *root.rglob("*")]):
        moment = (1_600_000_000 + number) * 10**9 + 123_456_789
        os.utime(path, ns=(moment, moment), follow_symlinks=False)
    return root


@pytest.fixture
def git_user(sandbox):
    for home in (sandbox.env["HOME"], sandbox.home):
        with open(f"{home}/.gitconfig", "w") as config:
            config.write("[user]\nname = Test\nemail = test@example.org\n")
            config.write("[init]\ndefaultBranch = main\n[maintenance]\nauto = false\n")


def assert_copy(expected, copy):
    assert_same_tree(expected, copy, mtimes=True)
    assert (copy / "run").samefile(copy / "src/twin")


def settle(mount):
    mount.sync()
    status = mount.status()
    assert not status["needs_attention"], status


@pytest.mark.parametrize("command", [
    "cp -a {0}/tree {1}",
    "mv {0}/tree {1}",
    "set -o pipefail; tar c --format=posix -C {0} tree | tar xp -C {1}",
], ids=["cp", "mv", "tar"])
def test_a_tree_keeps_its_modes_times_and_links_both_ways(original, mount, sandbox, command):
    expected = snapshot(original, mtimes=True)
    assert mount.run(command.format(sandbox.local, ".")).stderr == ""
    settle(mount)
    assert_copy(expected, sandbox.path / "tree")

    mount.remount()
    back = sandbox.local / "back"
    back.mkdir()
    assert mount.run(command.format(".", back)).stderr == ""
    settle(mount)
    assert_copy(expected, back / "tree")
    assert os.listdir(sandbox.path) == ([] if command.startswith("mv") else ["tree"])


@pytest.mark.parametrize("flags", ["-aH --delete", "-aH --delete --inplace --no-whole-file"])
def test_rsync_mirrors_a_tree_and_then_finds_nothing_to_do(original, mounter, sandbox, flags):
    mount = mounter(f"ttl={TTL}")
    rsync = f"rsync -i {flags} {original} ."
    mount.run(rsync)
    settle(mount)
    assert_copy(original, sandbox.path / "tree")
    time.sleep(2 * TTL)
    assert mount.run(rsync).stdout == ""
    assert mount.remount().run(rsync).stdout == ""

    # Dated back, since rsync leaves a time that is right to the second.
    mount.run(f"""set -e; cd {original}
        rm -r empty src/1*.c; echo more >> run; chmod 600 src/2.c; ln -sfn src dangling
        echo patched | dd of=src/deep/blob bs=1 seek=150000 conv=notrunc
        touch -hd '1 hour ago' . src dangling""")
    mount.run(rsync)
    settle(mount)
    assert_copy(original, sandbox.path / "tree")
    assert mount.run(rsync).stdout == ""


@pytest.mark.heavy
@pytest.mark.timeout(GIT_SECONDS)
def test_git_commits_branches_stashes_packs_and_clones(git_user, mount, sandbox):
    mount.run("""set -e
        git init -q repo && cd repo && mkdir src
        echo one > src/a && echo '#!/bin/sh' > run && chmod +x run && ln -s src/a link
        git add . && git commit -qm first
        git checkout -qb topic && git mv src lib && echo two >> lib/a && git commit -qam second
        git checkout -q main
        echo stashed > run && git stash -q && git merge -q topic && git stash pop -q
        git gc -q --prune=now
        git clone -q . ../clone
    """, timeout=GIT_SECONDS)
    settle(mount)
    assert sandbox.run("""set -e
        for repo in repo clone; do
            git -C $repo fsck --strict --no-dangling
            git -C $repo log --format=%s
            git -C $repo status --porcelain
        done
    """).stdout == "second\nfirst\n M run\nsecond\nfirst\n"
    assert sandbox.read("clone/lib/a") == b"one\ntwo\n"
    packs = list(sandbox.path.glob("*/.git/objects/pack/*.pack"))
    assert len(packs) == 2 and packs[0].samefile(packs[1])


@pytest.mark.heavy
@pytest.mark.timeout(GIT_SECONDS)
def test_twenty_commits_leave_no_lock_and_the_sandboxs_lock_holds(git_user, mount, sandbox):
    mount.run("""set -e; git init -q; touch f; git add f
        for n in {1..20}; do echo $n > f; git commit -qam $n; done""", timeout=GIT_SECONDS)
    settle(mount)
    assert not list(sandbox.path.rglob("*.lock"))
    assert sandbox.run("git fsck --no-dangling && git rev-list --count HEAD").stdout == "20\n"

    mount.run("echo 21 > f && ls .git")
    lock = sandbox.write(".git/index.lock", "theirs")
    refused = mount.run("git add f", check=False)
    assert refused.returncode and "index" in refused.stderr
    assert lock.read_text() == "theirs"
    lock.unlink()
    mount.run("git commit -qam 21")
    settle(mount)
    assert sandbox.run("git show HEAD:f && git status --porcelain").stdout == "21\n"


def test_git_commits_in_turn_on_both_sides(git_user, mounter, sandbox):
    mount = mounter(f"ttl={TTL}")
    sandbox.run("git init -q")
    for number, side in enumerate([sandbox, mount, sandbox, mount]):
        time.sleep(2 * TTL)
        side.run(f"echo {number} >> f && git add f && git commit -qm {number}")
        settle(mount)
    assert sandbox.run("git fsck --strict && git log --format=%s").stdout == "3\n2\n1\n0\n"
    assert sandbox.run("git status --porcelain && git show HEAD:f").stdout == "0\n1\n2\n3\n"


@pytest.mark.parametrize("made_in", ["sandbox", "mount"])
def test_git_status_after_a_remount_reads_no_file(git_user, mounter, sandbox, made_in):
    # Dated back, since git rereads any file that is as new as its index.
    make = """set -e; git init -q; mkdir src; for n in {1..30}; do echo $n > src/$n.c; done
        touch -d '1 hour ago' src/*; git add .; git commit -qm first"""
    if made_in == "sandbox":
        sandbox.run(make)
    mount = mounter()
    if made_in == "mount":
        mount.run(make)
    assert mount.run("git status --porcelain").stdout == ""
    mount.remount()
    trace = sandbox.local / "trace"
    assert mount.run(f"strace -fo {trace} -e trace=openat git status --porcelain").stdout == ""
    opened = re.findall(r'"(.*?)"', trace.read_text())
    assert ".git/index" in opened
    assert [path for path in opened if path.endswith(".c")] == []


@pytest.mark.heavy
def test_ripgrep_searches_2000_files_in_few_calls_while_a_save_goes_through(mounter, sandbox):
    for number in range(2000):
        word = "needle" if number % 97 == 0 else "hay"
        sandbox.write(f"src/{number % 40}/{number}.txt", f"{word} {number}\n" * 50)
    sandbox.configure(latency=0.1)
    mount = mounter()
    found = mount.run("rg -j16 -l needle src & echo saved > f && sync f && wait $!").stdout
    assert sandbox.read("f") == b"saved\n"
    assert sorted(found.split()) == sorted(sandbox.run("grep -rl needle src").stdout.split())
    calls = sandbox.calls()
    assert len(calls) < 100
    ended = [call for call in calls if "end" in call]
    assert max(sum(c["time"] <= call["time"] < c["end"] for c in ended) for call in ended) <= 6


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_commits_rolls_back_and_reopens(mounter, sandbox, journal):
    mount = mounter()
    mount.run("sqlite3 -bail db", input=f"""
        pragma journal_mode = {journal};
        begin;
        create table t(n integer primary key, data);
        insert into t select value, randomblob(500) from generate_series(1, 500);
        commit;
        begin; delete from t; rollback;
    """)
    mount.remount().run("sqlite3 db 'delete from t where n > 100'")
    settle(mount)
    assert os.listdir(sandbox.path) == ["db"]
    query = "sqlite3 db 'pragma integrity_check; pragma journal_mode; select count(*) from t'"
    assert sandbox.run(query).stdout.split() == ["ok", journal, "100"]


def test_tail_follows_a_log_that_grows_in_the_sandbox(mounter, sandbox):
    log = sandbox.write("log", "0\n")
    mount = mounter(f"ttl={TTL}")
    shown = sandbox.local / "shown"
    with open(shown, "w") as output:
        argv = ["tail", "-f", "-s0.1", mount.path / "log"]
        tail = subprocess.Popen(argv, stdout=output, stderr=output)
    try:
        for number in range(1, 4):
            with open(log, "a") as file:
                file.write(f"{number}\n")
            eventually(lambda: shown.read_text() == log.read_text())
    finally:
        tail.kill()
        tail.wait()


def test_what_make_builds_in_the_mount_runs_on_both_sides(mount, sandbox):
    mount.run(r"""set -e
        echo 'int puts(const char *); int main(void) { puts("built"); }' > hello.c
        printf '#!/bin/sh\nexec ./hello\n' > run && chmod +x run && make hello""")
    assert mount.run("./run").stdout == "built\n"
    settle(mount)
    assert sandbox.run("make -q hello && ./run").stdout == "built\n"
    assert mount.remount().run("make -q hello && ./run").stdout == "built\n"


@pytest.mark.heavy
def test_npm_installs_a_local_package_whose_bin_link_runs_on_both_sides(mounter, sandbox):
    manifest = {"name": "greet", "version": "1.0.0", "bin": {"greet": "cli.js"}}
    sandbox.write("greet/package.json", json.dumps(manifest))
    sandbox.write("greet/cli.js", "#!/bin/sh\necho hello\n")
    sandbox.write("app/package.json", "{}")
    mount = mounter()
    mount.run("""cd app &&
        npm install --offline --no-audit --no-fund --no-update-notifier --install-links ../greet""")
    settle(mount)
    link = "app/node_modules/.bin/greet"
    assert os.readlink(sandbox.path / link) == "../greet/cli.js"
    assert not (sandbox.path / "app/node_modules/greet").is_symlink()
    assert sandbox.run(link).stdout == "hello\n"
    assert mount.remount().run(link).stdout == "hello\n"
