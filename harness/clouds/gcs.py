"""Google Cloud Storage's JSON API, for one bucket."""

import gzip
import json
import re
import time
from collections.abc import Callable
from email.utils import formatdate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from harness.clouds.objects import Stored, page_of, parents_of
from harness.clouds.tokens import TokenService
from harness.http import Fault, Reply, Request, Server, json_reply, ranged_reply, reply
from harness.s3.bodies import crc32c, crc_text

BUCKET = "bucket"
COMPOSE_MAX = 32
REWRITE_STEP = 1 << 20
PROPERTIES = (
    *("contentType", "contentEncoding", "contentLanguage", "contentDisposition"),
    *("cacheControl", "customTime"),
)
REFUSALS = {
    Fault.SLOW_DOWN: (429, "rateLimitExceeded"),
    Fault.INTERNAL_ERROR: (503, "backendError"),
    Fault.DENY: (403, "forbidden"),
}


class GcsError(Exception):
    def __init__(self, status: int, reason: str, message: str = "") -> None:
        super().__init__(reason)
        detail = {"domain": "global", "reason": reason, "message": message or reason}
        error = {"code": status, "message": detail["message"], "errors": [detail]}
        self.reply = json_reply(status, {"error": error})


class GcsServer(Server):
    """With `tokens`, it wants one of theirs. These may be changed while it runs: `page_size`;
    `folders`, a set if the bucket is hierarchical; `payer`, the project that a request must offer
    to bill; `write_gap`, the seconds for which a name takes no second write; `zonal`; and
    `intercept`, which sees each request first, and may change it or answer it."""

    def __init__(self, tokens: TokenService | None = None, certificate: Path | None = None) -> None:
        super().__init__(certificate=certificate)
        self.tokens = tokens
        self.objects: dict[str, Stored] = {}
        self.page_size = 1000
        self.folders: set[str] | None = None
        self.payer: str | None = None
        self.write_gap = 0.0
        self.zonal = False
        self._written: dict[str, float] = {}
        self.intercept: Callable[[Request], Reply | None] = lambda request: None

    def put(self, key: str, data: bytes, **properties: str) -> None:
        with self.lock:
            self._keep(key, Stored(data, properties=properties))

    def refusal(self, fault: Fault) -> Reply:
        return GcsError(*REFUSALS[fault]).reply

    def answer(self, request: Request) -> Reply:
        try:
            return self.intercept(request) or self.serve(request)
        except GcsError as error:
            return error.reply

    def serve(self, request: Request) -> Reply:
        if self.tokens and not self.tokens.accepts(request.headers.get("authorization", "")):
            raise GcsError(401, "authError" if "authorization" in request.headers else "required")
        if self.payer and request.query.get("userProject") != self.payer:
            message = "Bucket is a requester pays bucket but no user project provided."
            raise GcsError(400, "required", message)
        match = re.fullmatch(r"(/download|/upload|)/storage/v1/b/([^/]+)/(.*)", request.raw_path)
        if not match:
            return reply(404, b"Not Found")
        if match[2] != BUCKET:
            if match[1] == "/download":
                return reply(404, b"The specified bucket does not exist.")
            raise GcsError(404, "notFound", "The specified bucket does not exist.")
        match [request.method, match[1], *map(unquote, match[3].split("/"))]:
            case ["GET", "", "o"]:
                return self._list(request)
            case ["GET", "", "o", key]:
                return self._describe(request, key, self._find(key))
            case ["GET", "/download", "o", key] if request.query.get("alt") == "media":
                return self._download(request, key)
            case ["POST", "/upload", "o"] if request.query.get("uploadType") == "multipart":
                return self._upload(request)
            case ["POST", "", "o", key, "compose"]:
                return self._compose(request, key)
            case ["POST", "", "o", source, "rewriteTo", "b", "bucket", "o", key]:
                return self._rewrite(request, source, key)
            case ["PATCH", "", "o", key]:
                return self._patch(request, key)
            case ["DELETE", "", "o", key]:
                self._find(key)
                self._check_generation(request, key)
                self._check_rate(key)
                del self.objects[key]
                return reply(204)
            case ["DELETE", "", "folders", name]:
                return self._delete_folder(name)
        return reply(404, b"Not Found")

    def _find(self, key: str, generation: str | None = None) -> Stored:
        stored = self.objects.get(key)
        if not stored or generation not in (None, str(stored.version)):
            raise GcsError(404, "notFound", f"No such object: {BUCKET}/{key}")
        return stored

    def _check_generation(
        self, request: Request, key: str, name: str = "ifGenerationMatch"
    ) -> None:
        wanted = request.query.get(name)
        if wanted is not None and not wanted.isdigit():
            raise GcsError(400, "invalidParameter")
        if wanted and int(wanted) != (self.objects[key].version if key in self.objects else 0):
            raise GcsError(412, "conditionNotMet")

    def _check_rate(self, key: str) -> None:
        """The limit is that of cloud.google.com/storage/quotas#objects, with the reply that
        trinodb/trino#19943 shows. Google lets a short burst through, and this does not."""
        if key in self._written and time.monotonic() < self._written[key] + self.write_gap:
            cause = "exceeded the rate limit for object mutation operations"
            raise GcsError(429, "rateLimitExceeded", f"The object {BUCKET}/{key} {cause}.")
        self._written[key] = time.monotonic()

    def _refuse_if_zonal(self, message: str) -> None:
        """The JSON API only reads a zonal bucket: docs.cloud.google.com/storage/docs/rapid/
        rapid-bucket. That page gives no errors, so these are the ones that users report."""
        if self.zonal:
            raise GcsError(400, "invalid", message)

    def _keep(self, key: str, stored: Stored) -> None:
        self.objects[key] = stored
        if self.folders is not None:
            self.folders.update(f"{parent}/" for parent in parents_of(key))

    @staticmethod
    def _resource(request: Request, key: str, stored: Stored) -> dict[str, Any]:
        created = time.strftime("%Y-%m-%dT%H:%M:%S.123Z", time.gmtime(stored.mtime))
        whole: dict[str, Any] = {
            "name": key,
            "size": str(len(stored.data)),
            "generation": str(stored.version),
            "etag": "not the version",
            "timeCreated": created,
            "updated": stored.properties.get("updated", created),
            **{name: value for name, value in stored.properties.items() if name in PROPERTIES},
            **({"metadata": stored.metadata} if stored.metadata else {}),
        }
        wanted = re.findall(r"\w+", request.query.get("fields", ""))
        if "crc32c" in wanted:
            whole["crc32c"] = crc_text(crc32c(stored.data))
        return {name: value for name, value in whole.items() if name in wanted or not wanted}

    def _describe(self, request: Request, key: str, stored: Stored) -> Reply:
        return json_reply(200, self._resource(request, key, stored))

    def _patch(self, request: Request, key: str) -> Reply:
        """The generation stays. Keys are merged into the metadata, and a null removes one."""
        stored = self._find(key)
        self._check_generation(request, key)
        merged = stored.metadata | self._json_of(request)["metadata"]
        stored.metadata = {name: value for name, value in merged.items() if value is not None}
        return self._describe(request, key, stored)

    def _list(self, request: Request) -> Reply:
        query = request.query
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
        keys = set(self.objects)
        if query.get("includeFoldersAsPrefixes") == "true":
            if delimiter != "/":
                raise GcsError(400, "invalid", "includeFoldersAsPrefixes needs a delimiter")
            keys |= (self.folders or set()) - {prefix}
        keys = {key for key in keys if key >= query.get("startOffset", "")}
        size = min(int(query.get("maxResults", 1000)), self.page_size)
        size = 0 if self.draw(request, Fault.EMPTY_PAGE) else size
        page = page_of(keys, prefix, delimiter, query.get("pageToken", ""), size)
        whole = {
            "kind": "storage#objects",
            "nextPageToken": page.cursor,
            "prefixes": page.prefixes,
            "items": [self._resource(request, key, self.objects[key]) for key in page.keys],
        }
        wanted = re.findall(r"\w+", query.get("fields", "")) or whole
        return json_reply(200, {name: v for name, v in whole.items() if v and name in wanted})

    def _download(self, request: Request, key: str) -> Reply:
        """Its errors are plain text."""
        if key not in self.objects:
            return reply(404, f"No such object: {BUCKET}/{key}".encode())
        self._check_generation(request, key)
        stored = self.objects[key]
        encoding = stored.properties.get("contentEncoding", "identity")
        if "crc32c" not in stored.properties:
            stored.properties["crc32c"] = crc_text(crc32c(stored.data))
        headers = {
            "ETag": "CKih16GjycICEAE=",
            "Last-Modified": formatdate(stored.mtime, usegmt=True),
            "x-goog-generation": str(stored.version),
            "x-goog-hash": f"crc32c={stored.properties['crc32c']},md5=bm90IGFuIE1ENQ==",
            "x-goog-stored-content-encoding": encoding,
            "x-goog-stored-content-length": str(len(stored.data)),
        }
        if encoding == "gzip":
            compressed_twice = stored.properties.get("contentType") == "application/gzip"
            if compressed_twice or "gzip" not in request.headers.get("accept-encoding", ""):
                return reply(200, gzip.decompress(stored.data), headers)
            headers["Content-Encoding"] = "gzip"
        return ranged_reply(request.headers.get("range"), stored.data, headers)

    def _create(self, request: Request, key: str, data: bytes, resource: dict[str, Any]) -> Stored:
        if re.search(r"[\r\n]", key) or not 0 < len(key.encode()) <= 1024:
            raise GcsError(400, "invalid", "Disallowed characters in the object's name.")
        if "crc32c" in resource and resource["crc32c"] != crc_text(crc32c(data)):
            raise GcsError(400, "invalid", "Provided CRC32C doesn't match calculated CRC32C.")
        self._check_generation(request, key)
        self._check_rate(key)
        kms = "destinationKmsKeyName" if "/rewriteTo/" in request.raw_path else "kmsKeyName"
        properties = {name: value for name, value in resource.items() if isinstance(value, str)}
        properties |= {"kmsKeyName": request.query[kms]} if kms in request.query else {}
        self._keep(key, Stored(data, resource.get("metadata", {}), properties))
        return self.objects[key]

    def _upload(self, request: Request) -> Reply:
        self._refuse_if_zonal("This bucket requires appendable objects.")
        boundary = request.headers["content-type"].removeprefix("multipart/related; boundary=")
        parts = (b"\r\n" + request.body).split(f"\r\n--{boundary}".encode())
        if len(parts) != 4 or not parts[3].startswith(b"--"):
            raise GcsError(400, "invalid", "The body must have exactly two parts.")
        description, data = (part.partition(b"\r\n\r\n")[2] for part in parts[1:3])
        resource = json.loads(description)
        if f"Content-Type: {resource['contentType']}\r\n".encode() not in parts[2][:1024]:
            raise GcsError(400, "invalid", "The type of the media is not that of the metadata.")
        key = request.query.get("name") or resource["name"]
        return self._describe(request, key, self._create(request, key, data, resource))

    def _compose(self, request: Request, key: str) -> Reply:
        asked = self._json_of(request)
        sources = asked["sourceObjects"]
        if not 0 < len(sources) <= COMPOSE_MAX:
            raise GcsError(400, "invalid", "The number of source components is out of range.")
        found = [self._find(each["name"], each.get("generation")) for each in sources]
        if len({each.properties.get("storageClass", "STANDARD") for each in found}) > 1:
            raise GcsError(400, "invalid", "The source objects must have one storage class.")
        data = b"".join(each.data for each in found)
        made = self._create(request, key, data, asked["destination"])
        for each in sources if asked.get("deleteSourceObjects") else ():
            del self.objects[each["name"]]
        return self._describe(request, key, made)

    def _rewrite(self, request: Request, source: str, key: str) -> Reply:
        """A body with any field in it replaces all of the source's: docs.cloud.google.com/storage/
        docs/json_api/v1/objects/rewrite."""
        self._refuse_if_zonal("Rapid storage class objects do not support rewrite")
        stored = self._find(source, request.query.get("sourceGeneration"))
        self._check_generation(request, source, "ifSourceGenerationMatch")
        done = int(request.query.get("rewriteToken", "+0")[1:]) + REWRITE_STEP
        progress = {"totalBytesRewritten": str(min(done, len(stored.data)))}
        if done < len(stored.data):
            return json_reply(200, {**progress, "done": False, "rewriteToken": f"+{done}"})
        resource = self._json_of(request) or {**stored.properties, "metadata": stored.metadata}
        made = self._resource(request, key, self._create(request, key, stored.data, resource))
        return json_reply(200, {**progress, "done": True, "resource": made})

    def _delete_folder(self, name: str) -> Reply:
        if self.folders is None:
            raise GcsError(409, "conflict", "The bucket does not support hierarchical namespace.")
        if name not in self.folders:
            raise GcsError(404, "notFound", "The folder does not exist.")
        if any(key.startswith(name) for key in {*self.objects, *self.folders} - {name}):
            raise GcsError(409, "conflict", "The folder you tried to delete is not empty.")
        self.folders.remove(name)
        return reply(204)

    @staticmethod
    def _json_of(request: Request) -> dict[str, Any]:
        if not request.headers.get("content-type", "").startswith("application/json"):
            raise GcsError(400, "parseError", "This API does not take that content type.")
        document: dict[str, Any] = json.loads(request.body)
        return document
