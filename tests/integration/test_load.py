"""fio and stress-ng on one mount at once. $ISLOFS_LOAD_SECONDS sets for how long."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import assert_same_tree, eventually, processes

SECONDS = int(os.environ.get("ISLOFS_LOAD_SECONDS", "8"))
# Both programs finish their round and clean up after their time is over.
TIME_LIMIT = SECONDS + 240

# Together the files are larger than the cache, so reads also come from the sandbox.
CACHE_SIZE = "4M"
FIO_JOBS = """--directory=fio --aux-path={aux} --thread --verify=crc32c --verify_fatal=1 \
    --fallocate=none \
    --name=stream --rw=write --bs=64k --size=5m --end_fsync=1 \
    --name=scatter --rw=randwrite --bsrange=512-16k --size=256k \
    --name=mapped --rw=randwrite --ioengine=mmap --bs=4k --size=128k \
    --name=many --rw=write --bs=4k --nrfiles=16 --size=128k --openfiles=4"""

# The stressors that keep to their own directory.
STRESSORS = (
    "access", "chdir", "chmod", "dentry", "dir", "flock", "hdd", "rename", "symlink", "touch",
    "utime",
)
STRESS_NG = (
    f"stress-ng --temp-path stress --verify --metrics-brief --timeout {SECONDS} "
    "--chdir-dirs 64 --dentries 64 --dir-dirs 64 --hdd-bytes 1m "
    + " ".join(f"--{name} 1" for name in STRESSORS)
)


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def children(pid):
    return "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))


def run_to_success(mount, script):
    result = mount.run(f"exec 2>&1\n{script}", check=False, timeout=TIME_LIMIT)
    print(result.stdout[-6000:])
    assert result.returncode == 0


def is_at_rest(mount):
    return not mount.status()["lease"]["active"] and not children(mount.pid)


@pytest.mark.timeout(TIME_LIMIT)
def test_load_corrupts_nothing_and_leaves_nothing_behind(sandbox, mounter):
    mount = mounter(f"cache_size={CACHE_SIZE}", "linger=3")
    mount.run("mkdir fio stress && echo text >first")
    mount.sync()
    eventually(lambda: is_at_rest(mount))
    descriptors_at_rest = descriptors(mount.pid)

    jobs = FIO_JOBS.format(aux=sandbox.local)
    # Each round has its own seed, so that the bytes of an earlier one do not pass.
    seed = sandbox.local / "seed"
    rounds = f"""while ((SECONDS < {SECONDS})); do
        echo $((++round)) >{seed}
        fio --randseed=$round {jobs} || exit
    done"""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda script: run_to_success(mount, script), (rounds, STRESS_NG)))
    mount.sync()

    assert_same_tree(mount.path, sandbox.path)
    assert not list(sandbox.path.rglob("*.conflict-*"))
    eventually(lambda: is_at_rest(mount) and descriptors(mount.pid) <= descriptors_at_rest)
    mount.unmount()
    # LeakSanitizer has now had its say, which the fixture reads.
    assert mount.wait() == 0
    eventually(lambda: not sandbox.local_processes() and not sandbox.processes())
    assert not list(sandbox.path.rglob(".islofs*"))
    assert [os.listdir(path) for path in (sandbox.tmp, sandbox.var_tmp, sandbox.home)] == [[]] * 3

    # fio also checks the sandbox's own copy.
    verify = f"fio --verify_only --randseed={int(seed.read_text())} {jobs}"
    processes.run(verify.split(), cwd=sandbox.path, check=True)
