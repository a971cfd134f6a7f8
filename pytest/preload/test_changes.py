"""A mount refuses every change as a read-only file system does: see programs/changes.c."""

import pytest
from differential import can_mount_read_only, cases_in


@pytest.mark.parametrize("case", cases_in("changes.c"))
def test_refused(twins, probe, case):
    pair = twins()
    runs = [pair.on_mount, pair.on_mount]
    if can_mount_read_only():
        runs.insert(0, pair.on_local_copy)  # checks the program's list of errors against Linux
    for run in runs:
        lines = run(probe(case))
        wrong = [line for line in lines if ", NOT " in line] or lines[-5:]
        assert lines[-1] == "exit 0", "\n".join([run.__name__, *wrong])
    assert {request.kind for request in pair.mount.s3.log} <= {"GET", "HEAD", "LIST"}
