"""islofs --check tells a sound CLI from each unsound one, and leaves nothing behind."""

import os
import re
import signal
import subprocess

import pytest

from harness import REPOSITORY, eventually, snapshot
from hooks import hooked

ROW = re.compile(r"^(\S.{12}) (ok|note|FAILED|skipped) +(.*(?:\n +workaround: .*)?)", re.MULTILINE)


def read_table(text):
    return {name.strip(): (result, detail) for name, result, detail in ROW.findall(text)}


def not_ok(table):
    assert "cleanup" in table
    # SSH is not set up here. test_stream.py tries that row.
    assert table["ssh"][0] in ("note", "skipped")
    return {name: result for name, (result, detail) in table.items()
            if result != "ok" and name != "ssh" and detail != "an earlier row failed"}


@pytest.fixture
def check(mounter, sandbox):
    """Runs the check, and returns its table."""
    mounter.env["TMPDIR"] = str(sandbox.local)

    def run(*options, name=sandbox.name, status):
        result = mounter.islofs("-o", ",".join(options), "--check", name)
        assert (result.returncode, result.stderr) == (status, ""), result.stdout
        assert os.listdir(sandbox.local) == os.listdir(sandbox.var_tmp) == []
        return read_table(result.stdout)

    return run


def test_a_sound_cli_passes_and_the_sandbox_is_left_as_it_was(check, sandbox):
    sandbox.write("f", "mine")
    before = [snapshot(path, True) for path in (sandbox.path, sandbox.tmp, sandbox.home)]
    sandbox.configure(latency=0.1)
    sandbox.pause()
    table = check(status=0)
    assert not_ok(table) == {}
    assert "paused" in table["list"][1] and "islo 0.48.1" in table["version"][1]
    assert int(table["latency"][1].split()[0]) >= 100
    assert "owner root" in table["cp up"][1]
    assert [snapshot(path, True) for path in (sandbox.path, sandbox.tmp, sandbox.home)] == before
    assert eventually(lambda: sandbox.processes() == [])
    manual = (REPOSITORY / "docs/internals/cli.md").read_text()
    assert [name for name in table if f"| `{name}` |" not in manual] == []


def test_what_islofs_copes_with_is_only_noted(check, sandbox):
    sandbox.configure(noise=True, mangle=True, cp_limit=1 << 20)
    assert not_ok(check(status=0)) == {"raw output": "note", "cp up": "note", "cp down": "note"}


@pytest.mark.heavy
def test_each_tighter_limit_fails_its_own_row(check, sandbox):
    sandbox.configure(output_limit=500_000, argv_limit=60_000, concurrency_limit=3)
    table = check("inline", "timeout=10", status=1)
    assert not_ok(table) == {
        "output cap": "FAILED", "argument cap": "FAILED", "concurrency": "FAILED",
        "cp up": "skipped", "cp down": "skipped",
    }
    assert "RATE_LIMITED" in table["concurrency"][1]
    assert sandbox.calls("cp") == []


@pytest.mark.heavy
def test_damaged_copies_and_output_fail_with_their_workarounds(check, sandbox):
    sandbox.fault("corrupt", verb="cp")
    sandbox.fault("filter", match=r"\n streams ", program=r"sed 's/\"/\\\"/g'")
    table = check(status=1)
    assert not_ok(table) == {"raw output": "FAILED", "cp up": "FAILED", "cp down": "FAILED"}
    assert all("workaround: -o inline" in table[name][1] for name in ("cp up", "cp down"))


@pytest.mark.heavy
def test_a_process_that_dies_with_its_call_is_found_out(mounter, sandbox, check):
    cli = sandbox.root / "reaping-cli"
    cli.write_text(f"""#!/bin/bash
        exec {sandbox.cli} "${{@//setsid bash/true}}"
    """)
    cli.chmod(0o755)
    table = check(f"cli={cli}", "inline", "timeout=10", status=1)
    assert not_ok(table) == {"detached": "FAILED", "cp up": "skipped", "cp down": "skipped"}


@pytest.mark.heavy
@pytest.mark.parametrize("row, broken", [
    ("save", 'tar() { echo "tar: Operation not permitted" >&2; return 1; }'),
    ("exec", 'dd() { [[ $1 != */out.1.* ]] && command dd "$@"; }'),
    ("read", 'dd() { [[ $1 != if=/proc/self/fd/3 ]] && command dd "$@"; }'),
], ids=["save", "exec", "read"])
def test_a_tool_that_breaks_real_work_fails_the_check(check, mounter, sandbox, row, broken):
    # The hook adds to the arguments.
    sandbox.configure(argv_limit=70_000)
    found = not_ok(check(hooked(sandbox, broken), "timeout=10", status=1))
    assert found == {row: "FAILED", **({} if row == "save" else {"executor": "note"})}
    assert mounter.islofs("--status").returncode == 0 and not mounter.daemons()


@pytest.mark.parametrize("switches, row, word", [
    ({"logged_out": True}, "list", "log"),
    ({"no_credit": True}, "command", "credit"),
    ({"hidden_tools": ["flock"]}, "tools", "flock"),
    ({"faults": [{"action": "filter", "verb": "ls", "program": "sed s/status/state/"}]},
     "list", "-o create"),
], ids=["logged-out", "no-credit", "no-flock", "another-list"])
def test_a_failure_that_rules_out_the_rest_ends_the_check(check, sandbox, switches, row, word):
    sandbox.configure(**switches)
    table = check(status=1)
    assert table[row][0] == "FAILED" and word in table[row][1].lower()
    later = list(table)[list(table).index(row) + 1:]
    assert {table[name][0] for name in later} == {"skipped"}


def test_a_missing_sandbox_is_created_only_when_asked(check, sandbox):
    assert "no sandbox is named new" in check(name="new", status=1)["list"][1]
    assert sandbox.calls("use") == []
    assert check("create", "inline", name="new", status=0)["list"][0] == "skipped"
    assert sorted(row["name"] for row in sandbox.rows()) == ["box", "new"]


def test_ctrl_c_ends_the_check_and_removes_its_folders(mounter, sandbox):
    mounter.env["TMPDIR"] = str(sandbox.local)
    sandbox.fault("hang", match=r"\n answer$")
    running = mounter.spawn("islofs", "--check", "box", stdout=subprocess.PIPE, text=True)
    eventually(sandbox.faults_struck)
    assert os.listdir(sandbox.var_tmp) and os.listdir(sandbox.local)
    running.send_signal(signal.SIGINT)
    sandbox.clear_faults()
    table = read_table(running.communicate(timeout=60)[0])
    assert (running.returncode, table["cp up"][0], table["cleanup"][0]) == (1, "skipped", "ok")
    assert os.listdir(sandbox.var_tmp) == os.listdir(sandbox.local) == []


def test_a_sandbox_deleted_during_the_check_is_not_brought_back(mounter, sandbox):
    cli = sandbox.root / "deleting-cli"
    cli.write_text(f"""#!/bin/bash
        [[ $* != *$'\\n long_answer '* ]] || {{ {sandbox.cli} rm box; exit 1; }}
        exec {sandbox.cli} "$@"
    """)
    cli.chmod(0o755)
    result = mounter.islofs("-o", f"cli={cli}", "--check", "box")
    assert result.returncode == 1 and "deleted" in read_table(result.stdout)["cleanup"][1]
    assert [row["status"] for row in sandbox.rows()] == ["deleted"]
