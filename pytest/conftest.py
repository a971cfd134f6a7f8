"""Fixtures for every end-to-end test. ACCEL_TEST_BUILD names the build to test."""

import contextlib
import itertools
import os
import secrets
import shutil
import signal
from pathlib import Path

import pytest

from harness import etcd, hadoop, kerberos, privileges, web
from harness.daemon import Daemon
from harness.mount import Mount
from harness.s3 import S3Server

BUCKET = "bucket"


def pytest_configure():
    # A background job ignores SIGINT, and nohup SIGHUP. The programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # `accel` also runs with the library preloaded, which ASan's start-up check refuses.
    os.environ["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"


def pytest_collection_modifyitems(config, items):
    """Leaves out the tests that cannot run here, as the header says, and those not asked for."""
    needs = {
        "apart": lambda: config.getoption("apart"),
        "root": privileges.is_root,
        "sudo": privileges.has_sudo,
        "namespaces": privileges.has_namespaces,
        "mapped_copies": privileges.has_mapped_copies,
        "nginx": lambda: web.NGINX,
        "etcd": lambda: etcd.BINARY,
        "hadoop": lambda: hadoop.JAVA,
        "fuse": privileges.has_fuse,
        "kerberos": lambda: kerberos.KDC,
    }
    items[:] = [
        item
        for item in items
        if all(is_met() for marker, is_met in needs.items() if item.get_closest_marker(marker))
    ]


@pytest.fixture
def s3(tmp_path):
    """A server with one empty bucket, called "bucket"."""
    with S3Server(tmp_path / "s3") as server:
        (server.root / BUCKET).mkdir()
        yield server
    shutil.rmtree(server.root)  # pytest keeps its temporary directories, and buckets are large


@pytest.fixture
def mount(s3, tmp_path):
    """Makes mounts, each with a daemon and a prefix of its own.

    `cache` and `rules` are the policy's; a rule's path may be relative to the mount. `files` maps
    names to the bytes to store before the daemon starts, and `daemon_env` adds to its environment.
    Other keywords are the mount's options.
    """
    numbers = itertools.count()

    def make(cache=None, rules=None, *, files=None, daemon_env=None, **options):
        number = next(numbers)
        path = Path(f"/accel-test-{secrets.token_hex(4)}/data")
        prefix = f"prefix{number}"
        (s3.root / BUCKET / prefix).mkdir(exist_ok=True)
        for name, data in (files or {}).items():
            s3.put(BUCKET, f"{prefix}/{name}", data)
        policy = {
            "cache": {"memory": "256MiB"} if cache is None else cache,
            "mounts": {str(path): {"source": f"s3://{BUCKET}/{prefix}", **options}},
        }
        if rules:
            policy["rules"] = [{**rule, "path": str(path / rule["path"])} for rule in rules]
        daemon = Daemon(tmp_path / f"daemon{number}", policy, {**s3.env, **(daemon_env or {})})
        daemons.callback(lambda: print(daemon.log_text(), end=""))  # shown if the test fails
        return Mount(path, BUCKET, prefix, s3, daemons.enter_context(daemon))

    with contextlib.ExitStack() as daemons:
        yield make
