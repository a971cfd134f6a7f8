"""A mount namespace for kernel mounts, so that none outlives its test."""

import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

CLONE_FS, CLONE_NEWNS = 0x200, 0x20000

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def private_mounts() -> Iterator[None]:
    """Moves this thread, and what it starts, into a mount namespace that ends with the block."""
    directory = Path.cwd()
    with Path("/proc/thread-self/ns/mnt").open("rb") as former:
        _check(_libc.unshare(CLONE_NEWNS))
        try:
            subprocess.run(["mount", "--make-rprivate", "/"], check=True)
            yield
        finally:
            _check(_libc.unshare(CLONE_FS))
            _check(_libc.setns(former.fileno(), CLONE_NEWNS))
            os.chdir(directory)


def kernel_mounts() -> list[str]:
    """The paths of accel's mounts in this thread's namespace."""
    rows = [line.split() for line in Path("/proc/thread-self/mounts").read_text().splitlines()]
    return [row[1] for row in rows if row[2] == "fuse.accel"]
