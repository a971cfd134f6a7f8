"""Azure Blob Storage, for one container. It has what Azurite lacks: a hierarchical namespace,
tokens that expire, checksums of ranges and copies by blocks.

What a copy takes over follows Azurite's `copyFromURL`. A file from the Data Lake API takes only Put
Blob: learn.microsoft.com/azure/storage/blobs/data-lake-storage-known-issues, and delta-io/delta#936
for the error."""

import hashlib
import io
import re
import time
from collections.abc import Callable
from email.utils import formatdate, parsedate_to_datetime
from pathlib import Path
from urllib.parse import parse_qsl, quote
from xml.sax.saxutils import escape

from harness.clouds.azure_signing import ACCOUNT, KEY, sas_signature, sas_time, shared_key
from harness.clouds.objects import Stored, page_of, parents_of, to_base64
from harness.clouds.tokens import TokenService
from harness.http import Fault, Reply, Request, Server, ranged_reply, reply

CONTAINER = "box"
BLOCKS_MAX = 50000
FOLDER = {"hdi_isfolder": "true"}
KEPT_HEADERS = ("x-ms-access-tier", "x-ms-encryption-scope")
PROPERTIES = (
    *("content-type", "content-encoding", "content-language", "content-disposition"),
    *("cache-control", "content-md5"),
)
COPY_MAX = 256 << 20
TAGS_HEADER_MAX = 2048
REFUSALS = {
    Fault.SLOW_DOWN: (503, "ServerBusy"),
    Fault.INTERNAL_ERROR: (500, "OperationTimedOut"),
    Fault.DENY: (403, "AuthorizationPermissionMismatch"),
}


def _xml_reply(status: int, document: str) -> Reply:
    body = '\ufeff<?xml version="1.0" encoding="utf-8"?>' + document
    return reply(status, body.encode(), {"Content-Type": "application/xml"})


class AzureError(Exception):
    def __init__(self, status: int, code: str, message: str = "") -> None:
        super().__init__(code)
        text = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
        self.reply = _xml_reply(status, text)
        self.reply.headers["x-ms-error-code"] = code


def refusal(fault: Fault) -> Reply:
    return AzureError(*REFUSALS[fault]).reply


def _md5(data: bytes) -> str:
    return to_base64(hashlib.md5(data, usedforsecurity=False).digest())


def _etag(stored: Stored) -> str:
    return f"0x{stored.version:X}"


def _validators(stored: Stored) -> dict[str, str]:
    return {"ETag": f'"{_etag(stored)}"', "Last-Modified": formatdate(stored.mtime, usegmt=True)}


def _properties_of(request: Request) -> dict[str, str]:
    given = {name: request.headers.get(f"x-ms-blob-{name}") for name in PROPERTIES}
    return {"content-type": "application/octet-stream"} | {n: v for n, v in given.items() if v}


def _metadata_of(request: Request) -> dict[str, str]:
    metadata = {
        name.removeprefix("x-ms-meta-"): value
        for name, value in request.headers.items()
        if name.startswith("x-ms-meta-")
    }
    if not all(name.isidentifier() for name in metadata):
        raise AzureError(400, "InvalidMetadata")
    return metadata


def _is_folder(stored: Stored) -> bool:
    return FOLDER.items() <= stored.metadata.items()


def _committed_blocks(stored: Stored) -> dict[str, bytes]:
    stream = io.BytesIO(stored.data)
    return {block: stream.read(size) for block, size in stored.blocks}


def _name_element(name: str) -> str:
    if re.search("[\x00-\x1f\ufffe\uffff]", name):
        return f'<Name Encoded="true">{quote(name, safe="")}</Name>'
    return f"<Name>{escape(name)}</Name>"


def _blob_element(key: str, stored: Stored, with_metadata: bool) -> str:
    metadata = "".join(f"<{name}>{escape(v)}</{name}>" for name, v in stored.metadata.items())
    return (
        f"<Blob>{_name_element(key)}<Properties>"
        f"<Last-Modified>{formatdate(stored.mtime, usegmt=True)}</Last-Modified>"
        f"<Etag>{_etag(stored)}</Etag><Content-Length>{len(stored.data)}</Content-Length>"
        f"</Properties>{f'<Metadata>{metadata}</Metadata>' if with_metadata else ''}</Blob>"
    )


class AzureServer(Server):
    """Takes the account's key, a SAS or one of `tokens`. These may be changed while it runs:
    `page_size`; `hierarchical`; `public`; `key`; `clock_lead`, in seconds; and `intercept`, which
    sees each request first, and may change it or answer it. `staged` has the uncommitted blocks."""

    def __init__(self, tokens: TokenService | None = None, certificate: Path | None = None) -> None:
        super().__init__(certificate=certificate)
        self.endpoint = f"{self.url}/{ACCOUNT}"
        self.tokens = tokens
        self.objects: dict[str, Stored] = {}
        self.staged: dict[str, dict[str, bytes]] = {}
        self.page_size = 5000
        self.hierarchical = False
        self.public = False
        self.key = KEY
        self.clock_lead = 0
        self.intercept: Callable[[Request], Reply | None] = lambda request: None

    def put(self, key: str, data: bytes, metadata: dict[str, str] | None = None) -> None:
        with self.lock:
            self._keep(key, Stored(data, metadata or {}))

    def refusal(self, fault: Fault) -> Reply:
        return refusal(fault)

    def answer(self, request: Request) -> Reply:
        try:
            return self.intercept(request) or self.serve(request)
        except AzureError as error:
            return error.reply

    def serve(self, request: Request) -> Reply:
        if "x-ms-version" not in request.headers:
            raise AzureError(400, "MissingRequiredHeader")
        self._authorize(request)
        key = self._key_of(request)
        if self.hierarchical and key.endswith("/"):
            raise AzureError(400, "InvalidUri")
        match request.method, request.query.get("comp"):
            case "GET", "list" if not key and request.query.get("restype") == "container":
                return self._list(request)
            case "GET", "blocklist" if request.query.get("blocklisttype") == "committed":
                return self._get_block_list(key)
            case "GET" | "HEAD", None:
                return self._get(request, key)
            case "GET", "tags":
                return self._get_tags(key)
            case "PUT", "properties":
                return self._set_properties(request, key)
            case "PUT", "metadata":
                return self._set_metadata(request, key)
            case "PUT", None if "x-ms-copy-source" in request.headers:
                return self._copy(request, key)
            case "PUT", None if request.headers.get("x-ms-blob-type") == "BlockBlob":
                return self._commit(request, key, self._body_of(request))
            case "PUT", "block":
                return self._put_block(request, key)
            case "PUT", "blocklist":
                return self._put_block_list(request, key)
            case "DELETE", None:
                return self._delete(request, key)
        raise AzureError(400, "InvalidQueryParameterValue")

    @staticmethod
    def _key_of(request: Request) -> str:
        container, _, key = request.path.removeprefix(f"/{ACCOUNT}")[1:].partition("/")
        if container != CONTAINER:
            raise AzureError(404, "ContainerNotFound")
        return key

    def _authorize(self, request: Request) -> None:
        """As Azure's do, its refusals quote the signature."""
        authorization, query = request.headers.get("authorization", ""), request.query
        reads = request.method in ("GET", "HEAD")
        if authorization.startswith("Bearer "):
            if not (self.tokens and self.tokens.accepts(authorization)):
                raise AzureError(401, "InvalidAuthenticationInfo", authorization)
        elif authorization:
            sent = parsedate_to_datetime(request.headers["x-ms-date"]).timestamp()
            if authorization != shared_key(request, self.key):
                raise AzureError(403, "AuthenticationFailed", authorization)
            if abs(time.time() + self.clock_lead - sent) > 900:
                error = AzureError(403, "AuthenticationFailed", "Request date header too old")
                error.reply.headers["Date"] = formatdate(time.time() + self.clock_lead, usegmt=True)
                raise error
        elif "sig" in query:
            resource = CONTAINER + (f"/{self._key_of(request)}" if query["sr"] == "b" else "")
            if query["sig"] != sas_signature(query, resource, self.key) or query["se"] < sas_time(
                0
            ):
                raise AzureError(403, "AuthenticationFailed", request.target)
            needed = "l" if query.get("comp") == "list" else "r" if reads else "w"
            has_tags = query.get("comp") == "tags" or "x-ms-tags" in request.headers
            if needed not in query["sp"] or (has_tags and "t" not in query["sp"]):
                raise AzureError(403, "AuthorizationPermissionMismatch", request.target)
        elif not (self.public and reads):
            raise AzureError(401, "NoAuthenticationInformation")

    def _keep(self, key: str, stored: Stored) -> None:
        self.objects[key] = stored
        self.staged.pop(key, None)
        for parent in parents_of(key) if self.hierarchical else ():
            self.objects.setdefault(parent, Stored(b"", FOLDER))

    def _find(self, key: str) -> Stored:
        if key not in self.objects:
            raise AzureError(404, "BlobNotFound")
        return self.objects[key]

    def _check_conditions(self, request: Request, key: str) -> None:
        stored = self.objects.get(key)
        if request.headers.get("if-match") not in (None, stored and f'"{_etag(stored)}"'):
            raise AzureError(412, "ConditionNotMet")
        if request.headers.get("if-none-match") == "*" and stored:
            raise AzureError(409, "BlobAlreadyExists")

    def _list(self, request: Request) -> Reply:
        """In a hierarchical namespace, a listing with a delimiter has folders as prefixes alone."""
        query = request.query
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
        keys = [
            f"{key}/" if self.hierarchical and delimiter and _is_folder(stored) else key
            for key, stored in self.objects.items()
            if key.startswith(prefix)
        ]
        size = min(int(query.get("maxresults", 5000)), self.page_size)
        size = 0 if self.draw(request, Fault.EMPTY_PAGE) else size
        page = page_of(keys, prefix, delimiter, query.get("marker", ""), size)
        with_metadata = query.get("include") == "metadata"
        elements = [_blob_element(key, self.objects[key], with_metadata) for key in page.keys]
        elements += [f"<BlobPrefix>{_name_element(name)}</BlobPrefix>" for name in page.prefixes]
        return _xml_reply(
            200,
            f'<EnumerationResults ContainerName="{CONTAINER}"><Blobs>{"".join(elements)}</Blobs>'
            f"<NextMarker>{page.cursor}</NextMarker></EnumerationResults>",
        )

    def _get(self, request: Request, key: str) -> Reply:
        stored = self._find(key)
        self._check_conditions(request, key)
        if request.method == "GET" and stored.properties.get("x-ms-access-tier") == "Archive":
            raise AzureError(409, "BlobArchived")
        metadata = {f"x-ms-meta-{name}": value for name, value in stored.metadata.items()}
        headers = {**_validators(stored), **metadata}
        shown = PROPERTIES if request.method == "HEAD" else PROPERTIES[:-1]
        headers |= {name.title(): v for name, v in stored.properties.items() if name in shown}
        headers |= {"x-ms-tag-count": str(len(stored.tags))} if stored.tags else {}
        answer = ranged_reply(request.headers.get("range"), stored.data, headers)
        if answer.status == 416:
            raise AzureError(416, "InvalidRange")
        if request.headers.get("x-ms-range-get-content-md5") == "true":
            if answer.status != 206 or answer.length > 4 << 20:
                raise AzureError(400, "OutOfRangeInput")
            answer.headers["Content-MD5"] = _md5(stored.data[answer.offset :][: answer.length])
        return answer

    @staticmethod
    def _body_of(request: Request) -> bytes:
        if "content-length" not in request.headers:
            raise AzureError(411, "MissingContentLengthHeader")
        if request.headers.get("content-md5") not in (None, _md5(request.body)):
            raise AzureError(400, "Md5Mismatch")
        return request.body

    def _source(self, request: Request) -> Stored:
        """The source is read with credentials of its own: the request's do not count."""
        target = request.headers["x-ms-copy-source"].removeprefix(self.url)
        bearer = request.headers.get("x-ms-copy-source-authorization", "")
        read = Request("GET", target, {"authorization": bearer})
        try:
            self._authorize(read)
            stored = self._find(self._key_of(read))
        except AzureError as error:
            raise AzureError(error.reply.status, "CannotVerifyCopySource", target) from None
        if request.headers.get("x-ms-source-if-match") not in (None, f'"{_etag(stored)}"'):
            raise AzureError(412, "SourceConditionNotMet")
        return stored

    def _source_bytes(self, request: Request) -> bytes:
        data = self._source(request).data
        part = ranged_reply(request.headers.get("x-ms-source-range"), data, {})
        return data[part.offset : part.offset + part.length]

    def _copy(self, request: Request, key: str) -> Reply:
        source = self._source(request)
        if request.headers.get("x-ms-blob-type") == "BlockBlob":
            return self._commit(request, key, source.data)
        if request.headers.get("x-ms-requires-sync") != "true":
            raise AzureError(501, "NotImplemented")
        if len(source.data) > COPY_MAX:
            raise AzureError(409, "CannotVerifyCopySource")
        self._refuse_if_from_dfs(key)
        answer = self._commit(request, key, source.data, status=202)
        self.objects[key].properties |= {
            n: v for n, v in source.properties.items() if n in PROPERTIES
        }
        return answer

    def _refuse_if_from_dfs(self, key: str) -> None:
        if key in self.objects and self.objects[key].is_from_dfs:
            raise AzureError(409, "BlobOperationNotSupported")

    def _get_tags(self, key: str) -> Reply:
        tags = "".join(
            f"<Tag><Key>{escape(name)}</Key><Value>{escape(value)}</Value></Tag>"
            for name, value in self._find(key).tags.items()
        )
        return _xml_reply(200, f"<Tags><TagSet>{tags}</TagSet></Tags>")

    def _set_properties(self, request: Request, key: str) -> Reply:
        """A property that the request leaves out is cleared."""
        stored = self._find(key)
        self._check_conditions(request, key)
        others = {name: v for name, v in stored.properties.items() if name not in PROPERTIES}
        stored.properties, stored.version = others | _properties_of(request), Stored(b"").version
        return reply(200, b"", _validators(stored))

    def _set_metadata(self, request: Request, key: str) -> Reply:
        stored = self._find(key)
        self._check_conditions(request, key)
        stored.metadata, stored.version = _metadata_of(request), Stored(b"").version
        stored.mtime = Stored(b"").mtime
        return reply(200, b"", _validators(stored))

    def _commit(self, request: Request, key: str, data: bytes, status: int = 201) -> Reply:
        self._check_conditions(request, key)
        metadata = _metadata_of(request)
        kept = {name: request.headers[name] for name in KEPT_HEADERS if name in request.headers}
        if len(request.headers.get("x-ms-tags", "")) > TAGS_HEADER_MAX:
            raise AzureError(400, "InvalidHeaderValue")
        tags = dict(parse_qsl(request.headers.get("x-ms-tags", ""), keep_blank_values=True))
        self._keep(key, Stored(data, metadata, kept | _properties_of(request), tags=tags))
        copied = {"x-ms-copy-status": "success"} if status == 202 else {}
        return reply(status, b"", {**_validators(self.objects[key]), **copied})

    def _put_block(self, request: Request, key: str) -> Reply:
        self._refuse_if_from_dfs(key)
        block = request.query["blockid"]
        if not re.fullmatch(r"([\w+/=]{4}){1,22}", block):
            raise AzureError(400, "InvalidQueryParameterValue")
        if any(len(other) != len(block) for other in self.staged.get(key, ())):
            raise AzureError(400, "InvalidBlobOrBlock")
        copies = "x-ms-copy-source" in request.headers
        data = self._source_bytes(request) if copies else self._body_of(request)
        self.staged.setdefault(key, {})[block] = data
        return reply(201)

    def _put_block_list(self, request: Request, key: str) -> Reply:
        listed = re.findall("<(Latest|Committed)>(.*?)</", self._body_of(request).decode())
        self._check_conditions(request, key)
        self._refuse_if_from_dfs(key)
        committed = _committed_blocks(self.objects.get(key, Stored(b"")))
        known = {"Committed": committed, "Latest": committed | self.staged.get(key, {})}
        if len(listed) > BLOCKS_MAX:
            raise AzureError(400, "BlockListTooLong")
        if any(block not in known[kind] for kind, block in listed):
            raise AzureError(400, "InvalidBlockList")
        answer = self._commit(request, key, b"".join(known[kind][block] for kind, block in listed))
        self.objects[key].blocks = [(block, len(known[kind][block])) for kind, block in listed]
        return answer

    def _get_block_list(self, key: str) -> Reply:
        blocks = "".join(
            f"<Block><Name>{block}</Name><Size>{size}</Size></Block>"
            for block, size in self._find(key).blocks
        )
        return _xml_reply(
            200, f"<BlockList><CommittedBlocks>{blocks}</CommittedBlocks></BlockList>"
        )

    def _delete(self, request: Request, key: str) -> Reply:
        self._find(key)
        self._check_conditions(request, key)
        if self.hierarchical and any(other.startswith(f"{key}/") for other in self.objects):
            raise AzureError(409, "DirectoryIsNotEmpty")
        del self.objects[key]
        return reply(202)
