"""A daemon's gateway as the tests see it: through boto3, and through requests made by hand."""

import contextlib
import functools
import http.client
import socket
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import boto3
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from harness.daemon import Daemon
from harness.process import PATIENCE
from harness.s3 import S3Server

KEY_ID, SECRET = "tester", "the/secret+of/the/tests"
MiB = 1 << 20
SESSION = boto3.session.Session()


class GivenHashAuth(S3SigV4Auth):
    def payload(self, request):
        return request.context["hash"]


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def code(self):
        return ElementTree.fromstring(self.body).findtext("Code")


@dataclass
class Gateway:
    """The daemon has s3://bucket at `path`, unless a test gave it other mounts."""

    daemon: Daemon
    origin: S3Server
    path: Path
    port: int
    certificate: Path | None

    @functools.cached_property
    def boto(self):
        return self.client()

    @functools.cached_property
    def direct(self):
        """A client of the origin."""
        keys = self.origin.credentials
        return self.client(keys.key_id, keys.secret, self.origin.url)

    @property
    def url(self):
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.port}"

    def client(self, key_id=KEY_ID, secret=SECRET, url=None, **config):
        return SESSION.client(
            "s3",
            "us-east-1",
            endpoint_url=url or self.url,
            aws_access_key_id=key_id,
            aws_secret_access_key=secret,
            verify=self.certificate and str(self.certificate),
            config=Config(retries={"total_max_attempts": 1}, proxies={}, **config),
        )

    def get(self, key, bucket="bucket", **options):
        return self.boto.get_object(Bucket=bucket, Key=key, **options)["Body"].read()

    def put(self, key, body=b"", bucket="bucket", **options):
        return self.boto.put_object(Bucket=bucket, Key=key, Body=body, **options)

    def head(self, key, bucket="bucket", **options):
        return self.boto.head_object(Bucket=bucket, Key=key, **options)

    def keys(self, bucket="bucket", **options):
        pages = self.boto.get_paginator("list_objects_v2").paginate(Bucket=bucket, **options)
        return [each["Key"] for page in pages for each in page.get("Contents", [])]

    def sign(self, method, target, headers=None, payload_hash="UNSIGNED-PAYLOAD"):
        """Returns the headers, with botocore's signature."""
        request = AWSRequest(method, self.url + target, headers)
        request.context["hash"] = payload_hash
        GivenHashAuth(Credentials(KEY_ID, SECRET), "s3", "us-east-1").add_auth(request)
        return dict(request.headers)

    def send(self, method, target, headers=None, body=None):
        """Sends just what it is given."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request(method, target.removeprefix(self.url), body, headers or {})
            answer = connection.getresponse()
            return Answer(answer.status, answer.headers, answer.read())

    def signed(self, method, target, headers=None, body=None):
        return self.send(method, target, self.sign(method, target, headers), body)

    def head_of(self, method, target, headers=None):
        lines = {"Host": f"127.0.0.1:{self.port}", **self.sign(method, target, headers)}
        fields = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
        return f"{method} {target} HTTP/1.1\r\n{fields}\r\n".encode()

    def connect(self, receive_buffer=None):
        connection = socket.socket()
        connection.settimeout(PATIENCE)
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.connect(("127.0.0.1", self.port))
        return connection

    def reload(self, policy, check=True):
        self.daemon.rewrite_policy({**self.daemon.policy, **policy})
        return self.daemon.accel("reload", check=check)


def read_answer(connection):
    answer = http.client.HTTPResponse(connection)
    answer.begin()
    return Answer(answer.status, answer.headers, answer.read())


@contextlib.contextmanager
def refused(code, message=""):
    with pytest.raises(ClientError) as caught:
        yield
    error = caught.value.response["Error"]
    assert error["Code"] == code, error
    assert message in error["Message"]
