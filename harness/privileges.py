"""What the user who runs the tests may do on this machine."""

import ctypes
import functools
import os
import re
import shutil
from pathlib import Path

from harness.process import clean_environment, run

NEW_NAMESPACES = ("unshare", "--map-root-user", "--mount")


def _succeeds(*argv: str) -> bool:
    return (
        bool(shutil.which(argv[0])) and not run(argv, clean_environment(), check=False).returncode
    )


def private_hosts(directory: Path) -> tuple[Path, list[str]]:
    """An empty hosts file, and the launcher of a program that takes names from there alone."""
    files = {"hosts": "", "nsswitch.conf": "hosts: files\n"}
    for name, text in files.items():
        (directory / name).write_text(text)
    script = "".join(f"mount --bind {directory / name} /etc/{name} && " for name in files)
    script += 'RESOLV_MULTI=on exec "$@"'
    return directory / "hosts", [*NEW_NAMESPACES, "sh", "-c", script, "sh"]


def is_root() -> bool:
    return os.geteuid() == 0


@functools.cache
def has_sudo() -> bool:
    """Whether a user who is not root can become root without a password."""
    return not is_root() and _succeeds("sudo", "-n", "true")


@functools.cache
def has_namespaces() -> bool:
    return _succeeds(*NEW_NAMESPACES, "mount", "-t", "tmpfs", "probe", "/dev/shm")


@functools.cache
def has_mapped_copies() -> bool:
    """Whether hits can be copied from huge pages with no system call (docs/library.md)."""
    huge_pages = Path("/sys/kernel/mm/transparent_hugepage/shmem_enabled")
    return (
        [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] >= [6, 1]
        and huge_pages.exists()
        and "[deny]" not in huge_pages.read_text()
        and "avx" in Path("/proc/cpuinfo").read_text().split()
        and ctypes.c_uint.in_dll(ctypes.CDLL(None), "__rseq_size").value > 0
        and shutil.disk_usage("/dev/shm").free > 1 << 30
    )


@functools.cache
def has_fuse() -> bool:
    """Whether a test can make kernel mounts, in a mount namespace of its own."""
    return is_root() and _succeeds("unshare", "--mount", "sh", "-c", "exec 3<>/dev/fuse")
