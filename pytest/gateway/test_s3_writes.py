"""PUT, copies, multipart uploads and deletes."""

import base64
import contextlib
import hashlib
import http.client
import io
import random
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from boto3.s3.transfer import TransferConfig
from s3_gateway import MiB, read_answer, refused

from harness.http import Fault
from harness.process import run, wait_until

DATA = random.Random(3).randbytes(11 * MiB)


def etag_of(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def crc32_of(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()


def stored(it):
    """The keys in the origin, markers too, once all has been uploaded."""
    it.daemon.accel("flush", check=True)
    return [each["Key"] for each in it.direct.list_objects_v2(Bucket="bucket").get("Contents", [])]


def begin(it, key, *parts):
    upload = {"Bucket": "bucket", "Key": key}
    upload["UploadId"] = it.boto.create_multipart_upload(**upload)["UploadId"]
    return upload, [
        {"PartNumber": n, "ETag": it.boto.upload_part(**upload, PartNumber=n, Body=data)["ETag"]}
        for n, data in enumerate(parts, 1)
    ]


def complete(it, upload, parts):
    return it.boto.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})


@pytest.mark.parametrize(("write", "tls"), [("through", False), ("back", True), ("local", False)])
def test_a_put_is_acknowledged_as_the_mode_says(gateway, s3, write, tls):
    it = gateway({"old": b"before"}, write=write, tls=tls)
    files = {"new/deep/empty": b"", "new/small": b"abc", "old": DATA[: 3 * MiB]}
    for key, data in files.items():
        assert it.put(key, data)["ETag"] == etag_of(data)
        if write == "through":
            assert s3.get("bucket", key) == data
        assert it.get(key) == data
        assert run(["cat", it.path / key], it.daemon.env, text=False).stdout == data
    assert it.keys() == sorted(files)
    assert stored(it) == (["old"] if write == "local" else sorted(files))
    assert s3.get("bucket", "old") == (b"before" if write == "local" else files["old"])


def test_a_back_mount_takes_writes_while_the_origin_is_down(gateway, s3):
    it = gateway(write="back", timeout="10s")
    s3.inject(Fault.DISCONNECT, times=None)
    etag = it.put("a/b/c", b"data")["ETag"]
    complete(it, *begin(it, "a/d", b"part"))
    assert (it.get("a/b/c", IfMatch=etag), it.get("a/d")) == (b"data", b"part")
    it.daemon.kill()
    s3.heal()
    it.daemon.start()
    assert stored(it) == ["a/b/c", "a/d"]


def test_what_is_written_through_shows_the_origins_etag(gateway):
    it = gateway(write="through")
    told = complete(it, *begin(it, "parts", b"one part"))["ETag"]
    run(["sh", "-c", f"echo text > {it.path}/file"], it.daemon.env)
    for key in ("file", "parts"):
        assert it.head(key)["ETag"] == it.direct.head_object(Bucket="bucket", Key=key)["ETag"]
    assert told == it.head("parts")["ETag"]
    assert it.put("sent", b"text")["ETag"] == it.head("sent")["ETag"] == etag_of(b"text")
    assert it.get("sent", IfMatch=it.direct.head_object(Bucket="bucket", Key="sent")["ETag"])


def test_an_etag_holds_while_a_file_is_uploaded_under_its_reader(gateway, s3):
    it = gateway(write="back")
    s3.inject(Fault.STALL, times=None, kind="PUT")
    run(["sh", "-c", f"echo one > {it.path}/a"], it.daemon.env)
    etag = it.head("a")["ETag"]
    s3.heal()
    stored(it)
    assert it.boto.get_object(Bucket="bucket", Key="a")["ETag"] == etag
    assert it.signed("PUT", "/bucket/a", {"If-Match": etag}, b"two\n").status == 200
    with refused("PreconditionFailed"):
        it.get("a", IfMatch=etag)


@pytest.mark.parametrize("writer", ["put", "truncating", "in place"])
def test_a_reply_never_mixes_two_versions(gateway, writer):
    it = gateway(write="local")
    it.put("a", DATA)
    with it.connect(4096) as slow:
        slow.sendall(it.head_of("GET", "/bucket/a"))
        slow.recv(1, socket.MSG_PEEK)
        if writer == "put":
            it.put("a", bytes(12 * MiB))
            assert read_answer(slow).body == DATA
            return
        argv = ["dd", "if=/dev/zero", f"of={it.path}/a", "bs=1M", "count=12"]
        run(argv + ["conv=notrunc"] * (writer == "in place"), it.daemon.env)
        with contextlib.suppress(http.client.IncompleteRead):
            assert hashlib.md5(read_answer(slow).body).digest() == hashlib.md5(DATA).digest()


def test_a_put_that_breaks_off_leaves_nothing(gateway, tmp_path):
    it = gateway({"a": b"whole"}, write="through")

    def staged_bytes():
        return sum(file.stat().st_size >= 3 * MiB for file in tmp_path.glob("tier/**/data/*"))

    for ends in ("client", "daemon"):
        with it.connect() as connection:
            head = it.head_of("PUT", "/bucket/a", {"Content-Length": str(len(DATA))})
            connection.sendall(head + DATA[: 5 * MiB])
            wait_until(lambda: staged_bytes(), "the bytes to be staged")
            assert it.get("a") == b"whole"
            if ends == "daemon":
                it.daemon.kill()
                it.daemon.start()
        wait_until(lambda: not staged_bytes(), "the bytes to go")
        assert stored(it) == it.keys() == ["a"] and it.get("a") == b"whole"


def test_a_body_that_is_not_what_it_claims_is_refused(gateway):
    it = gateway(write="through")
    md5 = base64.b64encode(hashlib.md5(b"right").digest()).decode()
    sha256 = hashlib.sha256(b"right").hexdigest()
    for headers, payload_hash, code in [
        ({"Content-MD5": md5}, "UNSIGNED-PAYLOAD", "BadDigest"),
        ({"x-amz-checksum-crc32": crc32_of(b"right")}, "UNSIGNED-PAYLOAD", "BadDigest"),
        ({}, sha256, "XAmzContentSHA256Mismatch"),
    ]:
        signed = it.sign("PUT", "/bucket/a", headers, payload_hash)
        assert it.send("PUT", "/bucket/a", signed, b"wrong").code == code
        assert it.keys() == []
        assert it.send("PUT", "/bucket/a", signed, b"right").status == 200
        it.boto.delete_object(Bucket="bucket", Key="a")


def test_what_cannot_be_stored_is_refused(gateway, s3):
    it = gateway({"dir/file": b"kept"}, write="through")
    with refused("InvalidRequest", "a directory has that name"):
        it.put("dir", b"x")
    for key in ("dir/file/below", "dir/file/"):
        with refused("InvalidRequest", "a file has the name"):
            it.put(key)
    with refused("InvalidArgument", "must be empty"):
        it.put("other/", b"x")
    with refused("NotImplemented"):
        it.boto.put_object_acl(Bucket="bucket", Key="dir/file", ACL="private")
    with refused("NotImplemented"):
        it.put("dir/file", ServerSideEncryption="aws:kms")
    with refused("NotImplemented"):
        it.put("dir/file", Metadata={"x-amz-key-v2": "without it the bytes are lost"})
    with refused("KeyTooLongError"):
        it.put("a/" * 512 + "a")
    assert stored(it) == ["dir/file"] and it.get("dir/file") == b"kept"
    it.reload({"rules": [{"path": it.path, "quota": "1MiB"}]})
    with refused("QuotaExceeded"):
        it.put("large", DATA)
    assert stored(it) == ["dir/file"]


def test_a_read_only_mount_says_how_to_write(gateway):
    it = gateway({"a": b"a"})
    with refused("AccessDenied", "`write`"):
        it.put("b", DATA)
    with refused("AccessDenied", "`write`"):
        it.boto.delete_object(Bucket="bucket", Key="a")
    with refused("AccessDenied", "`write`"):
        begin(it, "b")


@pytest.mark.parametrize("write", ["through", "back"])
def test_one_conditional_write_of_many_wins(gateway, s3, write):
    it = gateway(write=write)

    def race(condition):
        with ThreadPoolExecutor(8) as pool:
            bodies = [f"{condition} {i}".encode() for i in range(8)]
            answers = [*pool.map(lambda b: it.signed("PUT", "/bucket/lock", condition, b), bodies)]
        assert sorted(answer.status for answer in answers) == [200] + [412] * 7
        [winner] = [body for body, it in zip(bodies, answers, strict=True) if it.status == 200]
        assert it.get("lock") == winner
        return winner

    assert it.signed("PUT", "/bucket/lock", {"If-Match": '"any"'}, b"").code == "NoSuchKey"
    winner = race({"If-Match": etag_of(race({"If-None-Match": "*"}))})
    assert stored(it) == ["lock"] and s3.get("bucket", "lock") == winner


def test_a_condition_sees_what_another_node_has_written(gateway, s3):
    it = gateway(write="through")
    etag = it.put("a", b"ours")["ETag"]
    assert it.keys() == ["a"]
    for key, condition in [("a", {"If-Match": etag}), ("b", {"If-None-Match": "*"})]:
        s3.put("bucket", key, b"theirs")
        assert it.signed("PUT", f"/bucket/{key}", condition, b"late").status == 412
        assert s3.get("bucket", key) == it.get(key) == b"theirs"
    assert stored(it) == ["a", "b"]


def test_boto3_uploads_copies_and_downloads_in_parts(gateway, s3, tmp_path):
    (s3.root / "other").mkdir()
    buckets = ("bucket", "other")
    mounts = {str(tmp_path / it): {"source": f"s3://{it}", "write": "through"} for it in buckets}
    it = gateway(mounts=mounts)
    config = TransferConfig(multipart_threshold=5 * MiB, multipart_chunksize=5 * MiB)
    it.boto.upload_fileobj(io.BytesIO(DATA), "bucket", "a b", Config=config)
    source = {"Bucket": "bucket", "Key": "a b"}
    for bucket in buckets:
        it.boto.copy(source, bucket, "in/parts", Config=config)
        it.boto.copy_object(CopySource=source, Bucket=bucket, Key="whole")
        assert s3.get(bucket, "in/parts") == s3.get(bucket, "whole") == DATA
    back = io.BytesIO()
    it.boto.download_fileobj("other", "in/parts", back, Config=config)
    assert back.getvalue() == DATA
    with refused("PreconditionFailed"):
        it.boto.copy_object(CopySource=source, Bucket="bucket", Key="c", CopySourceIfMatch='"x"')
    with refused("NoSuchKey"):
        it.boto.copy_object(CopySource="bucket/missing", Bucket="bucket", Key="c")
    wait_until(lambda: not it.daemon.counter("dirty_bytes"), "the parts to go")


def test_the_life_of_a_multipart_upload(gateway, s3):
    it = gateway(write="back")
    first, second = DATA[: 5 * MiB], b"the rest"
    upload, parts = begin(it, "dir/a", b"short", second, b"never listed")
    with refused("EntityTooSmall"):
        complete(it, upload, parts)
    again = it.boto.upload_part(**upload, PartNumber=1, Body=first, ChecksumAlgorithm="CRC32")
    with refused("InvalidPart"):
        complete(it, upload, parts[:2])
    parts[0]["ETag"] = again["ETag"]
    with refused("InvalidPartOrder"):
        complete(it, upload, parts[::-1])
    with refused("NoSuchUpload"):
        complete(it, {**upload, "Key": "other"}, parts)
    with refused("InvalidArgument"):
        it.boto.upload_part(**upload, PartNumber=10001, Body=b"")
    page = it.boto.list_parts(**upload, PartNumberMarker=1, MaxParts=1)
    assert [part["Size"] for part in page["Parts"]] == [len(second)] and page["IsTruncated"]

    dropped, _ = begin(it, "b", b"part")
    pages = it.boto.get_paginator("list_multipart_uploads").paginate(Bucket="bucket", MaxUploads=1)
    assert [each["Key"] for page in pages for each in page["Uploads"]] == ["b", "dir/a"]
    it.boto.abort_multipart_upload(**dropped)
    with refused("NoSuchUpload"):
        it.boto.list_parts(**dropped)
    assert it.keys() == []

    it.boto.upload_part(**upload, PartNumber=2, Body=second, ChecksumAlgorithm="CRC32")
    with refused("BadDigest"):
        it.boto.complete_multipart_upload(
            **upload, MultipartUpload={"Parts": parts[:2]}, ChecksumCRC32=crc32_of(first)
        )
    etag = it.boto.complete_multipart_upload(
        **upload, MultipartUpload={"Parts": parts[:2]}, ChecksumCRC32=crc32_of(first + second)
    )["ETag"]
    digests = hashlib.md5(first).digest() + hashlib.md5(second).digest()
    assert etag == f'"{hashlib.md5(digests).hexdigest()}-2"'
    assert complete(it, upload, parts[:2])["ETag"] == etag  # a client that missed the reply
    assert it.get("dir/a", IfMatch=etag) == first + second
    assert stored(it) == ["dir/a"] and it.daemon.counter("dirty_bytes") == 0


def test_a_slow_completion_keeps_its_client(gateway, s3):
    it = gateway(write="through")
    upload, [part] = begin(it, "a", b"part")
    body = f"<CompleteMultipartUpload><Part><PartNumber>1</PartNumber><ETag>{part['ETag']}</ETag>"
    body = f"{body}</Part></CompleteMultipartUpload>".encode()
    s3.inject(Fault.STALL, times=None, kind="PUT")
    with it.connect() as connection:
        target = f"/bucket/a?uploadId={upload['UploadId']}"
        connection.sendall(it.head_of("POST", target, {"Content-Length": str(len(body))}) + body)
        wait_until(lambda: b"<?xml" in connection.recv(4096, socket.MSG_PEEK), "the opening")
        s3.heal()
        answer = read_answer(connection)
    assert ElementTree.fromstring(answer.body).tag.endswith("CompleteMultipartUploadResult")
    assert s3.get("bucket", "a") == b"part"


@pytest.mark.parametrize("write", ["through", "back"])
def test_directories_go_with_their_keys(gateway, write):
    files = ["a/b/1", "a/b/2", "a/c/", "a/c/3", "a/d/", "keep/1", "keep/2"]
    it = gateway(dict.fromkeys(files, b""), write=write)
    it.put("made/marker/")
    it.put("made/marker/file")
    it.put("new/deep/file")
    assert it.keys(Prefix="made/") == ["made/marker/", "made/marker/file"]
    doomed = [*it.keys(Prefix="a/"), "missing", "keep", "keep/", "made/marker/file", "../out"]
    answer = it.boto.delete_objects(
        Bucket="bucket", Delete={"Objects": [{"Key": key} for key in doomed]}
    )
    assert [each["Key"] for each in answer["Deleted"]] == doomed[:-1]
    assert [each["Code"] for each in answer["Errors"]] == ["InvalidArgument"]
    for condition in [
        {"If-Match": '"other"'},
        {"x-amz-if-match-size": "1"},
        {"x-amz-if-match-last-modified-time": "Thu, 01 Jan 2015 00:00:00 GMT"},
    ]:
        assert it.signed("DELETE", "/bucket/keep/1", condition).status == 412
    assert it.signed("DELETE", "/bucket/keep/1", {"x-amz-if-match-size": "0"}).status == 204
    for key in ("keep/1", "new/deep/file"):
        it.boto.delete_object(Bucket="bucket", Key=key)
    assert it.keys() == ["keep/2", "made/marker/"]
    it.boto.delete_object(Bucket="bucket", Key="made/marker/")
    assert stored(it) == it.keys() == ["keep/2"]
