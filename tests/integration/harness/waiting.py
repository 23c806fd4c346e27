"""Assertions on what will become true, and on how a system call fails."""

import contextlib
import errno
import time

import pytest


def eventually(check, timeout=20, interval=0.05):
    """Returns the first true value of `check()`. An assertion or OSError in it means not yet.

    The timeout is generous, because it only has to tell "soon" from "never" on a busy machine.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        last_try = time.monotonic() >= deadline
        try:
            value = check()
        except (AssertionError, OSError):
            if last_try:
                raise
        else:
            if value:
                return value
            if last_try:
                code = getattr(check, "__code__", None)
                where = f"{code.co_filename}:{code.co_firstlineno}" if code else check
                raise AssertionError(f"still {value!r} after {timeout} s: {where}")
        time.sleep(interval)


@contextlib.contextmanager
def fails_with(*errnos):
    """The block must raise OSError with one of these errnos."""
    __tracebackhide__ = True
    with pytest.raises(OSError) as caught:
        yield caught
    assert errno.errorcode[caught.value.errno] in [errno.errorcode[code] for code in errnos]
