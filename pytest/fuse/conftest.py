"""Fixtures for kernel mounts. The test's own process is the program without the library."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from kernel import KernelMount

from harness.daemon import Daemon
from harness.kernel_mount import private_mounts


@pytest.fixture
def top():
    """A directory that every user can enter, in a mount namespace of the test's own."""
    path = Path(tempfile.mkdtemp(prefix="accel-fuse-"))
    path.chmod(0o755)
    with private_mounts():
        yield path
    shutil.rmtree(path)


@pytest.fixture
def configured(top, s3):
    """Makes a mount whose daemon has not started. `files` are stored first, `memory` and `size` are
    the tiers', and other keywords are the mount's options."""

    def make(files=None, *, memory="64MiB", size="512MiB", launcher=(), **options):
        path, tier = top / "above/mount", top / "tier"
        (s3.root / "bucket/prefix").mkdir()
        for name, data in (files or {}).items():
            s3.put("bucket", f"prefix/{name}", data)
        policy = {
            "cache": {"memory": memory, "disks": [{"path": tier, "size": size}]},
            "mounts": {str(path): {"source": "s3://bucket/prefix", "fuse": True, **options}},
        }
        daemon = Daemon(top / "daemon", policy, s3.env, launcher=launcher)
        stack.callback(lambda: print(daemon.log_text(), end=""))  # shown if the test fails
        stack.callback(daemon.close)
        stack.callback(s3.heal)
        return KernelMount(path, "bucket", "prefix", s3, daemon)

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def mounted(configured):
    """The same, with the daemon running."""

    def make(*arguments, **options):
        mount = configured(*arguments, **options)
        mount.daemon.start()
        return mount

    return make
