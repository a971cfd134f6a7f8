import pytest
from namenode import NameNode, gateway_section

from harness.daemon import Daemon


@pytest.fixture
def node(s3, tmp_path):
    data, out = tmp_path / "mounts/data", tmp_path / "mounts/out"
    for prefix in ("data", "out"):
        (s3.root / "bucket" / prefix).mkdir()
    policy = {
        "cache": {"memory": "256MiB", "disks": [{"path": tmp_path / "tier", "size": "1GiB"}]},
        "mounts": {
            str(data): {"source": "s3://bucket/data"},
            str(out): {"source": "s3://bucket/out", "write": "through"},
        },
        "gateway": gateway_section(tmp_path),
    }
    with Daemon(tmp_path / "daemon", policy, s3.env) as daemon:
        yield NameNode(daemon, s3, data, out)
        print(daemon.log_text(), end="")  # shown if the test fails
