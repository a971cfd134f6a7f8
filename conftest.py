"""The header of a test run. pytest/conftest.py is loaded too late to print one."""

from harness import minio, privileges
from harness.daemon import BUILD


def pytest_report_header() -> list[str]:
    root = "yes" if privileges.is_root() else "through sudo" if privileges.has_sudo() else "no"
    return [
        f"build: {BUILD}",
        f"tests against MinIO: {'yes' if minio.BINARY else 'no (set ACCEL_TEST_MINIO)'}",
        f"tests that need root: {root}",
        f"tests that need a user namespace: {'yes' if privileges.has_namespaces() else 'no'}",
        f"tests that need huge pages and rseq: {'yes' if privileges.has_windows() else 'no'}",
    ]
