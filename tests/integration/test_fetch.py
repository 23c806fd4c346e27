"""What is fetched ahead of its use: by `islofs --fetch`, and for the first `git status`."""

import pytest

from faulting import LONG_TTL, await_quiet, files
from harness import eventually, random_bytes

GIT = "git -c user.name=a -c user.email=a@example.com"


def downloaded(sandbox):
    return sum(call["bytes_down"] for call in sandbox.calls())


def test_fetch_brings_files_and_folders_whole(sandbox, mounter, carrier):
    for number in range(40):
        sandbox.write(f"tree/d{number % 4}/e/f {number}\n", random_bytes(number * 1000))
    sandbox.write("large", random_bytes(20 << 20))
    sandbox.write("other", "left")
    mount = mounter(LONG_TTL, "offline", "timeout=10")
    assert mount.run(f"cd tree; {mounter.program('islofs')} --fetch ./ ../large").stderr == ""
    sandbox.fault("fail")
    sandbox.fault("fail", verb="ssh")
    assert files(mount.path / "tree") == files(sandbox.path / "tree")
    assert (mount.path / "large").read_bytes() == sandbox.read("large")
    assert mount.run("cat other", check=False).returncode


def test_fetch_refuses_what_does_not_fit_before_it_starts(sandbox, mounter):
    for name in "abc":
        sandbox.write(name, random_bytes(500_000))
    mount = mounter(LONG_TTL, "cache_size=1M")
    result = mount.islofs("--fetch")
    assert result.returncode == 1 and "take 1.4" in result.stderr
    assert "cache_size" in result.stderr and mount.status()["cache"]["bytes"] == 0


def test_fetch_names_a_path_that_is_wrong(sandbox, mounter, mount):
    for path, cause in ((mount.path / "missing", "No such file"), (sandbox.local, "not an islofs")):
        result = mounter.islofs("--fetch", mount.path, path)
        assert result.returncode == 1 and str(path) in result.stderr and cause in result.stderr
    assert mounter.islofs("--fetch").returncode == 2


def test_fetch_names_a_file_that_the_sandbox_will_not_give(sandbox, mounter):
    sandbox.write("closed", "text", 0o200)
    mount = mounter()
    result = mounter.islofs("--fetch", mount.path / "closed")
    assert result.returncode == 1 and "cannot fetch closed: Permission denied" in result.stderr


@pytest.mark.parametrize("setting", ["", "--object-format=sha256", "; git config index.version 4"])
def test_the_first_git_status_downloads_only_what_git_must_read(sandbox, mounter, setting):
    for number in range(60):
        sandbox.write(f"d{number % 6}/e/f{number}", random_bytes(40_000))
        sandbox.write(f"d{number % 6}/.gitignore", "*.o\n")
    sandbox.run(f"""git init -q {setting}; touch d1/x.o; find d? -exec touch -d '1 hour ago' {{}} +
        git add .; {GIT} commit -qm first; git gc -q; sleep 1; git status""")
    # The same size and mtime, so that only its ctime tells.
    sandbox.run("cp -p d0/e/f0 /tmp/old; printf changed 1<> d0/e/f0; touch -r /tmp/old d0/e/f0")
    mount = mounter(LONG_TTL)
    before = downloaded(sandbox)
    assert mount.run("git status --short").stdout == " M d0/e/f0\n"
    # Of 2.4 MB. The neighbours of the changed file come along.
    assert downloaded(sandbox) - before < 1_500_000
    assert mount.run("git fsck --no-progress --no-dangling 2>&1").stdout == ""
    mount.run(f"{GIT} commit -qam second")
    mount.sync()
    assert sandbox.run("git status --short").stdout == ""


def test_what_git_reads_of_its_pack_comes_along_with_the_index(sandbox, mounter):
    sandbox.write("large", random_bytes(4 << 20))
    sandbox.run(f"""git init -q; touch -d '1 hour ago' large; git add .; {GIT} commit -qm first
        git gc -q; sleep 1; git status""")
    mount = mounter()
    mount.run("git ls-files")
    eventually(lambda: mount.status()["cache"]["bytes"] > 1 << 20)
    await_quiet(mount)
    before = downloaded(sandbox)
    assert mount.run("git status --short").stdout == ""
    assert downloaded(sandbox) - before < 100_000
    assert mount.status()["cache"]["bytes"] < 3 << 20


@pytest.mark.parametrize("order", ["sort", "sort -r"])
def test_a_tree_takes_as_few_calls_whichever_way_it_is_read(sandbox, mounter, order):
    for number in range(120):
        sandbox.write(f"d{number // 30}/f{number:03}", random_bytes(200_000, number))
    mount = mounter(LONG_TTL)
    script = f"find . -type f | {order} | xargs cat | cksum"
    assert mount.run(script).stdout == sandbox.run(script).stdout
    assert len(sandbox.calls("download")) <= 5
