"""Several mounts at once: naming them by their sandboxes, listing them, and acting on all."""

from faulting import LONG_TTL, NO_LEASE


def table(result):
    return [line.split(maxsplit=5) for line in result.stdout.splitlines()[1:]]


def test_a_sandboxs_name_does_for_its_mount_point(sandbox, mounter):
    sandbox.write("f", "text")
    mount = mounter()
    assert str(mount.path) in mounter.islofs("--status", "box", check=True).stdout
    for action in (["--sync"], ["--fetch"], ["--salvage", sandbox.local], ["--unmount"]):
        mounter.islofs(*action, "box", check=True)
    assert not mount.is_mounted()


def test_a_name_also_finds_what_an_ended_mount_has_left(sandbox, mounter):
    mount = mounter(LONG_TTL)
    mount.islofs("--offline", check=True)
    mount.run("echo unsent > f")
    mount.kill()
    mounter.islofs("--salvage", sandbox.local, "box", check=True)
    assert [path.read_text() for path in sandbox.local.rglob("f")] == ["unsent\n"]


def test_an_ambiguous_name_lists_the_choices(sandbox, mounter):
    sandbox.mkdir("app")
    whole, part = mounter(), mounter(dir="/workspace/app")
    result = mounter.islofs("--unmount", "box")
    assert result.returncode == 2
    assert str(whole.path) in result.stderr and str(part.path) in result.stderr
    mounter.islofs("--unmount", "box:/workspace/app", check=True)
    assert whole.is_mounted() and not part.is_mounted()


def test_the_list_shows_a_paused_sandbox_and_wakes_nothing(sandbox, mounter):
    sandbox.create("other")
    first, second = mounter(LONG_TTL, NO_LEASE), mounter(LONG_TTL, NO_LEASE, name="other")
    sandbox.pause()
    commands = len(sandbox.calls("use"))
    assert table(mounter.islofs("--list", check=True)) == [
        ["box:/workspace", str(first.path), "paused", "cli", "0"],
        ["other:/workspace", str(second.path), "up", "cli", "0"],
    ]
    assert (len(sandbox.calls("use")), sandbox.status()) == (commands, "paused")


def test_one_mount_that_fails_does_not_keep_the_others_from_ending(sandbox, mounter):
    other = sandbox.create("other")
    sandbox.mkdir("closed")
    first, second = mounter(LONG_TTL), mounter(name="other")
    sandbox.run("chmod 500 closed")
    first.run("echo x > closed/f")
    second.run("echo sent > f")
    result = mounter.islofs("--unmount", "--all")
    assert result.returncode == 1 and str(first.path) in result.stderr
    assert (other / "f").read_text() == "sent\n" and not second.is_mounted()
    assert table(mounter.islofs("--list"))[0][4:] == ["1", "1 held"]
    sandbox.run("chmod 700 closed")
    mounter.islofs("--sync", "box", first.path, check=True)


def test_a_missing_mount_point_is_created(sandbox, mounter):
    (sandbox.root / "alias").symlink_to(sandbox.local)
    mounter.adopt(sandbox.local / "new/box", "box", "alias/new/box/", cwd=sandbox.root).unmount()
