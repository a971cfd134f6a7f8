"""S3 as a service on the harness's server: its buckets, its checks and its kinds of request."""

import dataclasses
import email.utils
import os
import re
import time
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path

from harness.http import Fault, Reply, Request, Server
from harness.s3 import bad_replies, errors
from harness.s3.bodies import receive
from harness.s3.bucket import Bucket
from harness.s3.changes import Change, Changes
from harness.s3.errors import S3Error
from harness.s3.operations import get_object, list_objects
from harness.s3.quirks import Quirks
from harness.s3.sessions import TOKEN_HEADER, Sessions
from harness.s3.signing import Credentials, verify

CHANGES = (
    *("PUT", "COPY", "DELETE", "BEGIN", "PART", "COPY_PART", "COMPLETE", "ABORT"),
    *("LIST_UPLOADS", "LIST_PARTS", "GET_TAGS"),
)
KINDS = ("GET", "HEAD", "LIST", "SESSION", *CHANGES)
# The hosts are those of botocore's botocore/data/s3/2006-03-01/endpoint-rule-set-1.json, and the
# copy source is that of CopyObjectRequest in service-2.json beside it.
BUCKET_HOST = re.compile(r"(.+?)\.(localhost|(s3|bucket\.vpce-|accesspoint\.vpce-).*\.amazonaws\.)")
OBJECT_ARN = re.compile(r"arn%3A[a-z-]+%3As3%3A[^%]+%3A(\d{12})%3Aaccesspoint/([^/]+)/object/(.*)")
IGNORED_HEADERS = {Fault.IGNORE_RANGE: "range", Fault.IGNORE_IF_MATCH: "if-match"}


class S3Server(Server):
    """Serves each subdirectory of `root` as a bucket, inside a `with` block.

    `anonymous`, `credentials`, `page_size`, `sorts_listings` and the fields of `quirks` may be
    changed while the server runs. `commits` has the objects that requests made or deleted, in
    order, and `uploads` the multipart uploads that are neither complete nor aborted, by id.
    In the log, a request's `kind` is one of KINDS, or the method of one that the server does not
    know. A listing's `key` is its prefix.
    """

    concurrent = True

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        latency: float = 0.0,
        anonymous: bool = False,
        certificate: Path | None = None,
        host: str = "127.0.0.1",
    ) -> None:
        super().__init__(certificate=certificate, host=host)
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.latency = latency
        self.anonymous = anonymous
        self.credentials = Credentials()
        self.authenticate: Callable[[Request], None] = lambda it: verify(
            it, self.credentials, self.quirks.clock_offset
        )
        self.sessions = Sessions()
        self.access_points: dict[str, str] = {}  # the bucket of each NAME-ACCOUNT
        self.page_size = 1000
        self.sorts_listings = True
        self._buckets: dict[str, Bucket] = {}
        self._certificate = certificate
        self.quirks = Quirks()
        self._changes = Changes(self.root, self.quirks, self._existing_bucket)
        self.commits = self._changes.commits
        self.uploads = self._changes.uploads

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self.uploads.clear()

    @property
    def env(self) -> dict[str, str]:
        """The variables that point an S3 client at this server."""
        trust = {"AWS_CA_BUNDLE": str(self._certificate)} if self._certificate else {}
        keys = {} if self.anonymous else self.credentials.env
        return {"AWS_ENDPOINT_URL": self.url, **trust, **keys}

    def put(self, bucket: str, key: str | bytes, data: bytes) -> None:
        """Takes any key, also one that no file could have."""
        self._bucket(bucket).put(os.fsencode(key), data)

    def get(self, bucket: str, key: str | bytes) -> bytes | None:
        found = self._bucket(bucket).open(os.fsencode(key))
        return Reply(200, {}, found[1], length=found[0].size).take_body() if found else None

    def metadata(self, bucket: str, key: str | bytes) -> dict[str, str]:
        """The headers that were kept from the object's upload, with names in lower case."""
        version = self._bucket(bucket).version(os.fsencode(key))
        assert version, f"there is no {key!r}"
        return version.headers

    def set_metadata(self, bucket: str, key: str, headers: dict[str, str]) -> None:
        self._bucket(bucket).set_headers(os.fsencode(key), headers)

    def uploads_to(self, bucket: str, key: str) -> list[str]:
        uploads = self.uploads.copy().items()
        return [name for name, upload in uploads if (upload.bucket, upload.key) == (bucket, key)]

    def has_parts(self, bucket: str, key: str, upload: str) -> bool:
        return upload in self.uploads_to(bucket, key) and bool(self.uploads[upload].parts)

    def delete(self, bucket: str, key: str | bytes) -> None:
        self._bucket(bucket).delete(os.fsencode(key))

    def count(self, kind: str | None = None) -> int:
        """Requests of one of KINDS since the last reset, or all of them."""
        if kind is None:
            return len(self.log)
        if kind.upper() not in KINDS:
            raise ValueError(f"{kind!r} is not one of {KINDS}")
        return sum(request.kind == kind.upper() for request in self.log)

    def data_bytes(self) -> int:
        """Bytes of objects sent since the last reset."""
        return sum(request.data_bytes for request in self.log)

    def reset(self) -> None:
        self.log.clear()
        self.commits.clear()

    def _bucket(self, name: str) -> Bucket:
        return self._buckets.get(name) or self._buckets.setdefault(name, Bucket(self.root / name))

    def _existing_bucket(self, name: str) -> Bucket:
        if name in ("", ".", "..") or not self._bucket(name).exists():
            raise S3Error(404, "NoSuchBucket", "there is no such bucket")
        return self._bucket(name)

    def classify(self, request: Request) -> None:
        bucket, key = _bucket_in_host(request), request.path[1:]
        if not bucket:
            bucket, _, key = key.partition("/")
        request.kind, request.bucket = (
            _kind_of(request, key),
            self.access_points.get(bucket, bucket),
        )
        is_listing = request.kind in ("LIST", "LIST_UPLOADS")
        request.key = request.query.get("prefix", "") if is_listing else key

    def read_body(self, request: Request, stream: BufferedReader) -> None:
        length = request.content_length
        if length or request.kind in CHANGES:
            damage = request.fault is Fault.CORRUPT and request.method == "PUT"
            file = self._changes.file_for(request, length)
            request.body_file = receive(stream, length, request.headers, file, damage=damage)

    def refusal(self, fault: Fault) -> Reply:
        return errors.refusal(fault)

    def amend(self, answer: Reply) -> None:
        if self.quirks.clock_offset:
            now = time.time() + self.quirks.clock_offset
            answer.headers["Date"] = email.utils.formatdate(now, usegmt=True)

    def answer(self, request: Request) -> Reply:
        kind, fault = request.kind, request.fault
        if fault is Fault.LATE_ERROR and kind in ("COPY", "COPY_PART", "COMPLETE"):
            return bad_replies.late_error()
        self._admit(request)
        bucket = self._existing_bucket(request.bucket)
        if kind == "SESSION":
            region, offset = self.credentials.region, self.quirks.clock_offset
            return self.sessions.create(request.bucket, region, offset)
        if source := OBJECT_ARN.fullmatch(request.headers.get("x-amz-copy-source", "")):
            original = f"{self.access_points[f'{source[2]}-{source[1]}']}/{source[3]}"
            request.headers["x-amz-copy-source"] = original
        if kind == "LIST":
            return self._list(request, bucket)
        if not request.key and kind != "LIST_UPLOADS":
            return Reply(200)
        if kind in CHANGES:
            change: Callable[[Change], Reply] = getattr(self._changes, kind.lower())
            return change(Change(request, bucket, request.key, request.body_file))
        if fault in IGNORED_HEADERS:  # only now, since the header may be signed
            request = dataclasses.replace(request, headers=request.headers.copy())
            request.headers.pop(IGNORED_HEADERS[fault], None)
        found = get_object(request, bucket, os.fsencode(request.key))
        return bad_replies.corrupted(found) if fault is Fault.CORRUPT and kind == "GET" else found

    def _list(self, request: Request, bucket: Bucket) -> Reply:
        if self.draw(request, Fault.EMPTY_PAGE):
            return bad_replies.empty_page(request)
        loops = request.fault is Fault.LOOPING_PAGE
        if loops:
            request.query.pop("continuation-token", None)
        page = list_objects(request, bucket, self.page_size, self.sorts_listings)
        return bad_replies.looping(page) if loops else page

    def _admit(self, request: Request) -> None:
        quirks, headers = self.quirks, request.headers
        if quirks.virtual_hosts_only and not _bucket_in_host(request):
            raise S3Error(403, "SecondLevelDomainForbidden", "use the virtual-host style")
        region = self.credentials.region
        if quirks.names_region_only_to_head and f"/{region}/" not in headers.get(
            "authorization", ""
        ):
            error = S3Error(301, "PermanentRedirect", "the bucket is elsewhere")
            if request.kind == "HEAD" and not request.key:
                error.reply.headers["x-amz-bucket-region"] = region
            raise error
        if TOKEN_HEADER in headers:
            self.sessions.verify(request, quirks.clock_offset)
        elif not self.anonymous or "authorization" in headers:
            self.authenticate(request)
        if quirks.requester_pays and headers.get("x-amz-request-payer") != "requester":
            raise S3Error(403, "AccessDenied", "the requester must pay")
        if request.kind not in KINDS or "transfer-encoding" in headers:
            raise S3Error(501, "NotImplemented", "this server does not know that request")
        is_listing = request.kind in ("LIST", "LIST_UPLOADS")
        if quirks.whole_prefixes_only and is_listing and request.key[-1:] not in "/":
            raise S3Error(400, "InvalidRequest", "a prefix must end in a slash")


def _bucket_in_host(request: Request) -> str:
    found = BUCKET_HOST.match(request.headers.get("host", ""))
    return found[1] if found else ""


def _kind_of(request: Request, key: str) -> str:
    method, copies = request.method, "x-amz-copy-source" in request.headers
    if method == "GET" and "tagging" in request.query:
        return "GET_TAGS"
    if method == "GET" and "session" in request.query:
        return "SESSION"
    if "uploadId" in request.query:
        part = "COPY_PART" if copies else "PART"
        return {"PUT": part, "POST": "COMPLETE", "DELETE": "ABORT", "GET": "LIST_PARTS"}.get(
            method, method
        )
    if "uploads" in request.query:
        return {"POST": "BEGIN", "GET": "LIST_UPLOADS"}.get(method, method)
    if method == "GET" and not key:
        return "LIST"
    return "COPY" if method == "PUT" and copies else method
