"""A real MinIO, to check the daemon against a server that we did not write."""

import contextlib
import http.client
import os
import subprocess
from pathlib import Path
from typing import Self
from urllib.parse import quote

from harness.process import PATIENCE, clean_environment, free_port, wait_until
from harness.s3.signing import Credentials, sign
from harness.s3.wire import Request

BINARY = os.environ.get("ACCEL_TEST_MINIO")


class MinioServer:
    """Runs inside a `with` block, with its data and its log under `workdir`. It has the `url`,
    `env`, `credentials`, `put` and `delete` of harness.s3.S3Server."""

    def __init__(self, binary: str, workdir: Path) -> None:
        self.credentials = Credentials()
        self._binary = binary
        self._workdir = workdir
        self._address = f"127.0.0.1:{free_port()}"
        self._connection = http.client.HTTPConnection(self._address, timeout=PATIENCE)
        self._buckets: set[str] = set()
        self.url = f"http://{self._address}"
        self.env = {"AWS_ENDPOINT_URL": self.url, **self.credentials.env}

    def __enter__(self) -> Self:
        env = {
            **clean_environment(),
            "HOME": str(self._workdir),
            "MINIO_ROOT_USER": self.credentials.key_id,
            "MINIO_ROOT_PASSWORD": self.credentials.secret,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        argv = [self._binary, "server", str(self._workdir / "data"), "--address", self._address]
        with (self._workdir / "minio.log").open("wb") as log:
            self._process = subprocess.Popen(argv, env=env, stdout=log, stderr=log)
        try:
            wait_until(self._serves, "MinIO to serve")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()

    def put(self, bucket: str, key: str, data: bytes) -> None:
        if bucket not in self._buckets:
            self._change("PUT", f"/{bucket}")
            self._buckets.add(bucket)
        self._change("PUT", f"/{bucket}/{key}", data)

    def delete(self, bucket: str, key: str) -> None:
        self._change("DELETE", f"/{bucket}/{key}")

    def _serves(self) -> bool:
        assert self._process.poll() is None, (self._workdir / "minio.log").read_text()
        with contextlib.suppress(ConnectionError):
            return self._send("GET", "/", b"")[0] == 200
        self._connection.close()
        return False

    def _change(self, method: str, path: str, body: bytes = b"") -> None:
        status, text = self._send(method, path, body)
        assert status < 300, f"{method} {path!r}: {status} {text!r}"

    def _send(self, method: str, path: str, body: bytes) -> tuple[int, bytes]:
        request = Request(method, os.fsencode(path), {}, {"host": self._address})
        sign(request, self.credentials)
        self._connection.request(method, quote(request.path), body, request.headers)
        reply = self._connection.getresponse()
        return reply.status, reply.read()
