"""Programs that rely on locks run on both sides at once, and keep their data whole."""

import pytest

from faulting import LONG_TTL, looping
from harness import eventually
from lockers import PYTHON, copies, on_both_sides

CHECK = "sqlite3 db 'PRAGMA integrity_check; SELECT count(*) FROM t'"
CONNECT = "(db := sqlite3.connect('db', isolation_level=None, timeout={}))"
# Tries each row until it is acknowledged, on one connection that is idle in between.
INSERTER = """
import sqlite3, time
db = sqlite3.connect("db", isolation_level=None)
for n in range({}):
    while True:
        try:
            db.execute("INSERT INTO t VALUES (?)", (str(n) * 1000,))
            break
        except sqlite3.OperationalError as error:
            assert "locked" in str(error), error
    time.sleep({})
"""


def inserting(rows, pause):
    return f"{PYTHON} - <<'END'\n{INSERTER.format(rows, pause)}\nEND"


@pytest.mark.heavy
def test_a_reader_in_the_sandbox_does_not_roll_back_our_transactions(sandbox, mounter, carrier):
    sandbox.run("sqlite3 db 'CREATE TABLE t (n)'")
    mount = mounter()
    with looping(sandbox, "sqlite3 db 'SELECT count(*) FROM t'; sleep 0.2"):
        mount.run(inserting(8, 0))
    mount.sync()
    assert (sandbox.run(CHECK).stdout, copies(sandbox)) == ("ok\n8\n", [])


@pytest.mark.heavy
@pytest.mark.parametrize("journal", ["DELETE", "PERSIST"])
def test_both_sides_insert(sandbox, mounter, carrier, journal):
    sandbox.run("sqlite3 db 'CREATE TABLE t (n)'")
    mount = mounter()
    script = inserting(6, 0.4).replace(
        "        try:\n",
        f"        try:\n            db.execute('PRAGMA journal_mode={journal}')\n")
    on_both_sides(mount, script)
    mount.sync()
    assert (sandbox.run(CHECK).stdout, copies(sandbox)) == ("ok\n12\n", [])
    assert mount.run(CHECK).stdout == "ok\n12\n"


def test_a_transaction_takes_at_most_eight_calls(sandbox, mounter, carrier):
    sandbox.run("sqlite3 db 'CREATE TABLE t (n)'")
    mount = mounter(LONG_TTL, "debug")
    mount.run("sqlite3 db 'INSERT INTO t VALUES (1)'")
    mount.sync()
    sandbox.run("sqlite3 db 'INSERT INTO t VALUES (2)'")
    before = len([line for line in mount.log().splitlines() if " run " in line])
    mount.run("sqlite3 db 'INSERT INTO t VALUES (3)'")
    mount.sync()
    # Nobody waits for the release, which may travel by itself.
    waited_for = [line for line in mount.log().splitlines() if " run " in line][before:-1]
    assert len(waited_for) <= 8
    assert sandbox.run(CHECK).stdout == "ok\n3\n"


def test_a_wal_database_that_is_open_here_keeps_the_sandbox_out(sandbox, mount, lockers):
    sandbox.run("sqlite3 db 'PRAGMA journal_mode = WAL; CREATE TABLE t (n)'")
    mine = lockers.here(mount)
    mine(CONNECT.format(5))
    for _ in range(2):
        assert mine("db.execute('INSERT INTO t VALUES (1)')") is None
        assert "database is locked" in sandbox.run(CHECK, check=False).stderr
    assert mount.run(CHECK).stdout == "ok\n2\n"
    mine("db.close()")
    mount.sync()
    assert sandbox.run(CHECK).stdout == "ok\n2\n"
    assert [path.name for path in sandbox.path.iterdir()] == ["db"]


def test_a_wal_database_that_a_server_has_open_can_be_read_and_is_left_alone(
        sandbox, mounter, lockers, executor):
    server = lockers.there()
    server(CONNECT.format(0))
    server("db.executescript('PRAGMA journal_mode = WAL; CREATE TABLE t (n)')")
    before = {path.name: path.stat().st_ino for path in sandbox.path.iterdir()}
    mount = mounter(LONG_TTL)
    for count in (1, 2):
        assert server("db.execute('INSERT INTO t VALUES (1)')") is None
        assert mount.run(CHECK).stdout == f"ok\n{count}\n"
    assert "readonly" in mount.run("sqlite3 db 'INSERT INTO t VALUES (9)'", check=False).stderr
    assert mount.run("rm -f db-wal", check=False).returncode
    mount.sync()
    assert {path.name: path.stat().st_ino for path in sandbox.path.iterdir()} == before
    server("db.close()")
    eventually(lambda: mount.run("test -w db", check=False).returncode == 0)


LMDB = f"""{PYTHON} - <<'END'
import lmdb, time
for _ in range(3):
    with lmdb.open("store") as store:
        for _ in range(2):
            with store.begin(write=True) as change:
                change.put(b"n", b"%d" % (int(change.get(b"n", 0)) + 1))
            time.sleep(0.3)
    time.sleep(0.1)
END"""


@pytest.mark.heavy
def test_lmdb_whose_users_share_memory_has_one_side_at_a_time(sandbox, mounter):
    sandbox.run(f"{PYTHON} -c 'import lmdb; lmdb.open(\"store\")'")
    mount = mounter()
    on_both_sides(mount, LMDB)
    mount.sync()
    show = "import lmdb; print(lmdb.open('store').begin().get(b'n').decode())"
    assert (sandbox.run(f'{PYTHON} -c "{show}"').stdout, copies(sandbox)) == ("12\n", [])
