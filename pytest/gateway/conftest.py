import contextlib
import shutil

import pytest
from s3_gateway import KEY_ID, SECRET, Gateway

from harness.daemon import Daemon
from harness.process import free_port
from harness.s3.tls import make_certificate


@pytest.fixture
def gateway(s3, tmp_path):
    """Starts a daemon with a gateway. `files` go into the origin first, `section` adds to the
    policy's `gateway`, and other keywords are the options of the one mount."""

    def start(files=(), *, mounts=None, section=(), cache=(), tls=False, launcher=(), **options):
        for key, data in dict(files).items():
            s3.put("bucket", key, data)
        path, tier, port = tmp_path / "mounts/data", tmp_path / "tier", free_port()
        certificate = make_certificate(tmp_path) if tls else None
        (tmp_path / "secret").write_text(SECRET + "\n")
        policy = {
            "cache": {"memory": "128MiB", "disks": [{"path": tier, "size": "1GiB"}], **dict(cache)},
            "mounts": mounts or {str(path): {"source": "s3://bucket", **options}},
            "gateway": {
                "listen": f"127.0.0.1:{port}",
                "keys": [{"id": KEY_ID, "secret_file": tmp_path / "secret"}],
                **({"tls": {"cert_file": certificate, "key_file": certificate}} if tls else {}),
                **dict(section),
            },
        }
        daemon = Daemon(tmp_path / "daemon", policy, s3.env, launcher=launcher)
        stack.callback(shutil.rmtree, tier, ignore_errors=True)
        stack.callback(lambda: print(daemon.log_text(), end=""))  # shown if the test fails
        stack.enter_context(daemon)
        stack.callback(s3.heal)
        return Gateway(daemon, s3, path, port, certificate)

    with contextlib.ExitStack() as stack:
        yield start
