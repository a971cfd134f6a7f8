"""Each family of calls gives on a mount what it gives on a local copy: see programs/calls/."""

import pytest
from differential import cases_in


@pytest.mark.parametrize("case", cases_in("calls/*.c"))
def test_same_as_a_local_copy(twins, probe, case):
    twins().compare(probe(case))


@pytest.mark.parametrize("case", ["calls/read:every_name", "calls/mmap:every_name"])
def test_a_disk_tier_serves_alike(twins, probe, tmp_path, case):
    cache = {"memory": 0, "disks": [{"path": tmp_path / "disk", "size": "64MiB"}]}
    twins(cache=cache).compare(probe(case))


@pytest.mark.parametrize(
    "case",
    [
        "calls/open:every_name",
        "calls/read:never_short",
        "calls/stat:every_name",
        "calls/directories:every_readdir",
        "calls/stdio:reading",
        "calls/children:every_exec",
    ],
)
def test_warm_calls_need_no_daemon(twins, probe, case):
    pair = twins(timeout="2s", metadata_ttl="never")
    cold = pair.on_mount(probe(case))
    assert cold[-1] == "exit 0"
    with pair.mount.daemon.paused():
        assert pair.on_mount(probe(case)) == cold
