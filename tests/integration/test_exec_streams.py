"""islofs-exec: stdin, stdout and stderr."""

import hashlib
import os
import pty
import signal
import subprocess
import tarfile
from pathlib import Path
from subprocess import PIPE

import pytest

from faulting import NO_LEASE
from harness import eventually, processes, random_bytes

MIB = 1 << 20


def spooled_bytes(sandbox):
    return sum(path.stat().st_size for path in sandbox.var_tmp.glob("islofs-*/exec-*/*"))


@pytest.mark.parametrize(
    "options, size", [((), 9 * MIB), (("inline",), 90_000)], ids=["cp", "inline"]
)
def test_streams_are_separate_and_exact_through_a_cli_that_mangles(mounter, sandbox, options, size):
    out, err = random_bytes(size, 1), random_bytes(size // 3, 2)
    sandbox.write("err", err)
    mount = mounter(*options)
    sandbox.configure(mangle=True, noise=True)
    result = mount.exec("-c", "cat err >&2 & tee copy; wait; exit 3", input=out)
    assert result.returncode == 3
    assert result.stdout == out and result.stderr == err and sandbox.read("copy") == out
    assert bool(sandbox.calls("cp")) != bool(options)


def test_long_output_goes_by_cp_within_its_limit_and_stays_out_of_replies(mount, sandbox):
    data = random_bytes(3 * MIB)
    sandbox.write("data", data)
    sandbox.configure(cp_limit=2 * MIB)
    assert mount.exec("cat", "data").stdout == data
    assert max(call["bytes_down"] for call in sandbox.calls("use")) < 100_000


def test_streams_that_share_a_destination_keep_their_order(mount):
    result = mount.exec("-c", "echo 1; echo 2 >&2; echo 3; echo 4 >&2", stderr=subprocess.STDOUT)
    assert result.stdout == b"1\n2\n3\n4\n"


@pytest.mark.parametrize("stream", [False, True], ids=["buffered", "streaming"])
def test_a_dialogue_over_pipes_works_while_the_command_runs(mount, sandbox, stream):
    sandbox.configure(stream=stream)
    script = 'printf "name? "; read -r name; echo "hello $name"; read -r; exit 4'
    job = mount.spawn_exec("-c", script, stdin=PIPE, stdout=PIPE, bufsize=0)
    assert job.stdout.read(100) == b"name? "
    job.stdin.write(b"you\n")
    assert job.stdout.readline() == b"hello you\n"
    job.stdin.write(b"\n")
    assert job.wait() == 4, "stdin is still open, and must not hold it up"


def test_terminal_closed_stdin_and_the_option_give_no_input(sandbox, mounter):
    mount = mounter(NO_LEASE)
    master, terminal = pty.openpty()
    os.write(master, b"typed\n")
    assert mount.exec("cat", stdin=terminal).stdout == b""
    os.close(master)
    os.close(terminal)
    script = 'echo kept | { "$X" -n cat; sed s/^/local:/; }; "$X" cat <&-; : | "$X" cat'
    result = mount.run(script, env={**sandbox.env, "X": str(mounter.program("islofs-exec"))})
    assert result.stdout == "local:kept\n"
    assert not sandbox.calls("upload")


def test_endless_input_does_not_outlast_the_command(mount):
    with subprocess.Popen(["yes"], stdout=PIPE) as endless:
        result = mount.exec("head", "-2", stdin=endless.stdout)
    assert (result.returncode, result.stdout) == (0, b"y\ny\n")


@pytest.mark.parametrize(
    "script, status",
    [
        ("echo $$; exec yes", 141),
        ("echo $$; exec sleep 600", 141),
        ("trap '' PIPE; echo $$; while echo more 2>/dev/null; do sleep 0.1; done; exit 9", 9),
    ],
    ids=["writing", "quiet", "ignoring-sigpipe"],
)
def test_closed_reader_ends_the_command(mount, script, status):
    job = mount.spawn_exec("-c", script, stdout=PIPE, stderr=PIPE)
    pid = int(job.stdout.readline())
    job.stdout.close()
    assert (job.wait(), job.stderr.read()) == (status, b"")
    assert not processes.is_running(pid)


def test_background_process_neither_blocks_the_return_nor_dies_of_it(mount, sandbox):
    left = "until [ -e go ]; do echo x >&2; sleep 0.1; done; head -c 1M /dev/zero && touch lived"
    result = mount.exec("-c", f"({left}) & echo done")
    assert (result.returncode, result.stdout) == (0, b"done\n")
    sandbox.write("go")
    eventually((sandbox.path / "lived").exists)


def test_the_last_lines_arrive_through_a_slow_filter(carrier, mount):
    slow = 'while read -r line; do sleep 0.5; echo "$line"; done'
    result = mount.exec("-c", f"exec > >({slow}) 2>&1; echo one; echo FAILED; exit 3")
    assert (result.returncode, result.stdout) == (3, b"one\nFAILED\n")


def test_input_from_a_pipe_gathers_while_a_piece_travels(mount, sandbox):
    sandbox.fault("hang", match=" exec_accept exec-")
    job = mount.spawn_exec("wc", "-c", stdin=PIPE, stdout=PIPE, bufsize=0)
    job.stdin.write(b"x")
    eventually(sandbox.faults_struck)
    subprocess.run(["head", "-c", "3M", "/dev/zero"], stdout=job.stdin, timeout=20, check=True)
    job.stdin.close()
    sandbox.clear_faults()
    assert (int(job.stdout.read()), job.wait()) == (3 * MIB + 1, 0)
    # Each piece is a blob, whose parts are numbered from zero.
    assert sum(call["argv"][-1].endswith(".000000") for call in sandbox.calls("upload")) <= 3


def test_stdin_and_stdout_may_be_files_on_the_mount(mounter, sandbox):
    data = random_bytes(MIB)
    sandbox.write("src/data", data)
    mount = mounter()
    script = """
        "$X" tar c src > x.tar && "$X" cat < src/data > copy
        echo first > log; "$X" cat log >> log; "$X" wc -c copy log
    """
    result = mount.run(script, env={**sandbox.env, "X": str(mounter.program("islofs-exec"))})
    assert result.stdout.split()[:4] == [str(MIB), "copy", "12", "log"]
    assert sandbox.read("copy") == data
    with tarfile.open(sandbox.path / "x.tar") as archive:
        assert archive.extractfile("src/data").read() == data


def test_a_command_does_not_see_its_output_grow_in_the_mount(mounter, sandbox):
    # Longer than a file that stays open keeps its writes to itself.
    inner = "echo out; echo err >&2; sleep 4.5; cat out err | wc -c"
    script = f"""{{ echo a; "$X" -c '{inner}'; echo z; }} > out 2> err"""
    mount = mounter()
    mount.run(script, env={**sandbox.env, "X": str(mounter.program("islofs-exec"))})
    mount.sync()
    assert (sandbox.read("out"), sandbox.read("err")) == (b"a\nout\n2\nz\n", b"err\n")


def test_output_that_cannot_be_written_into_the_mount_is_kept_and_named(mounter, sandbox):
    sandbox.write("log", "old\n")
    result = mounter().run('"$X" -c "echo precious; rm log" >> log', check=False,
                           env={**sandbox.env, "X": str(mounter.program("islofs-exec"))})
    assert result.returncode == 125
    with open(result.stderr.split("the output is in ")[1].split(",")[0]) as kept:
        assert kept.read() == "precious\n"


def test_both_streams_are_whole_beside_a_background_flood(carrier, mount, sandbox):
    data = random_bytes(9 * MIB)
    sandbox.write("data", data)
    result = mount.exec("-c", "cat data & cat data >&2; wait; timeout 20 yes &")
    assert result.returncode == 0 and result.stderr == data
    assert result.stdout[:len(data)] == data and not result.stdout[len(data):].strip(b"y\n")


def test_failed_write_is_reported_and_ends_the_command(mount, sandbox):
    with open("/dev/full", "wb") as full:
        result = mount.exec("-c", "echo $$ | tee pid; exec sleep 600", stdout=full)
    assert result.returncode == 125 and b"stdout: No space left" in result.stderr
    eventually(lambda: not processes.is_running(int(sandbox.read("pid"))))


def test_signal_ends_the_wait_on_a_stalled_reader(mounter):
    job = mounter("timeout=4").spawn_exec("yes", stdout=PIPE, stderr=subprocess.STDOUT)
    assert job.stdout.read(2) == b"y\n"
    job.send_signal(signal.SIGTERM)
    assert job.wait() == 143


@pytest.mark.heavy
def test_slow_reader_holds_the_command_back_and_memory_stays_flat(mount, sandbox):
    size = 96 * MIB
    job = mount.spawn_exec("-c", f"head -c {size} /dev/zero; touch ended", stdout=PIPE)
    first = job.stdout.read(1)
    eventually(lambda: spooled_bytes(sandbox) >= 7 * MIB)
    digest, most_spooled, peak = hashlib.md5(first), 0, 0
    for block in range(size // MIB):
        digest.update(job.stdout.read(MIB))
        if block < 64 and block % 4 == 0:
            assert not (sandbox.path / "ended").exists()
            most_spooled = max(most_spooled, eventually(lambda: spooled_bytes(sandbox)))
            peak = int(Path(f"/proc/{job.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    assert (job.wait(), digest.digest()) == (0, hashlib.md5(bytes(size)).digest())
    assert most_spooled < 32 * MIB
    assert peak * 1024 < 48 * MIB


def test_input_that_has_ended_can_still_be_opened_by_name(mount):
    assert mount.exec("-c", "cat; cat /dev/stdin; echo end", input=b"in\n").stdout == b"in\nend\n"
