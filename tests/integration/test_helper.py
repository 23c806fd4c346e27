"""Whatever happens to the helper, changes arrive whole and once, and the status says how."""

import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from faulting import NO_LEASE, CHANGES, LONG_TTL, SEED, files, journal, leftovers
from harness import assert_same_tree, eventually
from hooks import hooked

FIXTURE = Path(__file__).with_name("unanswered-0.2.1")
# Its ELF header names the machine at this offset.
MACHINE_OFFSET = 18


def executor_of(mount):
    status = mount.status()
    return status["executor"], status["executor_note"]


def installed_helper(sandbox, mount):
    for script in ("mkdir first", "rmdir first"):
        mount.run(script)
        mount.sync()
    (helper,) = sandbox.var_tmp.glob("*/helper")
    return helper


def assert_changes_arrive(sandbox, mount):
    mount.run(CHANGES)
    mount.sync()
    sandbox.run(f"cd ~; {SEED}; {CHANGES}")
    assert_same_tree(sandbox.path, sandbox.home, mtimes=False)


@pytest.fixture
def seeded(sandbox):
    sandbox.run(SEED)


def test_the_helper_is_used_by_default_and_leaves_with_the_mount(sandbox, seeded, carrier, mount):
    assert_changes_arrive(sandbox, mount)
    assert executor_of(mount) == ("helper", None) and list(sandbox.var_tmp.glob("*/helper"))
    mount.unmount()
    assert leftovers(sandbox) == []


def test_nohelper_sends_no_program(sandbox, seeded, mounter):
    mount = mounter("nohelper")
    assert_changes_arrive(sandbox, mount)
    assert executor_of(mount) == ("shell", "turned off by -o nohelper")
    assert list(sandbox.var_tmp.glob("*/helper")) == []


@pytest.fixture
def noexec(sandbox):
    folder = sandbox.var_tmp
    subprocess.run(["mount", "--bind", "-o", "noexec", folder, folder], check=True)
    yield
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_noexec_folder_leaves_the_work_to_the_shell(sandbox, seeded, noexec, mounter):
    assert "shell commands apply changes" in mounter.islofs("--check", sandbox.name).stdout
    mount = mounter()
    assert_changes_arrive(sandbox, mount)
    assert executor_of(mount)[0] == "shell" and "noexec" in mount.islofs("--status").stdout


def test_another_architecture_leaves_the_work_to_the_shell(sandbox, seeded, mounter):
    """The stand-in has this machine's processor, so the helper is what is made foreign."""
    hook = f"""chmod() {{
        [[ $3 == *.helper ]] && printf Z | dd of=$3 bs=1 seek={MACHINE_OFFSET} conv=notrunc
        command chmod "$@"
    }}"""
    mount = mounter(hooked(sandbox, hook, keeps_helper=True))
    assert_changes_arrive(sandbox, mount)
    assert executor_of(mount)[0] == "shell" and "x86-64" in executor_of(mount)[1]


@pytest.mark.parametrize("harm", [
    lambda helper: helper.write_bytes(helper.read_bytes()[:5000]),
    lambda helper: helper.write_text("#!/bin/sh\ntouch /tmp/ran; printf 'H 4\\0Z whole\\0'\n"),
    lambda helper: helper.unlink(),
], ids=["damaged", "forged", "removed"])
def test_a_helper_that_is_not_ours_never_runs_and_is_replaced(sandbox, seeded, mounter, harm):
    # The file of a program that is running cannot be written.
    mount = mounter(NO_LEASE)
    helper = installed_helper(sandbox, mount)
    original = helper.read_bytes()
    harm(helper)
    assert_changes_arrive(sandbox, mount)
    assert installed_helper(sandbox, mount).read_bytes() == original
    assert executor_of(mount) == ("helper", None) and not (sandbox.tmp / "ran").exists()


def test_a_helper_that_is_killed_again_and_again_loses_nothing(sandbox, mounter):
    mount = mounter(LONG_TTL)
    helper = installed_helper(sandbox, mount)
    killer = f"""while :; do
        for exe in /proc/[0-9]*/exe; do
            [[ $exe -ef {helper} ]] && exe=${{exe%/exe}} && kill -9 ${{exe##*/}} && echo killed
        done 2>/dev/null
    done > {sandbox.root}/kills"""
    rounds = 0
    with subprocess.Popen(["bash", "-c", killer]) as killing:
        try:
            while rounds < 2 or (sandbox.root / "kills").read_text().count("killed") < 3:
                mount.run(f"for n in {{1..300}}; do echo {rounds} >> f$n; done")
                mount.sync()
                rounds += 1
        finally:
            killing.kill()
    lines = "".join(f"{number}\n" for number in range(rounds)).encode()
    assert files(sandbox.path) == {f"f{number}": lines for number in range(1, 301)}


def test_a_batch_of_version_0_2_1_that_was_never_answered_is_finished_once(sandbox, mounter):
    """That version wrote the fixture, and was killed while the reply to this batch hung."""
    sandbox.run(f"""{SEED}; echo once >> log; echo new > d/f; mv d e; rm gone; rmdir empty
        mkdir m; echo made > m/made; ln m/made hard; ln -s a link; chmod 600 a
        printf P 1<> patched; mv b c; echo second > b; cp -a . ~""")
    mount = mounter()
    mount.kill()
    folder = journal(sandbox)
    with sqlite3.connect(folder / "journal.db") as database:
        identity = database.execute("SELECT * FROM facts WHERE key IN"
                                    " ('id', 'mountpoint', 'fingerprint')").fetchall()
    database.close()
    for path in folder.glob("journal.db*"):
        path.unlink()
    with sqlite3.connect(folder / "journal.db") as database:
        database.executescript((FIXTURE / "journal.sql").read_text())
        database.executemany("INSERT INTO facts VALUES (?, ?)", identity)
        (work,) = database.execute("SELECT value FROM facts WHERE key = 'work'").fetchone()
    database.close()
    shutil.copytree(FIXTURE / "layers", folder / "layers", dirs_exist_ok=True)
    sandbox.run(f"rm -r /var/tmp/*; mkdir -m 700 {work.decode()}; cd {work.decode()};"
                " touch clock floor.51; cat > ledger.51",
                input=(FIXTURE / "ledger.51").read_bytes(), text=False)

    mount = mount.remount()
    mount.sync()
    assert mount.status()["held"] == mount.status()["conflicts"] == []
    assert_same_tree(sandbox.path, sandbox.home, mtimes=False)
    eventually(lambda: files(mount.path) == files(sandbox.home))
    assert (sandbox.var_tmp / Path(work.decode()).name / "ledger.51").exists()
