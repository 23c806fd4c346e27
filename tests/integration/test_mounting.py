"""The command line: what mounts, what is refused and how, and whatever the CLI turns out to do."""

import errno
import os
import re
import signal

import pytest

from harness import assert_same_tree, eventually, fails_with, mount_table, random_bytes

UNKNOWNS = {
    "streamed-output": {"stream": True},
    "mangled-output": {"mangle": True},
    "noise": {"noise": True},
    "atomic-cp": {"atomic_cp": True},
    "one-call-at-a-time": {"concurrency_limit": 1},
    "three-calls-at-a-time": {"concurrency_limit": 3},
    "cp-limit": {"cp_limit": 1 << 20},
    "german": {"locale": "de_DE.UTF-8"},
    "clock-ahead": {"clock_skew": 5 * 3600},
    "clock-behind": {"clock_skew": -5 * 3600},
    "bare-image": {"hidden_tools": ["python3", "perl", "zstd", "inotifywait", "rsync", "git"]},
    "slow": {"latency": 2},
}


@pytest.fixture
def point(mounter):
    return mounter.mountpoint()


@pytest.fixture
def refused(mounter, sandbox):
    """Runs islofs, requires a clean refusal, and returns its one line."""
    def run(*argv, **options):
        before = [row["id"] for row in sandbox.rows()]
        result = mounter.islofs(*argv, **options)
        assert result.returncode > 0
        assert result.stdout == ""
        assert len(result.stderr.splitlines()) == 1, result.stderr
        assert mount_table.fuse_mounts_under(sandbox.root) == []
        assert [row["id"] for row in sandbox.rows()] == before
        eventually(lambda: not mounter.daemons())
        return result.stderr

    return run


def test_help_names_every_action_and_option_without_a_call(mounter, sandbox):
    shown = mounter.islofs("--help", check=True).stdout
    words = """SANDBOX MOUNTPOINT --sync --unmount --status --salvage --check
        cli= ttl= timeout= cache_size= attr_cache_size= create inline unsafe_links"""
    assert [word for word in words.split() if word not in shown] == []
    assert sandbox.calls() == []


def test_version_prints_a_number(mounter):
    assert re.match(r"islofs\b.* \d+\.\d+", mounter.islofs("--version", check=True).stdout)


@pytest.mark.parametrize("argv", [[], ["box"], ["box", "a", "b"], ["--sync"]], ids=str)
def test_the_wrong_number_of_arguments_is_refused(refused, argv):
    assert re.search("usage|help|mount ?point", refused(*argv), re.IGNORECASE)


def test_an_unknown_flag_is_named(refused, point):
    assert "--bogus" in refused("--bogus", "box", point)


@pytest.mark.parametrize("option", [
    "bogus", "ttl=soon", "ttl=-1", "ttl=nan", "timeout=", "cache_size=1X", "attr_cache_size=-5",
])
def test_a_bad_option_is_named_and_creates_no_sandbox(refused, point, option):
    assert option.partition("=")[0] in refused("-o", f"create,{option}", "fresh", point)


def test_a_missing_cli_is_named(refused, sandbox, point):
    empty_path = {**sandbox.env, "PATH": str(sandbox.local)}
    assert re.search(r"\bislo\b", refused("box", point, env=empty_path))
    assert "/no/such/cli" in refused("-o", "cli=/no/such/cli", "box", point)


@pytest.mark.parametrize("status", [1, 2, 127])
@pytest.mark.parametrize("switch, word", [("logged_out", "login"), ("no_credit", "credit")])
def test_a_failing_cli_has_its_message_shown(refused, sandbox, point, switch, word, status):
    sandbox.configure(error_status=status, **{switch: True})
    assert word in refused("box", point)


def test_a_cli_that_hangs_is_given_up_on(refused, sandbox, point):
    sandbox.fault("hang")
    assert re.search("time|answer|respon", refused("-o", "timeout=1", "box", point), re.IGNORECASE)
    eventually(lambda: not sandbox.local_processes())


def test_a_missing_sandbox_is_refused_with_the_names_that_exist(refused, sandbox, point):
    sandbox.create("second")
    message = refused("BOX", point)
    assert [name for name in ("BOX", "box", "second", "create") if name not in message] == []
    assert sandbox.calls("use") == []


@pytest.mark.parametrize("silent", [False, True])
def test_a_deleted_sandbox_is_not_brought_back(refused, sandbox, point, silent):
    sandbox.remove()
    sandbox.configure(empty_ls_silent=silent)
    assert "box" in refused("box", point)
    assert sandbox.calls("use") == []


def test_a_list_that_prints_nothing_means_no_sandbox(refused, sandbox, point):
    sandbox.configure(empty_ls_silent=True, list_lag=3600)
    assert "create" in refused("absent", point)


@pytest.mark.parametrize("name", ["", "a b", "a/b", "a_b", "$(id)", "é", "a\nb", ":/workspace"])
def test_an_invalid_name_is_refused_before_any_call(refused, sandbox, point, name):
    assert "name" in refused("-o", "create", name, point)
    assert sandbox.calls() == []


@pytest.mark.parametrize("name", ["missing", "file", "closed"])
def test_a_dir_that_cannot_be_listed_is_named_and_not_made(refused, sandbox, point, name):
    sandbox.run("touch file; mkdir -m 0 closed")
    assert f"/workspace/{name}" in refused(f"box:/workspace/{name}", point)
    assert sorted(os.listdir(sandbox.path)) == ["closed", "file"]


@pytest.mark.parametrize("tool", ["bash", "find", "gzip", "base64", "flock"])
def test_a_tool_that_the_sandbox_lacks_is_named(refused, sandbox, point, tool):
    sandbox.configure(hidden_tools=[tool])
    assert re.search(rf"\b{tool}\b", refused("box", point))


@pytest.mark.parametrize("name", ["file/below", "file"])
def test_a_bad_mount_point_is_named_and_creates_no_sandbox(refused, sandbox, name):
    (sandbox.local / "file").touch()
    assert str(sandbox.local / name) in refused("-o", "create", "fresh", sandbox.local / name)
    assert os.listdir(sandbox.local) == ["file"]


@pytest.mark.parametrize("action", ["--sync", "--unmount", "--status"])
def test_an_action_on_a_plain_directory_is_refused(refused, point, action):
    assert str(point) in refused(action, point)


def test_a_mount_point_in_use_is_refused_and_its_mount_lives_on(mount, mounter, sandbox):
    result = mounter.islofs("box", mount.path)
    assert result.returncode > 0 and str(mount.path) in result.stderr
    assert mount_table.fuse_mounts_under(sandbox.root) == [str(mount.path)]
    mount.run("echo alive > f; sync f")
    assert sandbox.read("f") == b"alive\n"


def test_a_paused_sandbox_is_resumed(mounter, sandbox):
    sandbox.write("f", "kept")
    sandbox.pause()
    assert (mounter().path / "f").read_text() == "kept"
    assert sandbox.status() == "running"


def test_a_deleted_row_under_the_same_name_is_passed_over(mounter, sandbox):
    sandbox.replace()
    sandbox.write("f", "second life")
    assert (mounter().path / "f").read_text() == "second life"


@pytest.mark.parametrize("lag", [0, 3])
def test_create_makes_a_missing_sandbox_once(mounter, sandbox, lag):
    sandbox.remove()
    sandbox.configure(list_lag=lag)
    mount = mounter("create")
    (mount.path / "f").write_text("first")
    mount.remount()
    assert sandbox.read("f") == (mount.path / "f").read_bytes() == b"first"
    assert [row["status"] for row in sandbox.rows()] == ["deleted", "running"]


@pytest.mark.parametrize("spelling, directory", [
    ("/workspace/app", "app"),
    ("/workspace//app/", "app"),
    ("/workspace/link", "app"),
    ("/workspace/it's a:dir,$x", "it's a:dir,$x"),
])
def test_dir_chooses_what_is_mounted(mounter, sandbox, spelling, directory):
    sandbox.write(f"{directory}/theirs", "inside")
    sandbox.run("ln -s app link")
    mount = mounter(dir=spelling)
    assert os.listdir(mount.path) == ["theirs"]
    mount.run("cp theirs ours")
    mount.sync()
    assert sandbox.read(f"{directory}/ours") == b"inside"


def test_dir_may_be_outside_the_workspace(mounter, sandbox):
    mount = mounter(dir="/home/islo")
    (mount.path / "f").write_text("at home")
    mount.sync()
    assert (sandbox.home / "f").read_text() == "at home"


def test_relative_paths_and_trailing_slashes_work(mounter, sandbox):
    point = mounter.mountpoint("a mount")
    mounter.adopt(point, "-o", "cli=bin/islo", "box", "./a mount/", cwd=sandbox.root)
    (point / "f").write_text("one")
    mounter.islofs("--sync", ".", cwd=point, check=True)
    assert sandbox.read("f") == b"one"
    mounter.islofs("--unmount", "../a mount//", cwd=sandbox.local, check=True)
    assert not mount_table.is_mounted(point)


def test_the_cli_is_found_on_path_and_the_mount_is_usable_on_return(mounter, sandbox, point):
    sandbox.write("f", "ready")
    sandbox.configure(latency=0.2)
    mount = mounter.adopt(point, "box", point)
    assert (point / "f").read_text() == "ready"
    assert mount.log() == ""
    (row,) = [row for row in mount_table.rows() if row.path == str(point)]
    assert row.source.startswith("box") and {"nosuid", "nodev"} <= set(row.options)


def test_a_background_daemon_lets_go_of_its_callers_pipes(mounter, sandbox, point):
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    mounter.adopt(point, "box", point, stdout=writer, stderr=writer)
    os.close(writer)
    eventually(lambda: os.read(reader, 4096) == b"")
    os.close(reader)


def test_the_usual_mount_options_are_accepted(mounter):
    mount = mounter("rw", "noatime", "noexec", "allow_other")
    (row,) = [row for row in mount_table.rows() if row.path == str(mount.path)]
    assert {"rw", "noatime", "noexec", "allow_other"} <= set(row.options)


def test_a_read_only_mount_reads_and_refuses_every_change(mounter, sandbox):
    sandbox.write("f", "content")
    mount = mounter("ro")
    file = mount.path / "f"
    for change in (file.unlink, file.touch, (mount.path / "d").mkdir, lambda: file.open("a")):
        with fails_with(errno.EROFS):
            change()
    assert file.read_text() == "content"
    mount.unmount()
    assert (os.listdir(sandbox.path), sandbox.read("f")) == (["f"], b"content")


@pytest.mark.parametrize("background", [False, True], ids=["foreground", "background"])
@pytest.mark.parametrize("ordinary_user", [False, True], ids=["root", "user"])
def test_unmount_sends_everything_and_ends_the_daemon(mounter, sandbox, ordinary_user, background):
    sandbox.write("theirs", "down\n")
    mount = mounter(ordinary_user=ordinary_user, background=background)
    sandbox.configure(latency=0.2)
    assert mount.run("test -O theirs && cat theirs").stdout == "down\n"
    mount.run("mkdir d; echo up > d/ours")
    result = mount.unmount()
    assert sandbox.read("d/ours") == b"up\n"
    assert (result.stdout, result.stderr, os.listdir(mount.path)) == ("", "", [])
    assert not mount.wait()


def test_unmount_refuses_a_mount_that_is_in_use(mount, sandbox):
    with open(mount.path / "f", "w") as file:
        result = mount.unmount(check=False)
        file.write("still works")
    assert result.returncode > 0 and re.search("busy|in use", result.stderr)
    mount.unmount()
    assert sandbox.read("f") == b"still works"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_a_signal_ends_the_mount_after_sending_the_rest(mount, sandbox, number):
    sandbox.configure(latency=0.2)
    (mount.path / "f").write_text("last words")
    mount.send_signal(number)
    mount.wait()
    assert (sandbox.read("f"), mount.is_mounted()) == (b"last words", False)


def test_the_journal_and_the_cache_are_private(mount, sandbox):
    mount.run("echo secret > f; sync f")
    for variable in ("XDG_STATE_HOME", "XDG_CACHE_HOME"):
        assert os.stat(f"{sandbox.env[variable]}/islofs").st_mode & 0o077 == 0


def test_two_mounts_of_one_sandbox_see_each_other_and_end_apart(mounter, sandbox):
    first, second = mounter("ttl=0.5"), mounter("ttl=0.5")
    for number in range(20):
        (first.path / f"first-{number}").write_text(f"1 {number}")
        (second.path / f"second-{number}").write_text(f"2 {number}")
    first.sync()
    second.sync()
    assert len(os.listdir(sandbox.path)) == 40
    eventually(lambda: len(os.listdir(first.path)) == len(os.listdir(second.path)) == 40)
    assert_same_tree(first.path, sandbox.path)
    first.unmount()
    second.run("cat first-7 second-7 > both; sync both")
    assert sandbox.read("both") == b"1 72 7"
    assert_same_tree(second.path, sandbox.path)


@pytest.mark.parametrize("unknown", UNKNOWNS)
def test_the_mount_works_whatever_the_cli_turns_out_to_do(mounter, sandbox, unknown):
    sandbox.configure(**UNKNOWNS[unknown])
    big = b"\r\n\0\xff" + random_bytes(1_500_000)
    sandbox.write("d/theirs", big)
    sandbox.write("gone")
    mount = mounter("ttl=4" if unknown == "slow" else "ttl=0.5")
    mount.run("set -e; cp d/theirs ours; rm gone; mv d e; ! rmdir e")
    mount.sync()
    arrived = sandbox.read("ours") == big
    assert arrived and sorted(os.listdir(sandbox.path)) == ["e", "ours"]
    sandbox.write("e/theirs", "changed")
    eventually(lambda: (mount.path / "e/theirs").read_bytes() == b"changed", timeout=40)


def test_the_options_of_an_sshfs_line_in_fstab_work(sandbox, mounter):
    sandbox.write("f", "text")
    mount = mounter("uid=1234", "gid=5678", "max_read=65536", "_netdev")
    assert mount.run("stat -c %u:%g f; cat f").stdout == "1234:5678\ntext"
    mount.sync()


@pytest.mark.parametrize("option", ["allow_root", "default_permissions", "auto_unmount", "noexec"])
def test_the_usual_fuse_options_work(sandbox, mounter, option):
    mount = mounter(option, background=True)
    mount.run("mkdir d; cd d; echo text > f")
    mount.unmount()
    assert sandbox.read("d/f") == b"text\n"
