"""Fixtures for a daemon whose VFS can also be called directly."""

import contextlib
import shutil

import pytest

from harness.daemon import Daemon
from harness.mount import Mount
from harness.vfs import LAUNCHER, Vfs


@pytest.fixture
def served(s3, tmp_path):
    """Makes the test's one mount. `files` are stored first, `cache` replaces the tiers, and other
    keywords are its options."""

    def make(files, cache=None, under=tmp_path, **options):
        path, tier = under / "top/mount", under / "tier"
        (s3.root / "bucket/prefix").mkdir()
        for name, data in files.items():
            s3.put("bucket", f"prefix/{name}", data)
        policy = {
            "cache": cache or {"memory": "64MiB", "disks": [{"path": tier, "size": "256MiB"}]},
            "mounts": {str(path): {"source": "s3://bucket/prefix", **options}},
        }
        daemon = Daemon(tmp_path / "daemon", policy, s3.env, launcher=LAUNCHER)
        stack.callback(shutil.rmtree, tier, ignore_errors=True)
        stack.callback(lambda: print(daemon.log_text(), end=""))  # shown if the test fails
        return Mount(path, "bucket", "prefix", s3, stack.enter_context(daemon))

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def vfs_of():
    """Connects to a mount's VFS, as the test's user or as a given `uid` and `gid`."""

    def connect(mount, **identity):
        vfs = Vfs(mount.daemon.run_dir, **identity)
        stack.callback(vfs.disconnect)
        return vfs

    with contextlib.ExitStack() as stack:
        yield connect
