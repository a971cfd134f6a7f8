"""Fixtures for writable mounts."""

import contextlib
import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from outputs import Output

from harness.daemon import BUILD, Daemon


@pytest.fixture
def public():
    """A directory that every user can reach, with a copy of the library."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        shutil.copy(BUILD / "libaccel.so", name)
        yield Path(name)


@pytest.fixture
def output(s3, tmp_path):
    """Makes writable mounts, each with a daemon, a disk tier and a prefix of its own.

    `files` are stored first, `size` is the tier's, and a rule's path is relative to the mount.
    Other keywords are the mount's options.
    """
    numbers = itertools.count()

    def make(
        write,
        *,
        files=None,
        size="1GiB",
        rules=(),
        launcher=(),
        under=tmp_path,
        daemon_env=None,
        **options,
    ):
        number = next(numbers)
        path, tier = under / f"mount{number}/out", under / f"tier{number}"
        prefix = f"prefix{number}"
        (s3.root / "bucket" / prefix).mkdir()
        for name, data in (files or {}).items():
            s3.put("bucket", f"{prefix}/{name}", data)
        policy = {
            "cache": {"memory": "64MiB", "disks": [{"path": tier, "size": size}]},
            "mounts": {str(path): {"source": f"s3://bucket/{prefix}", "write": write, **options}},
            "rules": [{**rule, "path": str(path / rule["path"])} for rule in rules],
        }
        daemon = Daemon(
            tmp_path / f"daemon{number}",
            policy,
            {**s3.env, **(daemon_env or {})},
            launcher=launcher,
        )
        stack.callback(shutil.rmtree, tier, ignore_errors=True)
        stack.callback(lambda: print(daemon.log_text(), end=""))  # shown if the test fails
        stack.enter_context(daemon)
        stack.callback(s3.heal)
        return Output(path, "bucket", prefix, s3, daemon, tier)

    with contextlib.ExitStack() as stack:
        yield make
