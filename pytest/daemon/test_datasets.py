"""Mounts of one source share a dataset, and both come, go and change while the daemon runs."""

import errno
import os
import socket

import pytest
from rig import MiB, content, fails_with, unused_path

FILES = {"a": content(0, 3 * MiB), "dir/b": content(1, 1000)}
SIZE = sum(map(len, FILES.values()))
SOURCE = {"source": "s3://bucket", "prefetch": "off"}


@pytest.fixture
def paths(s3):
    for name, data in FILES.items():
        s3.put("bucket", name, data)
    return unused_path(), unused_path()


def reload(daemon, mounts, **options):
    mounts = {str(path): settings for path, settings in mounts.items()}
    daemon.rewrite_policy({**daemon.policy, "mounts": mounts})
    return daemon.accel("reload", **({"check": True} | options))


def test_two_paths_to_one_source_share_their_bytes(s3, paths, acceld, program):
    first, second = paths
    daemon = acceld({first: SOURCE, second: {**SOURCE, "metadata_ttl": "1h"}})
    reader = program(daemon)
    reader.check(second, FILES)
    with daemon.paused():
        reader.check(first, FILES)
    assert s3.data_bytes() == SIZE
    assert [daemon.counter("origin_bytes", path) for path in paths] == [0, SIZE]
    assert [daemon.counter("read_bytes", path) for path in paths] == [SIZE, SIZE]
    assert daemon.status()["tiers"][0]["used_bytes"] < 3 * SIZE


@pytest.mark.parametrize(
    "difference", [{"access": {"mode": "0644"}}, {"region": "eu-west-1"}, {"bandwidth": "1GiB/s"}]
)
def test_other_access_or_settings_share_nothing(s3, paths, acceld, program, difference):
    first, second = paths
    daemon = acceld({first: SOURCE, second: SOURCE | difference})
    for path in paths:
        program(daemon).check(path, FILES)
    assert s3.data_bytes() == 2 * SIZE


def test_the_cache_outlives_the_mount_that_it_was_made_for(s3, paths, disks, acceld, program):
    first, second = paths
    daemon = acceld({first: SOURCE}, cache={"memory": "16MiB", "disks": disks("64MiB")})
    program(daemon).check(first, FILES)
    reload(daemon, {first: SOURCE, second: SOURCE})
    daemon.accel("pin", second / "dir", check=True)
    reload(daemon, {second: SOURCE})
    with fails_with(errno.ENOENT):
        program(daemon).read(first / "a")
    daemon.stop()
    daemon.lose_run_dir()
    daemon.start()
    program(daemon).check(second, FILES)
    assert s3.data_bytes() == SIZE
    assert daemon.counter("pinned_bytes") == 1000


def test_a_pin_through_one_path_holds_for_both(paths, acceld):
    first, second = paths
    daemon = acceld({first: SOURCE, second: SOURCE})
    daemon.accel("pin", first / "dir", check=True)
    daemon.accel("warm", second, check=True)
    daemon.accel("free", second, check=True)
    assert daemon.counter("cached_bytes", second) == 1000
    assert f"the pin on {first}/dir still covers it" in daemon.accel("unpin", second / "dir").stderr


@pytest.mark.parametrize("changed", [0, 1])
def test_a_mount_with_new_access_leaves_its_dataset(
    paths, disks, acceld, program, tmp_path, changed
):
    mounts = {tmp_path / "top" / name: {**SOURCE, "write": "local"} for name in "ab"}
    paths = list(mounts)
    daemon = acceld(mounts, cache={"memory": "16MiB", "disks": disks("64MiB")})
    job = program(daemon)
    for path in paths:
        job.check(path, FILES)
        job(os.mkdir, path / f"made-in-{path.name}")
    reload(
        daemon, mounts | {paths[changed]: {**mounts[paths[changed]], "access": {"mode": "0644"}}}
    )
    for path in paths:
        job.check(path, FILES)
        assert sorted(job(os.listdir, path)) == ["a", "dir", f"made-in-{path.name}"]
    modes = [path.parent.stat().st_mode & 0o007 for path in daemon.run_dir.glob("tiers/0/*/arena")]
    assert sorted(map(bool, modes)) == [False, False, True]  # a shared one has a closed half


def test_what_is_written_through_one_path_shows_at_the_other(
    paths, disks, acceld, program, tmp_path
):
    out = tmp_path / "top/out"
    mounts = {paths[0]: SOURCE, out: {**SOURCE, "write": "through"}}
    daemon = acceld(mounts, cache={"memory": "16MiB", "disks": disks("64MiB")})
    job = program(daemon)
    job.check(paths[0], FILES)
    job((out / "dir/b").write_bytes, b"new")
    daemon.accel("du", out, check=True)
    assert job.read(paths[0] / "dir/b") == b"new"


def test_credentials_change_under_a_running_job(s3, paths, acceld, program, tmp_path):
    def mount_with(secret):
        credentials = {"access_key_id": s3.credentials.key_id, "secret_access_key": secret}
        return {paths[0]: {**SOURCE, "credentials": credentials}}

    daemon = acceld(mount_with(s3.credentials.secret))
    job = program(daemon)
    assert job.read(paths[0] / "dir/b") == FILES["dir/b"]
    reload(daemon, mount_with("wrong"))
    with fails_with(errno.EACCES):
        job.read(paths[0] / "a")
    reload(daemon, mount_with(s3.credentials.secret))
    job.check(paths[0], FILES)
    assert s3.data_bytes() == SIZE


def test_a_reload_that_fails_leaves_the_old_access_in_force(paths, disks, acceld):
    first, second = paths
    [disk] = tiers = disks("64MiB")
    daemon = acceld({first: SOURCE, second: SOURCE}, cache={"memory": "16MiB", "disks": tiers})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        daemon.policy = {
            **daemon.policy,
            "metrics": {"listen": f"127.0.0.1:{taken.getsockname()[1]}"},
        }
        wider = {first: SOURCE, second: {**SOURCE, "access": {"mode": "0755"}}}
        assert "cannot listen" in reload(daemon, wider, check=False).stderr
    directories = [*disk["path"].glob("?" * 16), *daemon.run_dir.glob("mounts/*")]
    assert len(directories) == 4
    assert {directory.stat().st_mode & 0o077 for directory in directories} == {0}


@pytest.mark.parametrize("how", ["stop", "removal"])
def test_a_mount_closes_with_an_overwritten_file_in_its_cache(
    disks, paths, acceld, program, tmp_path, how
):
    out = tmp_path / "top/out"
    other = {paths[0]: {"source": "s3://bucket/dir"}}
    mounts = {out: {**SOURCE, "write": "through"}, **other}
    daemon = acceld(mounts, cache={"memory": 0, "disks": disks("64MiB")})
    job = program(daemon)
    job.check(out, FILES)
    job((out / "a").write_bytes, b"new")
    if how == "removal":
        reload(daemon, other)
    daemon.stop()  # this checks its exit status
