"""Signatures in headers, in URLs and on chunks."""

import base64
import datetime
import hashlib
import hmac
import re
import zlib

import pytest
from s3_gateway import SECRET, refused

EMPTY = hashlib.sha256(b"").hexdigest()


def test_only_a_right_signature_is_served(gateway, s3):
    it = gateway({"a": b"a", "b": b"b"})
    assert it.send("GET", "/bucket/a").code == "AccessDenied"
    assert it.send("GET", "/").code == "AccessDenied"
    for version in ("s3v4", "s3"):
        with refused("InvalidAccessKeyId"):
            it.client("other", signature_version=version).list_buckets()
        with refused("SignatureDoesNotMatch"):
            it.client(secret="wrong", signature_version=version).list_buckets()
    headers = it.sign("GET", "/bucket/a")
    for method, target in [("GET", "/bucket/b"), ("DELETE", "/bucket/a"), ("GET", "/bucket/a?x=1")]:
        assert it.send(method, target, headers).code == "SignatureDoesNotMatch"
    unsigned = re.sub("Signature=.*", "Signature=", headers["Authorization"])
    assert it.send("GET", "/bucket/a", {**headers, "Authorization": unsigned}).status == 403
    long_ago = (datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=16)).strftime
    date = long_ago("%Y%m%dT%H%M%SZ")
    stale = re.sub(r"/\d{8}/", f"/{date[:8]}/", headers["Authorization"])
    answer = it.send("GET", "/bucket/a", {**headers, "Authorization": stale, "X-Amz-Date": date})
    assert answer.code == "RequestTimeTooSkewed"
    assert s3.count() == 0
    assert it.send("GET", "/bucket/a", headers).body == b"a"
    assert it.client(signature_version="s3").list_objects(Bucket="bucket")["Contents"]
    assert SECRET not in it.daemon.log_text() + it.daemon.accel("status", "--json").stdout


@pytest.mark.parametrize("version", ["s3v4", "s3"])
def test_a_presigned_url_allows_one_thing_for_a_while(gateway, version):
    it = gateway({"private": b"private"}, write="through")
    client = it.client(signature_version=version)

    def url(operation, lifetime=60, **options):
        options = {"Bucket": "bucket", "Key": "a b+c", **options}
        return client.generate_presigned_url(operation, options, lifetime)

    put = url("put_object")
    assert it.send("PUT", put, body=b"sent").status == 200
    assert it.send("PUT", put, {"x-amz-copy-source": "bucket/private"}).status == 403
    assert it.send("PUT", put + "&x-amz-copy-source=bucket/private").status == 403
    assert it.send("GET", put).status == 403
    get = url("get_object", ResponseContentType="text/html")
    answer = it.send("GET", get, {"User-Agent": "Mozilla/5.0"})
    assert (answer.body, answer.headers["Content-Type"]) == (b"sent", "text/html")
    assert answer.headers["Content-Security-Policy"] == "sandbox"
    assert it.send("GET", get.replace("a%20b%2Bc", "private")).status == 403
    assert it.send("GET", get.replace("Expires=", "Expires=1")).status == 403
    for lifetime in (-5, 0) if version == "s3v4" else (-5,):
        assert it.send("GET", url("get_object", lifetime)).code == "AccessDenied"


def signed_chunks(headers, chunks, trailer):
    """A body as the SDK for Java sends it over plain HTTP."""
    scope, signature = re.search(r"/(\S+),.*=(\w+)$", headers["Authorization"]).groups()
    key = f"AWS4{SECRET}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")

    def sign(kind, *lines):
        text = "\n".join([f"AWS4-HMAC-SHA256-{kind}", headers["X-Amz-Date"], scope, *lines])
        return hmac.digest(key, text.encode(), "sha256").hex()

    body = b""
    for chunk in [*chunks, b""]:
        signature = sign("PAYLOAD", signature, EMPTY, hashlib.sha256(chunk).hexdigest())
        body += f"{len(chunk):x};chunk-signature={signature}\r\n".encode()
        body += chunk + b"\r\n" if chunk else b""
    if trailer:
        signature = sign("TRAILER", signature, hashlib.sha256(f"{trailer}\n".encode()).hexdigest())
        body += f"{trailer}\r\nx-amz-trailer-signature:{signature}\r\n".encode()
    return body + b"\r\n"


@pytest.mark.parametrize(
    "form",
    ["AWS4-HMAC-SHA256-PAYLOAD", "AWS4-HMAC-SHA256-PAYLOAD-TRAILER", "UNSIGNED-PAYLOAD-TRAILER"],
)
def test_chunks_are_decoded_and_checked(gateway, form):
    it = gateway(write="through")
    chunks = [b"x" * 65536, b"y" * 65536, b"z" * 100]
    data = b"".join(chunks)
    crc = base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()
    trailer = f"x-amz-checksum-crc32:{crc}" if "TRAILER" in form else ""
    headers = {"Content-Encoding": "aws-chunked", "x-amz-decoded-content-length": str(len(data))}
    headers |= {"x-amz-trailer": "x-amz-checksum-crc32"} if trailer else {}
    headers = it.sign("PUT", "/bucket/a", headers, f"STREAMING-{form}")
    body = signed_chunks(headers, chunks, trailer)
    if "UNSIGNED" in form:
        body = re.sub(rb";chunk-signature=\w+|x-amz-trailer-signature:\w+\r\n", b"", body)

    changed = it.send("PUT", "/bucket/a", headers, body.replace(b"yy", b"yY", 1))
    assert changed.code == ("BadDigest" if "UNSIGNED" in form else "SignatureDoesNotMatch")
    for cut in (body[: body.rindex(b"\r\n0") + 2], body[:-20], body[:1000], b"g" * 1000):
        assert it.send("PUT", "/bucket/a", headers, cut).status in (400, 403)
    assert it.keys() == []
    in_http_chunks = (body[at : at + 999] for at in range(0, len(body), 999))
    for whole in (body, in_http_chunks):
        answer = it.send("PUT", "/bucket/a", headers, whole)
        assert answer.headers["ETag"] == f'"{hashlib.md5(data).hexdigest()}"'
        assert it.get("a") == data
