"""A hit needs no daemon, and a miss does not wait for one for ever."""

import errno
import os

import pytest
from rig import BLOCK, KiB, content, dataset, fails_with, unused_path

FILES = {**dataset("train", 12, 10 * KiB), "large": content(0, 2 * BLOCK + 5), "empty": b""}


def use_everything(reader, data):
    reader.check(data.path, FILES)
    assert {name: size for name, size in reader.walk(data.path).items() if size is not None} == {
        name: len(body) for name, body in FILES.items()
    }
    assert reader(os.stat, data.path / "large").st_size == len(FILES["large"])
    with fails_with(errno.ENOENT):
        reader(os.stat, data.path / "train/absent")


@pytest.mark.parametrize("tier", ["memory", "disk"])
def test_warm_calls_finish_while_the_daemon_is_stopped(disks, mount, program, tier):
    data = mount(
        {"memory": "64MiB" if tier == "memory" else 0, "disks": disks("64MiB")}, files=FILES
    )
    veteran = program(data)
    use_everything(veteran, data)
    hits, misses = data.counter("hits"), data.counter("misses")
    data.s3.reset()
    with data.daemon.paused():
        use_everything(veteran, data)
        use_everything(program(data), data)
    assert data.counter("hits") >= hits + 2 * (len(FILES) - 1)
    assert data.counter("misses") == misses
    assert data.s3.count() == 0


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_warm_calls_finish_when_the_daemon_is_gone(mount, program, end):
    data = mount(files=FILES)
    veteran = program(data)
    use_everything(veteran, data)
    getattr(data.daemon, end)()
    use_everything(veteran, data)
    use_everything(program(data), data)


def test_an_expired_entry_serves_when_no_daemon_answers(mount, program):
    data = mount(files={"file": b"bytes"}, metadata_ttl=0)
    reader = program(data)
    assert reader.read(data.path / "file") == b"bytes"
    with data.daemon.paused():
        assert reader.read(data.path / "file") == b"bytes"


@pytest.mark.parametrize("state", ["stopped", "dead"])
def test_a_miss_fails_in_time_and_says_why(mount, program, state):
    data = mount(files={"cold": b"bytes"}, timeout="1s")
    reader = program(data)
    with data.daemon.paused():
        if state == "dead":
            data.daemon.kill()
        with fails_with(errno.EIO):
            reader.read(data.path / "cold")
    [line] = reader.stderr().splitlines()
    assert str(data.path / "cold") in line
    assert "daemon" in line or "acceld" in line


def test_hits_and_misses_count_read_calls_that_return_data(mount, program):
    data = mount(files={"file": content(0, 3 * BLOCK)}, prefetch="off")
    reader = program(data)
    fd = reader(os.open, data.path / "file", os.O_RDONLY)
    for offset in [2 * BLOCK, 2 * BLOCK + 1, 2 * BLOCK + 2, 3 * BLOCK]:
        reader(os.pread, fd, 1, offset)
    assert data.counter("hits") == 2
    assert data.counter("misses") == 1


@pytest.mark.parametrize("changed", [0, 1])
def test_a_running_program_follows_a_mount_to_another_dataset(s3, acceld, program, changed):
    """The old index stays live for the other mount, so only the table shows the change."""
    paths, files = [unused_path(), unused_path()], {"kept": b"kept", "replaced": b"old"}
    settings = {"source": "s3://bucket", "metadata_ttl": "1h"}
    for name, body in files.items():
        s3.put("bucket", name, body)
    daemon = acceld(dict.fromkeys(paths, settings))
    reader = program(daemon)
    reader.check(paths[0], files)
    with daemon.paused():
        reader.check(paths[1], files)
    fds = {top / name: reader(os.open, top / name, os.O_RDONLY) for top in paths for name in files}
    assert {reader(os.pread, fd, 9, 0) for fd in fds.values()} == set(files.values())

    s3.put("bucket", "replaced", b"new!")
    mounts = {str(path): settings for path in paths}
    mounts[str(paths[changed])] = {**settings, "timeout": "30s"}
    daemon.rewrite_policy({**daemon.policy, "mounts": mounts})
    daemon.accel("reload", check=True)

    # The daemon chooses which mount keeps the old dataset.
    path_with = {reader.read(path / "replaced"): path for path in paths}
    assert path_with.keys() == {b"old", b"new!"}
    moved, stayed = path_with[b"new!"], path_with[b"old"]
    assert reader(os.pread, fds[moved / "kept"], 9, 0) == b"kept"
    with fails_with(errno.ESTALE):
        reader(os.pread, fds[moved / "replaced"], 9, 0)
    with daemon.paused():
        assert reader.read(moved / "replaced") == b"new!"
        assert reader(os.pread, fds[stayed / "replaced"], 9, 0) == b"old"
