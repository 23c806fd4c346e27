"""Unmodified editors save through the mount, and the sandbox never sees half a save."""

import contextlib
import ctypes
import os
import pty
import shlex
import struct
import subprocess
import sys

import pytest

from harness import eventually

TTL = 0.2
# An empty backupskip, because under /tmp vim would skip its backup, and so its rename.
VIMS = {
    "vim": "vim -N -u NONE -i NONE --not-a-term --cmd 'set backupskip= noautoread'",
    "neovim": "nvim -u NONE -i NONE --headless --cmd 'set backupskip= noautoread'",
}
EMACS = "emacs -Q --batch"
AGENT_SAVE = """
import os, shutil
with open("f.tmp.4242", "x") as file:
    file.write(open("f").read().replace("old", "new"))
    file.flush()
    os.fsync(file.fileno())
shutil.copymode("f", "f.tmp.4242")
os.rename("f.tmp.4242", "f")
"""
SAVES = {
    "vim": f"{VIMS['vim']} -c 's/old/new/ | wq' f",
    "vim-renaming": f"{VIMS['vim']} -c 'set backupcopy=no | s/old/new/ | wq' f",
    "vim-copying": f"{VIMS['vim']} -c 'set backupcopy=yes | s/old/new/ | wq' f",
    "neovim": f"{VIMS['neovim']} -c 's/old/new/ | wq' f",
    "gio": "echo 'new text' | gio save f",
    "agent": f"{sys.executable} -c {shlex.quote(AGENT_SAVE)}",
    "sed": "sed -i s/old/new/ f",
    "patch": r"printf -- '--- f\n+++ f\n@@ -1 +1 @@\n-old text\n+new text\n' | patch",
    "redirection": "echo 'new text' > f",
}
IN_MODIFY, IN_MOVED_FROM, IN_DELETE = 0x2, 0x40, 0x200


@contextlib.contextmanager
def always_whole(path):
    """Fails if `path` is removed, renamed away or written in place, however briefly."""
    harm = {IN_MODIFY: "written in place", IN_MOVED_FROM: "renamed away", IN_DELETE: "removed"}
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb") as watch:
        assert libc.inotify_add_watch(watch.fileno(), bytes(path.parent), sum(harm)) >= 0
        yield
        events = watch.read() or b""
    seen = []
    while events:
        _, mask, _, length = struct.unpack_from("iIII", events)
        name, events = events[16:16 + length].rstrip(b"\0"), events[16 + length:]
        if os.fsdecode(name) == path.name:
            seen.append(harm[mask])
    assert not seen, f"in the sandbox, {path.name} was {' and '.join(seen)}"


@pytest.fixture
def document(sandbox):
    return sandbox.write("f", "old text\n", mode=0o750)


def assert_saved(mount, document, text="new text\n", beside=()):
    assert document.read_text() == text
    assert document.stat().st_mode & 0o7777 == 0o750
    assert sorted(os.listdir(document.parent)) == ["f", *beside]
    assert (mount.path / "f").read_text() == text
    assert not mount.status()["needs_attention"]


@pytest.mark.parametrize("program", SAVES)
def test_a_save_keeps_the_mode_and_the_file_is_never_missing_or_partial(document, mount, program):
    with always_whole(document):
        mount.run(SAVES[program])
        mount.sync()
    assert_saved(mount, document)


def test_emacs_locks_with_a_dangling_link_and_saves_with_a_backup(document, mount, sandbox):
    with always_whole(document):
        mount.run(f"""{EMACS} --eval '(progn
            (setq make-backup-files t backup-enable-predicate (lambda (name) t))
            (find-file "f")
            (search-forward "old")
            (replace-match "new")
            (call-process "sync" nil nil nil ".")
            (unless (file-symlink-p "{sandbox.path}/.#f") (error "no lock in the sandbox"))
            (save-buffer))'""")
        mount.sync()
    assert_saved(mount, document, beside=["f~"])
    assert sandbox.read("f~") == b"old text\n"


def test_nano_saves_and_removes_its_lock(document, mount, mounter):
    keyboard, terminal = pty.openpty()
    os.set_blocking(keyboard, False)
    with always_whole(document), open(keyboard, "r+b", buffering=0) as screen:
        nano = subprocess.Popen(
            ["nano", "--ignorercfiles", "--locking", "--saveonexit", "f"], cwd=mount.path,
            env={**mounter.env, "TERM": "vt100"}, stdin=terminal, stdout=terminal, stderr=terminal,
        )
        shown = bytearray()
        eventually(lambda: shown.extend(screen.read(65536) or b"") or b"old text" in shown)
        screen.write(b"\x04\x04\x04new\x18")  # Ctrl-D deletes, and Ctrl-X leaves.
        eventually(lambda: screen.read(65536) is None and nano.poll() is not None)
        os.close(terminal)
        assert nano.returncode == 0
        mount.sync()
    assert_saved(mount, document)


def vim_warns(mount, editor, commands):
    """Whether the editor finds `f` changed on disk while it runs these commands."""
    script = mount.sandbox.local / "edit.vim"
    script.write_text(f"""
        autocmd FileChangedShell * let g:warned = 1
        {commands}
        execute exists('g:warned') ? 'cquit 7' : 'quit'
    """)
    result = mount.run(f"{VIMS[editor]} -c 'source {script}' f", check=False)
    assert result.returncode in (0, 7), result.stderr
    return result.returncode == 7


@pytest.mark.parametrize("editor, skew", [("vim", 3600), ("neovim", -3600), ("emacs", 3600)])
def test_a_skewed_clock_brings_no_changed_on_disk_warning(document, mounter, sandbox, editor, skew):
    sandbox.configure(clock_skew=skew)
    mount = mounter(f"ttl={TTL}")
    # Past the upload and the ttl, the editor sees what the sandbox reports of its save.
    pause = f"sync . && sleep {2 * TTL} && ls"
    if editor == "emacs":
        mount.run(f"""{EMACS} f --eval '(dolist (word (list "one " "two "))
            (insert word)
            (save-buffer)
            (shell-command "{pause}")
            (unless (verify-visited-file-modtime) (error "changed on disk")))'""")
    else:
        assert not vim_warns(mount, editor, f"""
            for word in ['two', 'one']
                call setline(1, word . ' ' . getline(1))
                write
                call system('{pause}')
                checktime %
            endfor
        """)
    mount.sync()
    assert_saved(mount, document, "one two old text\n")


@pytest.mark.parametrize("editor", VIMS)
def test_vim_does_notice_a_change_made_in_the_sandbox(document, mounter, editor):
    mount = mounter(f"ttl={TTL}")
    assert vim_warns(mount, editor, f"""
        call system('echo theirs > {document}')
        for try in range(100)
            if !exists('g:warned')
                call system('sleep {TTL}')
                checktime %
            endif
        endfor
    """)
    mount.sync()
    assert_saved(mount, document, "theirs\n")
