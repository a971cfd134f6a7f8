"""What the user who runs the tests may do on this machine."""

import functools
import os
import shutil

from harness.process import clean_environment, run

NEW_NAMESPACES = ("unshare", "--map-root-user", "--mount")


def _succeeds(*argv: str) -> bool:
    return (
        bool(shutil.which(argv[0])) and not run(argv, clean_environment(), check=False).returncode
    )


def is_root() -> bool:
    return os.geteuid() == 0


@functools.cache
def has_sudo() -> bool:
    """Whether a user who is not root can become root without a password."""
    return not is_root() and _succeeds("sudo", "-n", "true")


@functools.cache
def has_namespaces() -> bool:
    return _succeeds(*NEW_NAMESPACES, "mount", "-t", "tmpfs", "probe", "/dev/shm")
