"""Versions of libfuse other than the one that is installed."""

from pathlib import Path

import pytest

from harness import eventually, processes


@pytest.fixture
def libfuse_3_18(sandbox, mounter):
    library = sandbox.local / "libfuse_3_18.so"
    source = Path(__file__).with_name("libfuse_3_18.c")
    processes.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    mounter.env["LD_PRELOAD"] = str(library)
    mounter.env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"


def test_stat_is_answered_although_libfuse_lacks_statx(libfuse_3_18, sandbox, mounter):
    sandbox.write("f", "four")
    mount = mounter()
    said = sandbox.local / "said"
    # In the background, because no signal ends a request that the daemon has read.
    mount.run(f"exec &> {said}; stat -c '%s %W' f &")
    eventually(lambda: said.read_text() == "4 0\n")


def test_io_uring_stays_off_whatever_asks_for_it(libfuse_3_18, sandbox, mounter):
    mounter.env["FUSE_URING_ENABLE"] = "1"
    mount = mounter("io_uring", "io_uring_q_depth=4")
    mount.run("echo saved > f")
    mount.sync()
    assert sandbox.read("f") == b"saved\n" and "io_uring is off" in mount.log()
