"""Real S3 clients read and write through the gateway, with the URLs of the origin."""

import contextlib
import json
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.daemon import BUILD, REPOSITORY, Daemon
from harness.process import clean_environment, free_port, run
from harness.s3 import S3Server
from harness.s3.signing import Credentials

PYTHON = REPOSITORY / ".tools/s3-clients/bin/python"  # by scripts/install-packages
CLIENTS = ("boto3", "awscrt", "s3fs", "pyarrow", "polars", "duckdb", "rclone", "s5cmd")
SHOW_AND_WAIT = "import json, os; print(json.dumps(dict(os.environ)), flush=True); input()"


def call(*arguments, env=None):
    argv = [PYTHON, "-I", Path(__file__).with_name("s3_programs.py"), *arguments]
    return run(argv, env or clean_environment(), timeout=300).stdout


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Its path, and the digest of its rows."""
    path = tmp_path_factory.mktemp("table") / "table.parquet"
    call("make_table", path)
    return path, call("print_digest", path)


@dataclass
class Job:
    s3: S3Server
    env: dict[str, str]
    mount: Path


@contextlib.contextmanager
def job_with_own_gateway(s3, policy, folder):
    """The job has the origin's own endpoint and keys, as it would without accel."""
    (folder / "policy.yaml").write_text(json.dumps(policy))
    argv = [BUILD / "accel", "run", "--s3", "-c", folder / "policy.yaml", "--"]
    argv += [sys.executable, "-c", SHOW_AND_WAIT]
    env, pipe = {**clean_environment(), **s3.env}, subprocess.PIPE
    with subprocess.Popen(argv, env=env, stdin=pipe, stdout=pipe, text=True) as job:
        yield json.loads(job.stdout.readline())
        job.communicate("\n")
    assert job.returncode == 0


@contextlib.contextmanager
def job_with_a_key(s3, policy, folder):
    """The node's gateway checks each signature."""
    key, port = Credentials("job", "the/secret+of/the/job/0123456789"), free_port()
    (folder / "key").touch(0o600)
    (folder / "key").write_text(key.secret)
    keys = [{"id": key.key_id, "secret_file": folder / "key"}]
    gateway = {"listen": f"127.0.0.1:{port}", "keys": keys}
    names = ("AWS_ENDPOINT_URL_S3", "S3_ENDPOINT_URL", "RCLONE_S3_ENDPOINT")
    with Daemon(folder / "daemon", {**policy, "gateway": gateway}, s3.env) as daemon:
        yield {
            **daemon.command_env,
            **key.env,
            **dict.fromkeys(names, f"http://127.0.0.1:{port}"),
            "DUCKDB_S3_ENDPOINT": f"localhost:{port}",
            "DUCKDB_S3_USE_SSL": "false",
            "RCLONE_S3_USE_DATA_INTEGRITY_PROTECTIONS": "false",
            "RCLONE_S3_USE_UNSIGNED_PAYLOAD": "true",
        }


@pytest.fixture(scope="module", params=[job_with_own_gateway, job_with_a_key])
def job(request, tmp_path_factory):
    assert socket.if_nameindex() == [(1, "lo")], (
        "these tests need a network namespace of their own; run them with `make test-clients`"
    )
    folder = tmp_path_factory.mktemp("job")
    with S3Server(folder / "s3") as s3:
        (s3.root / "bucket").mkdir()
        mount = {"source": "s3://bucket/lake", "write": "through", "metadata_ttl": "1h"}
        policy = {
            "cache": {"memory": "1GiB", "disks": [{"path": str(folder / "tier"), "size": "2GiB"}]},
            "mounts": {str(folder / "lake"): mount},
        }
        with request.param(s3, policy, folder) as env:
            yield Job(s3, {**env, "HOME": str(folder)}, folder / "lake")


@pytest.mark.parametrize("client", CLIENTS)
def test_an_object_costs_its_second_reader_no_origin_request(job, table, client, tmp_path):
    path, digest = table
    key, second = f"lake/{client}/day=1/a b+c.parquet", CLIENTS[CLIENTS.index(client) - 1]
    call("boto3", path, f"s3://bucket/{key}", env=clean_environment() | job.s3.env)
    run([BUILD / "accel", "refresh", job.mount], job.env)
    job.s3.reset()

    call(client, f"s3://bucket/{key}", tmp_path / "first", env=job.env)
    assert job.s3.data_bytes() >= 0.99 * path.stat().st_size
    job.s3.reset()
    call(second, f"s3://bucket/{key}", tmp_path / "second", env=job.env)

    # Once a cold file has been read to its end, read-ahead lists the folders above it for the next.
    asked = [(it.kind, it.key) for it in job.s3.log]
    assert [it for it in asked if not (it[1].endswith("/") and key.startswith(it[1]))] == []
    assert call("print_digest", tmp_path / "first") == digest
    assert call("print_digest", tmp_path / "second") == digest


@pytest.mark.parametrize("client", CLIENTS)
def test_a_write_reaches_the_origin_through_the_cache(job, table, client, tmp_path):
    path, digest = table
    key = f"lake/written/{client}/a b+c.parquet"

    call(client, path, f"s3://bucket/{key}", env=job.env)

    assert call("print_digest", job.s3.root / "bucket" / key) == digest
    job.s3.reset()
    call("boto3", f"s3://bucket/{key}", tmp_path / "back", env=job.env)
    assert (tmp_path / "back").read_bytes() == job.s3.get("bucket", key)
    assert job.s3.data_bytes() == 0


def test_one_bare_get_serves_every_client(job, tmp_path):
    """awscrt sends no HEAD first, as most of the others do."""
    path, url = tmp_path / "small.parquet", "s3://bucket/lake/small/table.parquet"
    call("make_table", path, 10)
    # The origin makes a true ETag, which rclone checks, only for a client that sends its MD5.
    call("s5cmd", path, url, env=clean_environment() | job.s3.env | {"S3_ENDPOINT_URL": job.s3.url})
    run([BUILD / "accel", "refresh", job.mount], job.env)
    call("awscrt", url, tmp_path / "first", env=job.env)
    job.s3.reset()

    for client in sorted(set(CLIENTS) - {"s3fs"}):
        call(client, url, tmp_path / client, env=job.env)
        assert [(it.kind, it.key) for it in job.s3.log] == [], client

    # s3fs first lists below the key, and no GET can tell what is there.
    call("s3fs", url, tmp_path / "s3fs", env=job.env)
    assert [it.kind for it in job.s3.log] == ["LIST"]
