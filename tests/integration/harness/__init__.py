"""What the integration tests share. conftest.py turns it into fixtures."""

from .mount import Mount
from .mounter import Mounter
from .sandbox import ORDINARY_USER, REPOSITORY, Sandbox
from .trees import assert_same_tree, random_bytes, snapshot
from .waiting import eventually, fails_with

__all__ = [
    "ORDINARY_USER", "REPOSITORY", "Mount", "Mounter", "Sandbox",
    "assert_same_tree", "eventually", "fails_with", "random_bytes", "snapshot",
]
