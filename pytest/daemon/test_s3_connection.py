"""Reaching the store: endpoints, regions and credentials."""

import dataclasses
import errno
import os

import pytest
from rig import fails_with, unused_path

from harness.s3 import Fault, S3Server
from harness.s3.tls import make_certificate

TOKEN = "session/token+0123456789"


def test_an_unreachable_endpoint_is_named_and_used_once_it_is_up(tmp_path, mount, program):
    late = S3Server(tmp_path / "late")
    data = mount(endpoint=late.url)
    late.put(data.bucket, f"{data.prefix}/file", b"bytes")
    reader = program(data)
    with fails_with(errno.EIO):
        reader.listdir(data.path)
    assert f"{late.url} is unreachable" in reader.stderr()
    with late:
        assert reader.walk(data.path) == {"file": 5}
    assert data.s3.count() == 0, "the mount's endpoint comes before AWS_ENDPOINT_URL"


def test_a_public_bucket_needs_no_key(s3, mount, program):
    s3.anonymous = True
    data = mount(files={"file": b"bytes"})
    reader = program(data)
    assert reader.listdir(data.path) == ["file"]
    assert reader.read(data.path / "file") == b"bytes"
    assert not any("authorization" in exchange.headers for exchange in s3.log)


def test_a_key_that_may_read_but_not_list(mount, program):
    data = mount(files={"folder/file": b"bytes"})
    data.s3.inject(Fault.DENY, kind="LIST")
    reader = program(data)
    assert reader(os.stat, data.path / "folder/file").st_size == 5
    assert reader.read(data.path / "folder/file") == b"bytes"
    with fails_with(errno.EACCES):
        reader.listdir(data.path)
    assert "s3:ListBucket" in reader.stderr()


def test_the_buckets_region_is_learnt_once(s3, mount, program):
    files = {"a": b"1", "b": b"2"}
    data = mount(files=files)
    s3.credentials = dataclasses.replace(s3.credentials, region="eu-west-1")
    program(data).check(data.path, files)
    assert [exchange.status for exchange in s3.log] == [400, 206, 206]


def test_a_session_token_is_signed_and_line_ends_are_dropped(s3, mount, program):
    s3.credentials = dataclasses.replace(s3.credentials, token=TOKEN)
    from_files = {
        "AWS_SECRET_ACCESS_KEY": s3.credentials.secret + "\n",
        "AWS_SESSION_TOKEN": TOKEN + "\r\n",
    }
    data = mount(files={"file": b"bytes"}, daemon_env=from_files)
    assert program(data).read(data.path / "file") == b"bytes"


def test_half_of_a_key_stops_the_daemon_from_starting(s3, acceld):
    env = {**s3.env, "AWS_SECRET_ACCESS_KEY": ""}
    with pytest.raises(AssertionError, match=r"(?s)exited with 1 .*AWS_SECRET_ACCESS_KEY"):
        acceld({unused_path(): {"source": "s3://bucket"}}, env=env)


def test_secrets_are_never_printed_or_shared(s3, disks, mount, program):
    good = s3.credentials = dataclasses.replace(s3.credentials, token=TOKEN)
    cache = {"memory": "16MiB", "disks": disks("16MiB")}
    data = mount(cache, files={"file": b"bytes"})
    reader = program(data)
    assert reader.read(data.path / "file") == b"bytes"
    said = []
    for field in ["token", "secret", "key_id"]:
        s3.credentials = dataclasses.replace(good, **{field: "changed"})
        with fails_with(errno.EACCES):
            reader.listdir(data.path)
        for command in [["doctor"], ["status"], ["status", "--json"], ["warm", data.path]]:
            result = data.daemon.accel(*command, env=data.daemon.daemon_env)
            said += [result.stdout, result.stderr]
    data.daemon.stop()
    said = "".join([*said, reader.stderr(), data.daemon.log_text()])
    assert "InvalidToken" in said
    assert good.secret not in said
    assert TOKEN not in said

    places = [data.daemon.run_dir, cache["disks"][0]["path"]]
    search = ["grep", "-rlF", "--devices=skip", "-e", good.secret, "-e", TOKEN, *places]
    assert data.run(search, check=False).returncode == 1


def test_https_works_only_with_a_certificate_that_is_trusted(acceld, program, tmp_path):
    with S3Server(tmp_path / "secure", certificate=make_certificate(tmp_path)) as secure:
        secure.put("bucket", "file", b"bytes")
        path = unused_path()
        mounts = {path: {"source": "s3://bucket"}}
        assert program(acceld(mounts, env=secure.env)).read(path / "file") == b"bytes"
        wary = program(acceld(mounts, env={**secure.env, "AWS_CA_BUNDLE": ""}))
        with fails_with(errno.EIO):
            wary.read(path / "file")
        assert "cannot trust the endpoint" in wary.stderr()
