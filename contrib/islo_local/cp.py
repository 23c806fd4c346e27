"""`islo cp`: one file, in either direction.

The sandbox's side runs inside the container, so that its paths and symlinks mean what they mean
to a command, and a FIFO blocks it.
"""

from __future__ import annotations

import os

from . import CliError, container, sandboxes
from .call import Call, damage, write_all

_DOWNLOAD = 'exec cat -- "$1"'
_UPLOAD = """
set -e
[ -d "${1%/*}/" ] || mkdir -p -- "${1%/*}"
if [ -e "$1" ]; then cat > "$1"; chown "$OWNER" -- "$1"; chmod 644 -- "$1"; else cat > "$1"; fi
"""
_ATOMIC_UPLOAD = """
set -e
file=$(realpath -m -- "$1")
mkdir -p -- "${file%/*}/"
trap 'rm -f -- "$part"' EXIT
part=${file%/*}/.upload-$$
cat > "$part"
mv -fT -- "$part" "$file"
"""
_DAMAGE = ("half", "cut", "corrupt", "filter")


def split_remote(operand: str) -> tuple[str, str] | None:
    name, colon, path = operand.partition(":")
    return (name, path) if colon and "/" not in name else None


def _in_sandbox(call: Call, remote: tuple[str, str], script: str, stdin: int, stdout: int) -> None:
    name, path = remote
    directory = sandboxes.directory(call.home, name)
    status = sandboxes.status(call.home, name)
    if status != "running":
        raise CliError(f"sandbox '{name}' " + (f"is {status}" if status else "not found"))
    if not path.startswith("/"):
        raise CliError(f"the path in the sandbox must be absolute: {path}")
    sandboxes.fit_disk(call.home, name, call.switches.disk_size)
    stderr = os.memfd_create("stderr")
    argv = container.file_service_command(directory, script, path)
    if container.wait(container.spawn(argv, stdin, stdout, stderr)):
        raise CliError(os.pread(stderr, 4096, 0).decode(errors="replace").strip() or "copy failed")


def _carry(call: Call, source: int) -> int:
    """What arrives of a file at the other end, as a descriptor."""
    size = os.fstat(source).st_size
    limit = call.switches.cp_limit
    if limit is not None and size > limit:
        raise CliError(f"file too large: {size} bytes, and the limit is {limit}")
    if call.fault.action == "half" and call.switches.atomic_cp:
        raise CliError(call.fault.message)
    os.lseek(source, 0, os.SEEK_SET)
    if call.fault.action not in _DAMAGE:
        return source
    arrived = os.memfd_create("damaged")
    with open(source, "rb") as file:
        write_all(arrived, damage(file.read(), call.fault))
    os.lseek(arrived, 0, os.SEEK_SET)
    return arrived


def _upload(call: Call, local: str, remote: tuple[str, str]) -> None:
    if os.path.isdir(local):
        raise CliError(f"{local} is a directory")
    arrived = _carry(call, os.open(local, os.O_RDONLY))
    call.carry("up", os.fstat(arrived).st_size)
    script = _ATOMIC_UPLOAD if call.switches.atomic_cp else f"OWNER={os.geteuid()}{_UPLOAD}"
    _in_sandbox(call, remote, script, arrived, os.open(os.devnull, os.O_WRONLY))
    call.bytes_up = os.fstat(arrived).st_size


def _download(call: Call, remote: tuple[str, str], local: str) -> None:
    fetched = os.memfd_create("download")
    _in_sandbox(call, remote, _DOWNLOAD, os.open(os.devnull, os.O_RDONLY), fetched)
    arrived = _carry(call, fetched)
    landing = f"{local}.{os.getpid()}.part" if call.switches.atomic_cp else local
    with open(landing, "wb", buffering=0) as file:
        while data := os.read(arrived, 1 << 20):
            call.carry("down", len(data))
            write_all(file.fileno(), data)
            call.bytes_down += len(data)
    if landing != local:
        os.rename(landing, local)


def cp(call: Call, source: str, target: str) -> None:
    call.is_transfer = True
    remote_source, remote_target = split_remote(source), split_remote(target)
    if remote_target and not remote_source:
        _upload(call, source, remote_target)
    elif remote_source and not remote_target:
        _download(call, remote_source, target)
    else:
        raise CliError("exactly one of the two paths must be NAME:PATH")
    if call.fault.action == "half":
        raise CliError(call.fault.message)
    if not call.json:
        call.say(f"Copied {source} to {target}\n")
