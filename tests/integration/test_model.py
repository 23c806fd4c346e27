"""Random operations give the same results on a mount as on a plain directory.

ISLOFS_MODEL_SEEDS (FIRST:END) and ISLOFS_MODEL_OPERATIONS make a longer run.
"""

import collections
import os
import random
import stat
import time

import pytest
from harness import assert_same_tree, snapshot
from islo_local import container
from model import LINK_FAULTS, OPERATIONS, SEEDS, Script, Side, as_sandbox_user, describe

TTL = 0.4


def shape(root):
    """What `snapshot` leaves out: link counts, set times, and which names are one file."""
    names = collections.defaultdict(list)
    for path in snapshot(root):
        names[os.lstat(os.fsencode(root) + b"/" + path).st_ino].append(path)
    return sorted(
        (sorted(paths), describe(os.lstat(os.fsencode(root) + b"/" + paths[0])))
        for paths in names.values()
    )


class Run:
    def __init__(self, sandbox, mount, seed, largest):
        os.chown(sandbox.local, *container.user())
        self.sandbox, self.mount = sandbox, mount
        self.rng = random.Random(seed)
        self.script = Script(self.rng, largest)
        self.model = Side(sandbox.local, as_sandbox_user)
        self.ours = Side(mount.path, as_sandbox_user)
        self.history = []

    def apply(self, side, operation):
        expected = self.model(*operation)
        brief = [len(part) if isinstance(part, bytes) else part for part in operation]
        self.history.append(f"{brief!r} -> {expected!r}")
        result = side(*operation)
        assert result == expected or self.is_also_true(operation, expected, result)

    def is_also_true(self, operation, expected, result):
        """The kernel refuses a name of the wrong type before it asks FUSE about permission."""

        def is_directory(path):
            return stat.S_ISDIR(os.lstat(self.sandbox.local / path).st_mode)

        if expected != "EACCES" or not {"link", "rename", "unlink", "rmdir"} & set(operation[:2]):
            return False
        if operation[0] == "link":
            return result == "EPERM" and is_directory(operation[1])
        return result == ("EISDIR" if is_directory(operation[-1]) else "ENOTDIR")

    def close_handles(self):
        self.apply(self.ours, ("close_all",))

    def compare(self):
        self.history.append("compare")
        self.close_handles()
        self.mount.sync()
        assert_same_tree(self.sandbox.path, self.sandbox.local, mtimes=False)
        assert shape(self.sandbox.path) == shape(self.sandbox.local)
        assert_same_tree(self.mount.path, self.sandbox.path)

    def edit_in_sandbox(self):
        self.compare()
        self.history.append("in the sandbox:")
        # By descriptor, since the way to /workspace is closed to the sandbox's user.
        workspace = os.open(self.sandbox.path, os.O_PATH)
        theirs = Side(f"/proc/self/fd/{workspace}", as_sandbox_user)
        for _ in range(10):
            for operation in self.script.draw(with_handles=False):
                self.apply(theirs, operation)
        os.close(workspace)
        self.history.append("through the mount:")
        # Taking a lock refreshes the cache. A wait for the ttl could end during a slow call.
        (self.mount.path / "refresh.lock").touch(exist_ok=False)
        (self.mount.path / "refresh.lock").unlink()

    def remount(self, crash):
        self.history.append("kill -9" if crash else "remount")
        self.close_handles()
        if crash:
            time.sleep(self.rng.random() * 0.15)
            self.mount.kill()
        faults = self.sandbox.suspend_faults()
        self.mount.remount()
        self.sandbox.configure(faults=faults)

    def step(self, crashes):
        roll = self.rng.random()
        if roll < 0.003:
            self.compare()
        elif roll < 0.006:
            self.edit_in_sandbox()
        elif roll < (0.02 if crashes else 0.009):
            self.remount(crashes)
        elif roll < 0.04:
            # Lets batches leave, so that changes meet others at every stage.
            time.sleep(self.rng.random() * 0.08)
        operations = self.script.draw()
        for operation in operations:
            self.apply(self.ours, operation)
        return len(operations)


@pytest.mark.timeout(120 + OPERATIONS // 5)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("carrier, executor, trouble", [
    ("cli", "helper", "calm"), ("ssh", "helper", "calm"), ("ssh", "helper", "small-caches"),
    ("cli", "helper", "faults"), ("ssh", "helper", "faults"), ("cli", "helper", "crashes"),
    ("ssh", "shell", "small-caches"), ("ssh", "shell", "faults"), ("cli", "shell", "crashes"),
], indirect=["carrier", "executor"])
def test_random_operations_match_a_plain_directory(
        sandbox, mounter, carrier, executor, trouble, seed):
    mounter.env["ISLOFS_CHECK_INVARIANTS"] = "1"
    is_small = trouble == "small-caches"
    mount = mounter(f"ttl={TTL}", "debug", "allow_other", *(["cache_size=1M"] if is_small else []))
    if trouble in ("faults", "crashes"):
        for number, fault in enumerate(LINK_FAULTS):
            sandbox.fault(**fault, probability=0.015, seed=seed * 100 + number)
        if carrier == "ssh":
            sandbox.fault("cut", verb="ssh", bytes=400_000)
    run = Run(sandbox, mount, f"{trouble} {seed}", 700_000 if is_small else 300_000)
    try:
        done = 0
        while done < OPERATIONS:
            done += run.step(crashes=trouble == "crashes")
        run.compare()
        assert mount.status()["conflicts"] == []
    finally:
        run.ours("close_all")
        run.model("close_all")
        print("\n".join(run.history[-int(os.environ.get("ISLOFS_MODEL_HISTORY", 300)):]))
