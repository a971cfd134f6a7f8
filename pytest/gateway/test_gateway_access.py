"""Whom a request acts as, and what a reload changes."""

import json
import os
import ssl
import sys
from pathlib import Path

import pytest
from s3_gateway import KEY_ID, SECRET, MiB, read_answer, refused

from harness.daemon import Daemon
from harness.process import clean_environment, free_port, run, wait_until
from harness.s3.tls import make_certificate

ALICE, BOB = 61001, 61002
FETCH = """
import http.client, json, sys
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
connection.request("GET", sys.argv[2], headers=json.loads(sys.argv[3]))
answer = connection.getresponse()
print(answer.status, answer.read().decode())
"""


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def fetch(it, uid, target, headers=None):
    argv = [sys.executable, "-IS", "-c", FETCH, str(it.port), target, json.dumps(headers or {})]
    return run([*as_user(uid), *argv], clean_environment(), cwd="/").stdout.strip()


def keys_of(tmp_path, **users):
    secret = tmp_path / "secret"
    return {"keys": [{"id": name, "secret_file": secret, "user": it} for name, it in users.items()]}


def test_there_is_no_listener_unless_one_is_asked_for(tmp_path):
    with Daemon(tmp_path, {"mounts": {}}) as daemon:
        own = {os.readlink(fd) for fd in Path(f"/proc/{daemon.pid}/fd").iterdir()}
        for table in Path("/proc/net").glob("tcp*"):
            inodes = [line.split()[9] for line in table.read_text().splitlines()[1:]]
            assert not own & {f"socket:[{inode}]" for inode in inodes}


@pytest.mark.root
def test_a_key_has_the_access_of_its_user(gateway, tmp_path):
    section = keys_of(tmp_path, alice=ALICE, bob=BOB, stranger=BOB + 1)
    mounts = {
        str(tmp_path / "a"): {
            "source": "s3://bucket/a",
            "access": {"owner": ALICE, "mode": "0600"},
        },
        str(tmp_path / "b"): {"source": "s3://bucket/b", "access": {"owner": BOB, "mode": "0600"}},
    }
    mounts[str(tmp_path / "b")]["write"] = "through"
    it = gateway({"a/file": b"alice's"}, mounts=mounts, section=section)
    alice, bob, stranger = (it.client(name) for name in ("alice", "bob", "stranger"))
    assert alice.get_object(Bucket="bucket", Key="a/file")["Body"].read() == b"alice's"
    for call, options in [
        (bob.get_object, {"Key": "a/file"}),
        (bob.list_objects_v2, {"Prefix": "a/"}),
        (bob.copy_object, {"Key": "b/copy", "CopySource": "bucket/a/file"}),
        (alice.put_object, {"Key": "b/file"}),
        (stranger.list_multipart_uploads, {}),
    ]:
        with refused("AccessDenied"):
            call(Bucket="bucket", **options)
    assert stranger.list_buckets()["Buckets"] == []


@pytest.mark.root
def test_modes_hold_on_a_shared_mount(gateway, tmp_path):
    section = keys_of(tmp_path, alice=ALICE, bob=BOB)
    it = gateway(write="through", access={"mode": "0666"}, section=section)
    alice, bob = it.client("alice"), it.client("bob")
    for key in ("open", "closed", "dir/inner"):
        alice.put_object(Bucket="bucket", Key=key, Body=b"alice's")
    run(["chown", str(ALICE), it.path / "dir"], it.daemon.env)
    run(["chmod", "go-rwx", it.path / "closed", it.path / "dir"], it.daemon.env)
    alice.put_object(Bucket="bucket", Key="closed", Body=b"still alice's")
    for key in ("closed", "dir/inner"):
        assert alice.get_object(Bucket="bucket", Key=key)["Body"].read().endswith(b"alice's")
        for call in (bob.get_object, bob.put_object):
            with refused("AccessDenied"):
                call(Bucket="bucket", Key=key)
        with refused("AccessDenied"):
            bob.copy_object(Bucket="bucket", Key="copy", CopySource=f"bucket/{key}")
    with refused("AccessDenied"):
        bob.list_objects_v2(Bucket="bucket", Prefix="dir/")
    listed = bob.list_objects_v2(Bucket="bucket")["Contents"]
    assert [each["Key"] for each in listed] == ["closed", "open"]
    bob.put_object(Bucket="bucket", Key="open", Body=b"bob's")

    upload = alice.create_multipart_upload(Bucket="bucket", Key="parts")["UploadId"]
    with refused("NoSuchUpload"):
        bob.upload_part(Bucket="bucket", Key="parts", UploadId=upload, PartNumber=1)
    assert "Uploads" not in bob.list_multipart_uploads(Bucket="bucket")


@pytest.mark.root
def test_a_local_user_is_the_owner_of_the_socket(gateway):
    it = gateway({"a": b"data"}, access={"owner": ALICE, "mode": "0600"})
    assert "needs one of the `keys`" in fetch(it, ALICE, "/bucket/a")
    it.reload({"gateway": {**it.daemon.policy["gateway"], "local_users": True}})
    assert fetch(it, ALICE, "/bucket/a") == "200 data"
    assert fetch(it, ALICE, "/a", {"Host": "bucket.localhost"}) == "200 data"
    foreign = it.client("AKIAOFTHEJOB").generate_presigned_url(
        "get_object", {"Bucket": "bucket", "Key": "a"}
    )
    assert fetch(it, ALICE, foreign.removeprefix(it.url)) == "200 data"
    assert "`access`" in fetch(it, BOB, "/bucket/a")
    assert "do not count as local users" in fetch(it, 0, "/bucket/a")
    for of_a_stranger in [
        {"Origin": "http://page.example"},
        {"Referer": "http://page.example/"},
        {"Sec-Fetch-Site": "cross-site"},
        {"User-Agent": "Mozilla/5.0"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "0.0.0.0"},
    ]:
        assert fetch(it, ALICE, "/bucket/a", of_a_stranger).startswith("403")


def test_the_daemons_own_user_is_no_local_user(gateway):
    it = gateway({"a": b"data"}, section={"local_users": True})
    assert it.send("GET", "/bucket/a").code == "AccessDenied"
    assert it.get("a") == b"data"


def test_a_reload_changes_keys_and_keeps_the_old_ones_if_it_fails(gateway, tmp_path):
    it = gateway({"a": b"data"})
    secret = tmp_path / "secret"
    for text in (b"", b"short", b"two long words", "another-secret".encode("utf-16")):
        secret.write_bytes(text)
        result = it.reload({}, check=False)
        assert result.returncode and f'{secret}, the secret of key "{KEY_ID}"' in result.stderr
        assert it.get("a") == b"data"
    secret.write_bytes(b"\xef\xbb\xbfanother-secret \r\n")
    it.reload({})
    with refused("SignatureDoesNotMatch"):
        it.get("a")
    assert it.client(secret="another-secret").list_buckets()["Buckets"]


def test_a_reload_moves_the_listener_and_lets_a_reply_end(gateway):
    data = bytes(16 * MiB)
    it = gateway({"a": data})
    with it.connect(4096) as slow:
        slow.sendall(it.head_of("GET", "/bucket/a"))
        wait_until(lambda: it.daemon.counter("opens"), "the request")
        port = free_port()
        it.reload({"gateway": {**it.daemon.policy["gateway"], "listen": f"127.0.0.1:{port}"}})
        with pytest.raises(ConnectionRefusedError):
            it.connect()
        assert read_answer(slow).body == data
        assert slow.recv(1) == b""
    it.port = port
    assert it.signed("HEAD", "/bucket/a").status == 200


def test_a_reload_takes_a_new_certificate(gateway, tmp_path):
    it = gateway({"a": b"data"}, tls=True)
    first = ssl.get_server_certificate(("127.0.0.1", it.port))
    it.certificate.write_text("no certificate")
    assert "in PEM" in it.reload({}, check=False).stderr
    assert ssl.get_server_certificate(("127.0.0.1", it.port)) == first
    make_certificate(tmp_path)
    it.reload({})
    assert ssl.get_server_certificate(("127.0.0.1", it.port)) != first
    assert it.client(KEY_ID, SECRET).head_object(Bucket="bucket", Key="a")


@pytest.mark.parametrize("how", ["reload", "stop"])
def test_slow_clients_do_not_hold_a_mount_that_stops(gateway, how):
    it = gateway({"a": bytes(32 * MiB)}, write="local")
    upload = it.boto.create_multipart_upload(Bucket="bucket", Key="parts")["UploadId"]
    with it.connect(4096) as reader, it.connect() as writer:
        reader.sendall(it.head_of("GET", "/bucket/a"))
        if how == "stop":  # a reload is refused while a mount is being written to
            part = {"Key": "parts", "UploadId": upload, "PartNumber": 1}
            it.boto.upload_part(Bucket="bucket", Body=b"x", **part)
            headers = {"Content-Length": "100", "Expect": "100-continue"}
            writer.sendall(it.head_of("PUT", "/bucket/b", headers))
            assert writer.recv(4096).startswith(b"HTTP/1.1 100")
        assert reader.recv(12) == b"HTTP/1.1 200"
        if how == "reload":
            it.reload({"mounts": {}})
            with refused("NoSuchBucket"):
                it.get("a")
        else:
            it.daemon.stop()
            assert writer.recv(1) == b""
        assert len(reader.makefile("rb").read()) < 32 * MiB
