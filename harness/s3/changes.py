"""PutObject, CopyObject, DeleteObject and multipart uploads, answered as S3 answers them."""

import base64
import contextlib
import hashlib
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO
from urllib.parse import parse_qsl, quote_plus, unquote_to_bytes
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from harness.http import Reply, Request
from harness.s3.bodies import Body
from harness.s3.bucket import Bucket, Version
from harness.s3.errors import S3Error, xml_reply
from harness.s3.operations import TAGS
from harness.s3.quirks import Quirks

PART_MIN = 5 << 20
REQUEST_MAX = 5 << 30
PARTS_MAX = 10000
METADATA_MAX = 2048
CRC32C = "x-amz-checksum-crc32c"
KEPT_HEADERS = (
    *("x-amz-meta-", "x-amz-server-side-encryption", "x-amz-storage-class"),
    *("content-type", "content-encoding", "content-disposition", "content-language"),
    *("cache-control", "expires"),
)


@dataclass(frozen=True)
class Commit:
    """An object that appeared or went."""

    kind: str  # PUT, COPY, COMPLETE or DELETE
    bucket: str
    key: str
    size: int


@dataclass
class Upload:
    bucket: str
    key: str
    headers: dict[str, str]  # of the request that began it
    parts: dict[int, tuple[str, Body]] = field(default_factory=dict)  # each with its ETag
    # Parts of one size go straight to their places in one file, which then needs no joining.
    shared: Body | None = None
    stride: int = 0
    placed: set[int] = field(default_factory=set)


@dataclass
class Change:
    request: Request
    bucket: Bucket
    key: str
    body: Body


def _document(root: str, content: str = "", **fields: str) -> Reply:
    elements = "".join(f"<{name}>{text}</{name}>" for name, text in fields.items())
    return xml_reply(200, f"<{root}>{elements}{content}</{root}>")


def _kept(headers: dict[str, str]) -> dict[str, str]:
    kept = {
        name: value
        for name, value in headers.items()
        if name.startswith(KEPT_HEADERS) or name == TAGS
    }
    own = "".join(name + value for name, value in kept.items() if name.startswith("x-amz-meta-"))
    if len(own.replace("x-amz-meta-", "")) > METADATA_MAX:
        raise S3Error(400, "MetadataTooLarge", "user metadata holds at most 2 KB")
    return kept


def _etag(body: Body) -> str:
    """An MD5 for the clients that sent one, and compare. To make it for the rest would be slow."""
    return body.md5.hex() if body.md5 else secrets.token_hex(16)


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())


class Changes:
    """Has a method for each kind of request, named like it."""

    def __init__(self, spool: Path, quirks: Quirks, bucket_named: Callable[[str], Bucket]) -> None:
        self.commits: list[Commit] = []
        self.uploads: dict[str, Upload] = {}
        self._spool = spool
        self._lock = threading.Lock()
        self._quirks = quirks
        self._bucket_named = bucket_named

    def file_for(self, request: Request, length: int) -> Body:
        """Where a request's body is to go."""
        upload = self.uploads.get(request.query.get("uploadId", ""))
        number = int(request.query.get("partNumber", "0"))
        if upload and 1 <= number <= PARTS_MAX and length >= PART_MIN:
            with self._lock:
                upload.shared = upload.shared or Body.new(self._spool)
                upload.stride = upload.stride or length
                if length == upload.stride and number not in upload.placed:
                    upload.placed.add(number)
                    return upload.shared.slot((number - 1) * length)
        return Body.new(self._spool)

    def put(self, change: Change) -> Reply:
        sums = self._check_body(change)
        version = self._commit(
            "PUT", change, change.body, _etag(change.body), change.request.headers, sums
        )
        return Reply(200, {"ETag": f'"{version.etag}"', **sums})

    def copy(self, change: Change) -> Reply:
        """Metadata and tags each have a directive, as in botocore's model of CopyObject."""
        body, original = self._copy_of(change.request)
        sent = change.request.headers
        metadata, tags = (
            sent if sent.get(f"x-amz-{what}-directive") == "REPLACE" else original.headers
            for what in ("metadata", "tagging")
        )
        headers = {name: value for name, value in metadata.items() if name != TAGS}
        headers |= {TAGS: tags[TAGS]} if TAGS in tags else {}
        is_in_place = change.bucket.version(os.fsencode(change.key)) == original
        etag = original.etag if is_in_place and "-" not in original.etag else _etag(body)
        version = self._commit("COPY", change, body, etag, headers, {})
        return _document("CopyObjectResult", ETag=f'"{version.etag}"', LastModified=_now())

    def get_tags(self, change: Change) -> Reply:
        if not (version := change.bucket.version(os.fsencode(change.key))):
            raise S3Error(404, "NoSuchKey", "there is no such key")
        tags = "".join(
            f"<Tag><Key>{escape(key)}</Key><Value>{escape(value)}</Value></Tag>"
            for key, value in parse_qsl(version.headers.get(TAGS, ""), keep_blank_values=True)
        )
        return _document("Tagging", TagSet=tags)

    def delete(self, change: Change) -> Reply:
        with change.bucket.lock:
            self._test_conditions(change)
            if change.bucket.version(os.fsencode(change.key)):
                change.bucket.delete(os.fsencode(change.key))
                self.commits.append(Commit("DELETE", change.bucket.name, change.key, 0))
        return Reply(204)

    def begin(self, change: Change) -> Reply:
        if (
            "x-amz-checksum-algorithm" in change.request.headers
            and self._quirks.crc32c == "refused"
        ):
            raise S3Error(501, "NotImplemented", "a header is not implemented")
        upload_id = secrets.token_urlsafe(12)  # s3fs does not encode it
        self.uploads[upload_id] = Upload(change.bucket.name, change.key, change.request.headers)
        return _document("InitiateMultipartUploadResult", UploadId=upload_id)

    def part(self, change: Change) -> Reply:
        sums = self._check_body(change)
        if self._has_checksums(self._upload(change)) != bool(sums):
            raise S3Error(
                400, "InvalidRequest", "the part and its upload differ in their algorithm"
            )
        return Reply(200, {"ETag": f'"{self._add_part(change, change.body)}"', **sums})

    def copy_part(self, change: Change) -> Reply:
        is_conditional = "x-amz-copy-source-if-match" in change.request.headers
        if self._quirks.copies_no_parts:
            raise S3Error(400, "NotImplemented", "a header is not implemented")
        if is_conditional and self._quirks.refuses_conditions_on_copied_parts:
            raise S3Error(501, "NotImplemented", "a header is not implemented")
        etag = self._add_part(change, self._copy_of(change.request)[0])
        return _document("CopyPartResult", ETag=f'"{etag}"', LastModified=_now())

    def complete(self, change: Change) -> Reply:
        upload = self._upload(change)
        etags, parts = zip(*self._listed_parts(change, upload), strict=True)
        sizes = [part.size for part in parts]
        if any(size < PART_MIN for size in sizes[:-1]):
            raise S3Error(400, "EntityTooSmall", "a part before the last is too small")
        if self._quirks.equal_parts and (len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0]):
            raise S3Error(400, "InvalidPart", "all parts but the last must have one size")
        whole = self._join(upload, parts)
        digest = hashlib.md5(bytes.fromhex("".join(etags)), usedforsecurity=False).hexdigest()
        with change.bucket.lock:
            self._upload(change)
            etag = self._commit(
                "COMPLETE", change, whole, f"{digest}-{len(parts)}", upload.headers, {}
            ).etag
            del self.uploads[_upload_id(change.request)]
        quoted = "" if self._quirks.completes_without_etag else f'"{etag}"'
        return _document("CompleteMultipartUploadResult", ETag=quoted)

    def abort(self, change: Change) -> Reply:
        with change.bucket.lock:
            self._upload(change)
            del self.uploads[_upload_id(change.request)]
        return Reply(204)

    def list_uploads(self, change: Change) -> Reply:
        prefix = change.request.query.get("prefix", "")
        listed = "".join(
            f"<Upload><Key>{quote_plus(os.fsencode(upload.key), '/')}</Key>"
            f"<UploadId>{upload_id}</UploadId></Upload>"
            for upload_id, upload in self.uploads.copy().items()
            if upload.bucket == change.bucket.name and upload.key.startswith(prefix)
        )
        return _document(
            "ListMultipartUploadsResult", listed, EncodingType="url", IsTruncated="false"
        )

    def list_parts(self, change: Change) -> Reply:
        listed = "".join(
            f'<Part><PartNumber>{number}</PartNumber><ETag>"{etag}"</ETag><Size>{body.size}</Size></Part>'
            for number, (etag, body) in sorted(self._upload(change).parts.copy().items())
        )
        return _document("ListPartsResult", listed, IsTruncated="false")

    def _join(self, upload: Upload, parts: tuple[Body, ...]) -> Body:
        placed = len(upload.placed)
        in_place = [part.start for part in parts[:placed]] == [
            i * upload.stride for i in range(placed)
        ]
        if upload.shared and in_place:
            whole = upload.shared.slot(0)
            whole.size, parts = placed * upload.stride, parts[placed:]
            os.ftruncate(whole.file.fileno(), whole.size)
        else:
            whole = Body.new(self._spool)
        for part in parts:
            whole.append(part.file, part.start or 0, part.size)
        return whole

    def _has_checksums(self, upload: Upload) -> bool:
        asked = upload.headers.get("x-amz-checksum-algorithm") == "CRC32C"
        return asked and self._quirks.crc32c == "checked"

    def _check_body(self, change: Change) -> dict[str, str]:
        """Returns the headers that say what was checked."""
        headers, body = change.request.headers, change.body
        if body.size > REQUEST_MAX:
            raise S3Error(400, "EntityTooLarge", "one request holds at most 5 GiB")
        if body.md5 and self._quirks.whole_prefixes_only:
            # botocore's model says of ContentMD5 that directory buckets do not support it.
            raise S3Error(501, "NotImplemented", "a header is not implemented")
        if body.md5 and base64.b64encode(body.md5).decode() != headers["content-md5"]:
            raise S3Error(400, "BadDigest", "the MD5 is not that of the body")
        if not body.crc32c or self._quirks.crc32c == "ignored":
            return {}
        if self._quirks.crc32c == "refused":
            raise S3Error(501, "NotImplemented", "a header is not implemented")
        if body.crc32c != headers[CRC32C]:
            raise S3Error(400, "BadDigest", "the CRC32C is not that of the body")
        return {CRC32C: body.crc32c}

    def _test_conditions(self, change: Change) -> None:
        headers, style = change.request.headers, self._quirks.conditions
        there = change.bucket.version(os.fsencode(change.key))
        if change.request.kind == "COPY" and self._quirks.copies_take_cloudflare_conditions:
            own = "cf-copy-destination-"
            headers = {name.removeprefix(own): headers[name] for name in headers if own in name}
        if change.request.kind == "COMPLETE" and self._quirks.refuses_conditions_on_commits:
            style = "refused"
        elif style == "refused" and there and headers.get("x-oss-forbid-overwrite") == "true":
            raise S3Error(409, "FileAlreadyExists", "the object may not be overwritten")
        if style == "ignored" or not headers.keys() & {"if-match", "if-none-match"}:
            return
        if style == "refused":
            raise S3Error(501, "NotImplemented", "a header is not implemented")
        if "if-none-match" in headers:
            holds = not there
        elif not there:
            raise S3Error(404, "NoSuchKey", "there is no such key")
        else:
            holds = there.etag == headers["if-match"].strip("" if style == "bare" else '"')
        if not holds:
            raise S3Error(412, "PreconditionFailed", "a condition does not hold")

    def _commit(
        self,
        kind: str,
        change: Change,
        body: Body,
        etag: str,
        headers: dict[str, str],
        sums: dict[str, str],
    ) -> Version:
        with change.bucket.lock:
            self._test_conditions(change)
            version = change.bucket.adopt(
                os.fsencode(change.key), body, etag, _kept(headers) | sums
            )
            self.commits.append(Commit(kind, change.bucket.name, change.key, body.size))
        return version

    @contextlib.contextmanager
    def _original(self, request: Request) -> Iterator[tuple[Version, bytes | BinaryIO]]:
        bucket, _, key = (
            unquote_to_bytes(request.headers["x-amz-copy-source"]).lstrip(b"/").partition(b"/")
        )
        found = self._bucket_named(os.fsdecode(bucket)).open(key)
        if not found:
            raise S3Error(404, "NoSuchKey", "there is no such key")
        try:
            yield found
        finally:
            if not isinstance(found[1], bytes):
                found[1].close()

    def _copy_of(self, request: Request) -> tuple[Body, Version]:
        with self._original(request) as (version, content):
            wanted = request.headers.get("x-amz-copy-source-if-match", version.etag)
            if wanted.strip('"') != version.etag:
                raise S3Error(412, "PreconditionFailed", "the original has another ETag")
            span = re.fullmatch(
                r"bytes=(\d+)-(\d+)", request.headers.get("x-amz-copy-source-range", "")
            )
            first, end = (int(span[1]), int(span[2]) + 1) if span else (0, version.size)
            if end > version.size or end - first > REQUEST_MAX:
                raise S3Error(400, "InvalidRequest", "the range is past the end, or over 5 GiB")
            body = Body.new(self._spool)
            body.append(content, first, end - first)
        return body, version

    def _upload(self, change: Change) -> Upload:
        upload = self.uploads.get(_upload_id(change.request))
        if not upload or (upload.bucket, upload.key) != (change.bucket.name, change.key):
            raise S3Error(404, "NoSuchUpload", "there is no such upload")
        return upload

    def _add_part(self, change: Change, body: Body) -> str:
        number = int(change.request.query.get("partNumber", "0"))
        if not 1 <= number <= PARTS_MAX:
            raise S3Error(400, "InvalidArgument", "the part's number is out of range")
        etag = _etag(body)
        self._upload(change).parts[number] = (etag, body)
        return etag

    def _listed_parts(self, change: Change, upload: Upload) -> Iterator[tuple[str, Body]]:
        listed = ElementTree.fromstring(change.body.read()).findall("{*}Part")
        numbers = [int(part.findtext("{*}PartNumber", "0")) for part in listed]
        if not numbers or numbers != sorted(set(numbers)):
            raise S3Error(400, "InvalidPartOrder", "the parts are not in rising order")
        for number, part in zip(numbers, listed, strict=True):
            found = upload.parts.get(number)
            if not found or part.findtext("{*}ETag", "").strip('"') != found[0]:
                raise S3Error(400, "InvalidPart", "a part is missing, or has another ETag")
            if (
                self._has_checksums(upload)
                and part.findtext("{*}ChecksumCRC32C") != found[1].crc32c
            ):
                raise S3Error(400, "InvalidRequest", "the list lacks a part's CRC32C")
            yield found


def _upload_id(request: Request) -> str:
    return request.query["uploadId"]
