"""A test run's flags, header and workers. pytest/conftest.py is loaded too late for these."""

import pytest

from harness import etcd, hadoop, kerberos, minio, privileges, radosgw, web
from harness.clouds import azurite
from harness.daemon import BUILD


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--apart", action="store_true", help="also collect the tests marked `apart`")


def pytest_configure(config: pytest.Config) -> None:
    """Keeps the tests of an xdist_group in one worker, so that a heavy server starts once."""
    if hasattr(config, "workerinput"):
        config.option.loadgroup = True
    elif getattr(config.option, "dist", "no") == "load":
        config.option.dist = "loadgroup"


def pytest_report_header() -> list[str]:
    servers = [
        ("MinIO", minio.BINARY, "set ACCEL_TEST_MINIO"),
        ("Ceph radosgw", radosgw.BINARY, "set ACCEL_TEST_RADOSGW"),
        ("Azurite", azurite.BINARY, "set ACCEL_TEST_AZURITE"),
        ("nginx", web.NGINX, "run scripts/install-packages test"),
        ("Apache", web.APACHE, "run scripts/install-packages test"),
        ("etcd", etcd.BINARY, "run scripts/install-packages test"),
        ("Hadoop's client", hadoop.JAVA, "run scripts/install-packages hadoop"),
        ("a Kerberos KDC", kerberos.KDC, "run scripts/install-packages test"),
    ]
    root = "yes" if privileges.is_root() else "through sudo" if privileges.has_sudo() else "no"
    return [
        f"build: {BUILD}",
        *(f"tests against {name}: {'yes' if has else f'no ({how})'}" for name, has, how in servers),
        f"tests that need root: {root}",
        f"tests that need a user namespace: {'yes' if privileges.has_namespaces() else 'no'}",
        f"tests of the kernel mount: {'yes' if privileges.has_fuse() else 'no'}",
        f"tests that need huge pages and rseq: {'yes' if privileges.has_mapped_copies() else 'no'}",
    ]
