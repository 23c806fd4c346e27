"""What the sandbox wrote is never destroyed by a program that was shown something older."""

import os
import subprocess

import pytest

from faulting import LONG_TTL, append, files, held, opened, outwait, start, striking
from harness import eventually
from hooks import hooked


def patch(path):
    with opened(path, os.O_WRONLY) as fd:
        os.write(fd, b"mine")


def replace(path):
    path.with_suffix(".new").write_text("mine")
    os.rename(path.with_suffix(".new"), path)


def save_aside(path):
    os.rename(path, f"{path}~")
    path.write_text("mine")
    os.unlink(f"{path}~")


# None of them looks at the file first, as rm and mv do.
BLIND = {
    "remove": os.unlink,
    "rewrite": lambda path: path.write_text("mine"),
    "truncate": lambda path: os.truncate(path, 0),
    "patch": patch,
    "replace": replace,
    "aside": save_aside,
    "rewrite-and-remove": lambda path: (path.write_text("mine"), os.unlink(path)),
}
# What the file $f holds at first, and how the sandbox changes it.
THEIRS = {
    "rewrite": ("old", "printf theirs > $f"),
    "replace": ("old", "printf theirs > t; mv t $f"),
    "create": (None, "printf theirs > $f"),
}


def copies(sandbox):
    return {name.split(".conflict-")[0].rstrip("~"): data
            for name, data in files(sandbox.path).items() if ".conflict-" in name}


def read(path):
    try:
        return path.read_text()
    except FileNotFoundError:
        return None


def learn_by_the_way(sandbox, mount):
    """Another program's lock has the mount look at everything again."""
    sandbox.write("other", "")
    mount.run("set -C; > a.lock; rm a.lock")
    assert (mount.path / "other").exists()
    outwait()


def outdate(sandbox, mounter, first, script):
    """Returns a mount that has shown each file of BLIND as it was, and knows better by now."""
    for name in BLIND if first else []:
        sandbox.write(name, first)
    mount = mounter(LONG_TTL)
    files(mount.path)
    sandbox.run("".join(f"f={name}; {script}\n" for name in BLIND))
    assert {read(mount.path / name) for name in BLIND} == {first}
    learn_by_the_way(sandbox, mount)
    return mount


def destroy_all(sandbox, mount):
    with striking(sandbox, "hang", "apply"):
        for name, destroy in BLIND.items():
            destroy(mount.path / name)
    mount.sync(check=False)
    return held(mount)


@pytest.mark.parametrize("first, script", THEIRS.values(), ids=THEIRS)
def test_a_version_that_only_the_mount_has_seen_is_kept(sandbox, mounter, first, script):
    refused = destroy_all(sandbox, outdate(sandbox, mounter, first, script))
    # A patch for the version that was read does not fit theirs, which stays where it is.
    assert refused == ({"patch": "ESTALE"} if first else {})
    assert {**copies(sandbox), **{name: sandbox.read(name) for name in refused}} == dict.fromkeys(
        BLIND, b"theirs")


@pytest.mark.parametrize("show", [
    lambda mount: [os.stat(mount.path / name) for name in BLIND],
    lambda mount: [os.close(os.open(mount.path / name, os.O_RDONLY)) for name in BLIND],
    lambda mount: os.listdir(mount.path),
    lambda mount: mount.exec("true"),
    lambda mount: (mount.path / "b.lock").touch(exist_ok=False),
], ids=["stat", "open", "list", "exec", "lock"])
def test_a_version_that_was_shown_or_asked_for_makes_no_copy(sandbox, mounter, show):
    mount = outdate(sandbox, mounter, *THEIRS["replace"])
    show(mount)
    assert destroy_all(sandbox, mount) == copies(sandbox) == {}


def test_lines_that_an_append_finds_after_the_last_read_are_kept(sandbox, mounter):
    sandbox.write("f", "old ")
    mount = mounter(LONG_TTL)
    assert read(mount.path / "f") == "old "
    append(sandbox.path / "f", b"theirs ")
    with striking(sandbox, "hang", "apply"):
        append(mount.path / "f", b"mine")
        assert read(mount.path / "f") == "old mine"
    mount.sync()
    os.unlink(mount.path / "f")
    mount.sync()
    assert copies(sandbox) == {"f": b"old theirs mine"}


def once(tool, condition, script, when):
    """A hook that runs `script` before or after the first use of `tool` that meets `condition`."""
    race = f"{condition} && mkdir /tmp/raced 2>/dev/null && {{ {script}; }} >/dev/null"
    call = f'command {tool} "$@"; status=$?'
    first, second = (race, call) if when == "before" else (call, race)
    return f"{tool}() {{ local status; {first}; {second}; return $status; }}"


def test_a_save_does_not_follow_a_file_that_the_sandbox_has_renamed(sandbox, mounter):
    sandbox.run("printf old > f; printf older > backup")
    mount = mounter(LONG_TTL)
    sandbox.run("mv f backup")
    assert read(mount.path / "backup") == "old"
    (mount.path / "f").write_text("mine")
    mount.sync()
    assert files(sandbox.path) == {"f": b"mine", "backup": b"old"}


@pytest.mark.parametrize("ours", [lambda path: append(path, b"mine"), patch,
                                  lambda path: path.chmod(0o600)], ids=["append", "patch", "chmod"])
@pytest.mark.parametrize("is_early", [True, False], ids=["before", "between"])
def test_a_change_in_place_that_is_resumed_tells_a_file_of_the_same_size_from_its_own(
        sandbox, mounter, is_early, ours):
    sandbox.write("f", "old")
    theirs = "printf new > t; touch -r f t; mv t f"
    kill = f"{'true' if is_early else theirs}; kill -KILL 0"
    hooks = [once(tool, "[[ $* == *of=/proc/* || $* == *600* ]]", kill, "before")
             for tool in ("dd", "chmod")]
    mount = mounter(LONG_TTL, hooked(sandbox, "\n".join(hooks)))
    assert read(mount.path / "f") == "old"
    if is_early:
        sandbox.run(theirs)
    ours(mount.path / "f")
    # Nothing tells whether a write went to the file that has since been replaced.
    if mount.sync(check=False).returncode:
        assert not is_early and list(held(mount)) == ["f"]
        mount.islofs("--salvage", sandbox.local, check=True)
        assert b"mine" in b"".join(files(sandbox.local).values())
    assert (sandbox.tmp / "raced").exists() or (is_early and ours is patch)
    assert any(data.startswith(b"new") for data in files(sandbox.path).values())
    eventually(lambda: files(mount.path) == files(sandbox.path), 10)


def test_an_append_that_lands_in_a_shortened_file_does_not_show_twice(sandbox, mounter):
    sandbox.write("f", "old old old ")
    mount = mounter(LONG_TTL)
    sandbox.run("printf 'new ' > f")
    # The first try only finds that the file has changed. The reply to the second is slow.
    with striking(sandbox, "hang", "apply", when="after", skip=1):
        append(mount.path / "f", b"my line ")
        eventually(lambda: sandbox.read("f") == b"new my line ")
        reader = start(mount, "cat", mount.path / "f", stdout=subprocess.PIPE)
        outwait(1)
    assert reader.communicate()[0] == b"new my line "
