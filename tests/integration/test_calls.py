"""What work costs in calls and in bytes: the benchmark's workloads, small, and never timed.

A long ttl keeps refreshes out of the counts. Changes leave in batches by the clock, so workloads
that only change things run while the link hangs, which also shows that they wait for no call.
"""

import os
import subprocess
import sys

import pytest

from faulting import await_quiet, other_terminal
from harness import REPOSITORY, assert_same_tree, eventually, random_bytes
from hooks import hooked

sys.path.insert(0, str(REPOSITORY / "tests/bench"))

from benchmark import trees  # noqa: E402
from benchmark.calls import remote_words, scanned_directories  # noqa: E402
from benchmark.trees import SAMPLE  # noqa: E402
from benchmark.workloads import WORKLOADS  # noqa: E402

pytestmark = pytest.mark.heavy

KB, MB, MIB = 1000, 1000_000, 1 << 20
FILES = 300
TREE_BYTES = FILES * trees.MEAN_FILE_BYTES
BIG_BYTES = 64 * MIB
PATIENT = ("ttl=3600", "timeout=3600")
WORKLOAD = {workload.name: workload for workload in WORKLOADS}


class Traffic:
    """The calls since it was made. `ls` is left out: any slow spell brings one."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._earlier = len(sandbox.calls())

    @property
    def calls(self):
        return [call for call in self._sandbox.calls()[self._earlier:] if call["verb"] != "ls"]

    @property
    def names(self):
        return [call["direction"] or remote_words(call["argv"])[0] for call in self.calls]

    def _total(self, field):
        eventually(lambda: all("end" in call for call in self.calls))
        return sum(call[field] for call in self.calls)

    @property
    def up(self):
        return self._total("bytes_up")

    @property
    def down(self):
        return self._total("bytes_down")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    path = tmp_path_factory.mktemp("inputs")
    trees.make_source(path, FILES)
    return path


@pytest.fixture
def seeded(sandbox, inputs):
    sandbox.env.update(INPUTS=str(inputs), SCRATCH=str(sandbox.local))
    subprocess.run(["cp", "-a", inputs / "src", sandbox.path], check=True)
    sandbox.adopt()


def run(mount, name):
    """Runs a workload until the sandbox has its changes. Returns its output and its traffic."""
    traffic = Traffic(mount.sandbox)
    output = mount.run(WORKLOAD[name].script).stdout
    mount.sync()
    return output, traffic


def run_unanswered(mount, name):
    """The same, with no call answered until the workload's program has ended."""
    traffic = Traffic(mount.sandbox)
    mount.sandbox.fault("hang")
    mount.run(WORKLOAD[name].script)
    mount.sandbox.clear_faults()
    mount.sync()
    return traffic


def test_mounting_takes_two_calls_and_brings_the_listing(sandbox, mounter, seeded):
    mount = mounter(*PATIENT)
    assert mount.run("ls").stdout == "src\n"
    assert [call["verb"] for call in sandbox.calls()] == ["ls", "use"]

    output, traffic = run(mount, "find")
    assert output.count(".c\n") == FILES
    assert traffic.names == []
    assert run(mount, "rsync-again")[1].names == []


def test_a_search_downloads_the_tree_once_in_a_few_calls(mounter, seeded):
    mount = mounter(*PATIENT)
    output, traffic = run(mount, "grep")
    assert len(output.splitlines()) == FILES
    assert len(traffic.names) <= 6
    assert traffic.down < TREE_BYTES / 2

    again, traffic = run(mount, "warm-grep")
    assert again == output
    assert traffic.names == []


def test_git_status_takes_a_few_calls_and_then_none(sandbox, mounter, seeded):
    sandbox.run(WORKLOAD["git"].prepare)
    mount = mounter(*PATIENT)
    output, traffic = run(mount, "git")
    assert output == f" M {SAMPLE}\n?? src/untracked\n"
    assert len(traffic.names) <= 16
    assert traffic.down < TREE_BYTES

    # The changed file is fetched unasked, and git need not wait for it.
    (mount.path / SAMPLE).read_bytes()
    await_quiet(mount)
    again, traffic = run(mount, "warm-git")
    assert again == output
    assert traffic.names == []


@pytest.mark.parametrize("packing", ["", "git gc -q"], ids=["loose", "packed"])
def test_git_status_after_a_commit_in_the_sandbox_makes_one_download(
        sandbox, mounter, seeded, packing):
    sandbox.run(WORKLOAD["git"].prepare + packing)
    mount = mounter(*PATIENT)
    run(mount, "git")
    mount.exec("git", "commit", "-qam", "edit", check=True)
    output, traffic = run(mount, "git-behind")
    assert output == "?? src/untracked\n"
    assert traffic.names.count("read_files") == 1 and "scan" not in traffic.names


@pytest.mark.parametrize("name", ["rsync", "cp"])
def test_copying_a_tree_in_waits_for_no_call_and_sends_it_once(sandbox, mounter, inputs, name):
    sandbox.env["INPUTS"] = str(inputs)
    traffic = run_unanswered(mounter(*PATIENT), name)
    assert_same_tree(sandbox.path, inputs)
    assert len(traffic.names) <= 10
    assert traffic.up < TREE_BYTES / 2


def test_removing_a_tree_waits_for_no_call_and_moves_no_file(sandbox, mounter, seeded):
    traffic = run_unanswered(mounter(*PATIENT), "rm")
    assert os.listdir(sandbox.path) == []
    # Two batches hang, and two take the rest. A long list of steps is uploaded beside its call.
    assert set(traffic.names) == {"apply", "upload"} and traffic.up < 200 * KB
    assert traffic.names.count("apply") <= 4


def test_reading_and_saving_one_file_take_a_few_calls(sandbox, mounter, seeded):
    mount = mounter(*PATIENT)
    original = sandbox.read(SAMPLE)
    output, traffic = run(mount, "cat")
    assert output.encode() == original
    assert len(traffic.names) <= 2

    traffic = run(mount, "fsync")[1]
    assert sandbox.read("src/new.c") == original
    # A writer that stalls after creating the file has that sent on its own.
    assert traffic.names.count("upload") <= 1
    assert len(traffic.names) <= 3

    traffic = run(mount, "vim")[1]
    assert sandbox.read(SAMPLE) == b"edited\n" + original
    assert traffic.down < 20 * KB
    # A stall can only add calls, by parting changes that would have folded.
    assert any(run(mount, "vim")[1].names.count("apply") <= 7 for _ in range(4))


def test_a_large_file_moves_once_each_way_in_large_parts(sandbox, mounter):
    sandbox.env["INPUTS"] = str(sandbox.local)
    data = random_bytes(BIG_BYTES)
    (sandbox.local / "big").write_bytes(data)
    mount = mounter(*PATIENT)
    traffic = run_unanswered(mount, "write-big")
    assert sandbox.read("big") == data
    assert len(traffic.names) <= 16
    assert traffic.up < BIG_BYTES + MB

    mount.unmount()
    subprocess.run(["rm", "-r", f"{sandbox.env['XDG_CACHE_HOME']}/islofs"], check=True)
    traffic = run(mounter(*PATIENT), "read-big")[1]
    assert len(traffic.names) <= 20
    assert BIG_BYTES <= traffic.down < BIG_BYTES + MB


def test_a_huge_file_moves_only_what_is_touched(sandbox, mounter):
    length, end = 20 * 10**9, random_bytes(4 * MIB)
    huge = sandbox.write("huge")
    with open(huge, "r+b") as file:
        os.pwrite(file.fileno(), end, length - len(end))
    mount = mounter(*PATIENT)
    # The first batch also brings the helper.
    mount.run("mkdir first")
    mount.sync()

    traffic = Traffic(sandbox)
    assert mount.run("tail -c 1000 huge", text=False).stdout == end[-1000:]
    assert len(traffic.names) <= 4
    assert traffic.down < 200 * KB

    for script in ("echo more >>huge", "truncate -s 30G huge"):
        traffic = Traffic(sandbox)
        mount.run(script)
        mount.sync()
        assert len(traffic.names) <= 2
        assert traffic.up + traffic.down < 50 * KB
    with open(huge, "rb") as file:
        assert os.pread(file.fileno(), 10, length - 2) == end[-2:] + b"more\n\0\0\0"
    assert huge.stat().st_size == 30 << 30
    assert huge.stat().st_blocks * 512 < 2 * len(end)


@pytest.mark.parametrize("size", [1 * KB, 700 * KB, 5000 * MB])
def test_one_open_downloads_at_most_2_mb(sandbox, mounter, size):
    # Noise, so that compression cannot hide what is moved.
    for number in range(40):
        sandbox.write(f"d/neighbour{number}", random_bytes(100 * KB, number))
    start = random_bytes(min(size, 4 * MB))
    os.truncate(sandbox.write("d/file", start), size)
    traffic = Traffic(sandbox)
    mount = mounter(*PATIENT)
    with open(mount.path / "d/file", "rb") as file:
        assert file.read(1000) == start[:1000]
    mount.unmount()
    assert traffic.down <= 2 * MB


def test_revalidation_after_a_walk_shrinks_to_the_editors_directory(sandbox, mounter):
    entries = trees.make_empty_tree(sandbox.path, 1000, 5)
    mount = mounter("ttl=0.3")
    assert int(mount.run("find . | wc -l").stdout) == entries
    traffic = Traffic(sandbox)
    on_its_path = {".", "./d3", "./d3/d4"}
    # A scan also takes along the directories that were used last.
    most = len(on_its_path) + 16

    def last_scans_were_narrow():
        os.stat(mount.path / "d3/d4/file-00000")
        scans = [{word.strip("'") for word in scanned_directories(call["argv"])}
                 for call in traffic.calls][-3:]
        return len(scans) == 3 and all(scan & on_its_path and len(scan) <= most for scan in scans)

    with open(mount.path / "d3/d4/file-00000", "rb"):
        eventually(last_scans_were_narrow, timeout=45, interval=0.1)


def test_the_attribute_cap_holds_through_a_walk_of_more_than_fits(sandbox, mounter):
    entries = trees.make_empty_tree(sandbox.path, 8000, 100)
    mount = mounter(*PATIENT, "attr_cache_size=1M")
    traffic = Traffic(sandbox)
    seen = 1 + len(tops := os.listdir(mount.path))
    for top in tops:
        seen += sum(len(folders + files) for _, folders, files in os.walk(mount.path / top))
        assert 0 < mount.status()["cache"]["attribute_bytes"] <= MIB
    assert seen == entries
    assert len(traffic.names) <= 30

    traffic = Traffic(sandbox)
    assert sorted(os.listdir(mount.path)) == sorted(os.listdir(sandbox.path))
    assert len(traffic.names) <= 1


def test_a_save_gets_through_while_a_bulk_copy_is_stuck(sandbox, mounter):
    bulk = random_bytes(12 * MIB)
    sandbox.write("notes", "old")
    mount = mounter(*PATIENT)
    sandbox.fault("hang", verb="upload", count=1)
    (sandbox.local / "bulk").write_bytes(bulk)
    with other_terminal(mount, f"cp {sandbox.local}/bulk ."):
        eventually(sandbox.faults_struck)
        mount.run("printf new | dd of=notes conv=fsync status=none")
    assert sandbox.read("notes") == b"new"
    assert "end" not in next(call for call in sandbox.calls() if call["fault"])

    sandbox.clear_faults()
    mount.sync()
    assert sandbox.read("bulk") == bulk


def test_a_save_brings_its_scripts_once_and_again_if_they_are_removed(sandbox, mount):
    def save(name):
        (mount.path / name).write_text(name)
        mount.sync()
        assert sandbox.read(name) == name.encode()
        return [call for call in sandbox.calls("use") if " apply " in call["argv"][-1]][-1]

    assert save("first")["bytes_up"] > 15_000 > 4000 > save("second")["bytes_up"]
    for copy in sandbox.var_tmp.glob("*/*.scripts"):
        copy.unlink()
    save("third")


@pytest.mark.parametrize("work", [0, 2], ids=["in-time", "too-early"])
def test_on_a_slow_link_a_download_sets_out_before_its_command_answers(sandbox, mounter, work):
    sandbox.write("f", "text")
    sandbox.configure(latency=1)
    mount = mounter(*PATIENT, hooked(sandbox, f'dd() {{ sleep {work}; command dd "$@"; }}'))
    assert (mount.path / "f").read_text() == "text"
    (read,) = [call for call in sandbox.calls("use") if " read_files " in call["argv"][-1]]
    assert sandbox.calls("download")[0]["time"] < read["end"]
    assert mount.status()["link"]["last_error"] is None
