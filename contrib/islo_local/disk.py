"""The rare, slow work on a sandbox's storage: giving /workspace a size, and removing it all."""

from __future__ import annotations

import os
import subprocess

from . import CliError


def _run(*argv: str) -> None:
    result = subprocess.run(argv, capture_output=True, text=True, env={"PATH": os.defpath})
    if result.returncode:
        raise CliError(result.stderr.strip())


def resize(path: str, size: int) -> None:
    """Moves /workspace onto a tmpfs of `size` bytes, or resizes the one that it is on."""
    workspace = f"{path}/workspace"
    if os.geteuid() != 0:
        raise CliError("disk_size mounts a tmpfs, which needs root")
    if os.path.ismount(workspace):
        _run("mount", "-o", f"remount,size={size}", workspace)
        return
    staging = f"{path}/disk"
    os.makedirs(staging, exist_ok=True)
    _run("mount", "-t", "tmpfs", "-o", f"size={size}", "islo-local", staging)
    try:
        _run("cp", "-a", f"{workspace}/.", staging)
        _run("mount", "--bind", staging, workspace)
    finally:
        _run("umount", staging)


def remove(path: str) -> None:
    if os.path.ismount(f"{path}/workspace"):
        _run("umount", "--lazy", f"{path}/workspace")
    if os.geteuid() != 0:
        _run("chmod", "-R", "u+rwX", path)
    _run("rm", "-rf", "--one-file-system", path)
