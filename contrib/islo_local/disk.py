"""The rare, slow work on a sandbox's storage: its size, its layers, snapshots and removal."""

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


def make_overlay(path: str, two_filesystems: bool) -> None:
    """Makes / an overlayfs, as in a container. What /workspace holds now becomes its image."""
    for name in ("image", "layer", "overlay"):
        os.mkdir(f"{path}/{name}")
    os.rename(f"{path}/workspace", f"{path}/image/workspace")
    if two_filesystems:
        _run("mount", "-t", "tmpfs", "islo-local", f"{path}/layer")
    for name in ("workspace", "layer/upper", "layer/work"):
        os.mkdir(f"{path}/{name}")
    layers = f"lowerdir={path}/image,upperdir={path}/layer/upper,workdir={path}/layer/work"
    _run("mount", "-t", "overlay", "-o", f"{layers},xino=off", "islo-local", f"{path}/overlay")
    _run("mount", "--bind", f"{path}/overlay/workspace", f"{path}/workspace")


def evict_inodes(path: str) -> None:
    """Has the overlayfs forget the files that are not in use, as it does when memory is short."""
    _run("mount", "--options-mode=ignore", "-o", "remount", f"{path}/overlay")


def copy_files(source: str, target: str) -> None:
    """Takes a snapshot of a sandbox's directory, or restores one into a new sandbox."""
    os.makedirs(target, exist_ok=True)
    _run("cp", "-a", *(f"{source}/{name}" for name in ("workspace", "var-tmp", "home")), target)


def remove(path: str) -> None:
    for name in ("workspace", "overlay", "layer"):
        if os.path.ismount(f"{path}/{name}"):
            _run("umount", "--lazy", f"{path}/{name}")
    if os.geteuid() != 0:
        _run("chmod", "-R", "u+rwX", path)
    _run("rm", "-rf", "--one-file-system", path)
