"""A daemon with a gateway, and plain requests to its WebHDFS API."""

import base64
import contextlib
import http.client
import json
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

from harness.daemon import Daemon
from harness.process import PATIENCE, free_port
from harness.s3 import S3Server

SECRET = "a+secret/with=signs&that:need%20care"


def basic(key_id, secret=SECRET):
    return {"Authorization": "Basic " + base64.b64encode(f"{key_id}:{secret}".encode()).decode()}


def gateway_section(folder, **more):
    """The key "spark" is the daemon's user, and for root the key "guest" is nobody."""
    secret = folder / "gateway.key"
    secret.touch(0o600)
    secret.write_text(SECRET + "\n")
    keys = [{"id": "spark", "secret_file": secret}]
    if os.geteuid() == 0:
        keys.append({"id": "guest", "secret_file": secret, "user": "nobody"})
    return {"listen": f"127.0.0.1:{free_port()}", "keys": keys, **more}


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)

    @property
    def exception(self):
        return self.status, json.loads(self.body)["RemoteException"]["exception"]

    @property
    def message(self):
        return json.loads(self.body)["RemoteException"]["message"]


@dataclass
class NameNode:
    daemon: Daemon
    s3: S3Server
    data: Path  # a read-only mount of s3://bucket/data
    out: Path  # a mount of s3://bucket/out, with `write: through`

    @property
    def address(self):
        return self.daemon.policy["gateway"]["listen"]

    def change_policy(self, mount=None, gateway=None):
        """`mount` adds to the keys of `out`."""
        policy = self.daemon.policy
        policy["mounts"][str(self.out)] |= mount or {}
        policy["gateway"] |= gateway or {}
        self.daemon.rewrite_policy(policy)
        self.daemon.accel("reload", check=True)

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection(self.address, timeout=PATIENCE))

    def send(self, method, target, body=None, headers=None):
        with self.connect() as link:
            link.request(method, target, body, basic("spark") if headers is None else headers)
            reply = link.getresponse()
            return Answer(reply.status, reply.headers, reply.read())

    def target(self, op, path, **parameters):
        return f"/webhdfs/v1{quote(os.fsencode(path))}?{urlencode({'op': op, **parameters})}"

    def ask(self, method, op, path, body=None, headers=None, **parameters):
        """Follows a redirect, and sends the body only there."""
        answer = self.send(method, self.target(op, path, **parameters), None, headers)
        if answer.status != 307:
            return answer
        location = urlsplit(answer.headers["Location"])
        assert location.netloc == self.address
        return self.send(method, f"{location.path}?{location.query}", body, headers)

    def names(self, path, **options):
        statuses = self.ask("GET", "LISTSTATUS", path, **options).json["FileStatuses"]["FileStatus"]
        return [each["pathSuffix"] for each in statuses]

    def put(self, key, data):
        self.s3.put("bucket", key, data)

    def stored(self, key):
        return self.s3.get("bucket", key)
