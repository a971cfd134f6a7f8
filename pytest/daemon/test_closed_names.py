"""What a stored mode closes stays out of every file that a shared mount's users can read, whichever
way it would come in."""

import os
import secrets
import stat

import pytest
from rig import BLOCK, KiB, content, unused_path

from harness.cluster import Cluster
from harness.process import wait_until
from harness.ufs import DIRECTORY, MAKE_DIRECTORY, OWN_ATTRIBUTES, SET_ATTRIBUTES, Source

SHARED = {"mode": "0755"}
OWNER = [os.getuid(), os.getgid()]
SECRET, SECRET_NAME, PUBLIC = (secrets.token_hex(12) for _ in range(3))
OPEN = {f"d{d}/{i:03}.bin": PUBLIC.encode() + content(i, KiB) for d in range(4) for i in range(20)}
CLOSED = {"d1/010-private.bin": SECRET.encode(), f"d2-private/below/{SECRET_NAME}": SECRET.encode()}


def readable(daemon):
    """The bytes of the files in the run directory that others than the daemon's user can read."""
    found = []
    for top, directories, names in os.walk(daemon.run_dir):
        directories[:] = [d for d in directories if os.stat(f"{top}/{d}").st_mode & 0o011]
        for path in (f"{top}/{name}" for name in names):
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode) and mode & 0o044:
                found += allocated_parts(path)
    return b"".join(found)


def allocated_parts(path):
    with open(path, "rb", buffering=0) as file:
        end = 0
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                return
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            yield os.pread(file.fileno(), end - start, start)


def leaks(daemon):
    found = readable(daemon)
    assert PUBLIC.encode() in found, "the search cannot see the cache"
    return [word for word in (SECRET, SECRET_NAME) if word.encode() in found]


@pytest.fixture
def other_node(s3):
    """It has written OPEN and CLOSED where the first mount of the `mount` fixture reads."""
    with Source("s3://bucket/prefix0", s3.env, attributes=OWN_ATTRIBUTES) as source:
        for name, data in OPEN.items():
            s3.put("bucket", f"prefix0/{name}", data)
        file, below = CLOSED
        source.store(file, CLOSED[file], stored={"mode": 0o600, "owner": OWNER}).ok()
        source.change(MAKE_DIRECTORY, "d2-private", stored={"mode": 0o700, "owner": OWNER}).ok()
        s3.put("bucket", f"prefix0/{below}", CLOSED[below])
        yield source


def by_opening(data, reader):
    reader.check(data.path, CLOSED | dict([OPEN.copy().popitem()]))


def by_walking(data, reader):
    reader.walk(data.path)
    reader.check(data.path, dict(sorted((OPEN | CLOSED).items())))


def by_reading_around_them(data, reader):
    for name in ["", "d0", "d1", "d2", "d3"]:
        reader.listdir(data.path / name)
    reader.check(data.path, OPEN)


def by_warming(data, reader):
    data.daemon.accel("warm", data.path, check=True)
    refused = data.daemon.accel("warm", data.path / "d2-private")
    assert refused.returncode != 0 and "its mode closes it" in refused.stderr


def by_a_plan(data, reader):
    lines = "".join(f"{data.path / name}\n" for name in [*CLOSED, *OPEN])
    data.daemon.accel("plan", "-", input=lines, check=True)
    wait_until(lambda: data.counter("cached_bytes") >= len(OPEN) * KiB, "the plan")


@pytest.mark.parametrize(
    "way", [by_opening, by_walking, by_reading_around_them, by_warming, by_a_plan]
)
def test_nothing_closed_comes_in_and_its_owner_still_reads_it(mount, other_node, program, way):
    data = mount(access=SHARED)
    way(data, program(data.daemon))
    assert leaks(data.daemon) == []
    program(data.daemon).check(data.path, CLOSED)
    assert leaks(data.daemon) == []


def test_a_manifest_that_lacks_the_mode_does_not_open_a_file(mount, other_node, program, tmp_path):
    plain = mount()
    text = plain.daemon.accel("ls", "--manifest", plain.path / "d1", check=True).stdout
    assert text.startswith("accel-manifest 1\n")
    (tmp_path / "manifest").write_text(text)
    manifest = f"file://{tmp_path}/manifest"
    data = mount(access=SHARED, source="s3://bucket/prefix0", manifest=manifest)
    data.daemon.accel("warm", data.path)
    wait_until(lambda: not leaks(data.daemon), "the bytes to be erased")
    assert stat.S_IMODE(program(data.daemon)(os.stat, data.path / min(CLOSED)).st_mode) == 0o600


def test_a_chmod_elsewhere_withdraws_what_was_cached_and_another_brings_it_back(
    mount, other_node, program
):
    files = {"was/open/" + SECRET_NAME: SECRET.encode(), "large": SECRET.encode() * (BLOCK // 10)}
    made = {name: other_node.store(name, data).ok().attr for name, data in files.items()}
    data = mount(access=SHARED)
    data.daemon.accel("warm", data.path, check=True)
    assert leaks(data.daemon) == [SECRET, SECRET_NAME]
    large = {"size": made["large"].size, "expected": made["large"].tag}
    for mode, expected in [(0o700, []), (0o755, [SECRET, SECRET_NAME])]:
        stored = {"mode": mode, "owner": OWNER}
        other_node.change(SET_ATTRIBUTES, "was", entry_kind=DIRECTORY, stored=stored).ok()
        other_node.change(SET_ATTRIBUTES, "large", stored=stored, **large).ok()
        data.daemon.accel("refresh", data.path, check=True)
        program(data.daemon).check(data.path, files)
        wait_until(lambda: leaks(data.daemon) == expected, oct(mode))  # noqa: B023


def test_a_mount_that_becomes_shared_lets_go_of_what_is_closed(mount, other_node, program):
    data = mount()
    by_walking(data, program(data.daemon))
    data.daemon.stop()
    data.daemon.policy["mounts"][str(data.path)]["access"] = SHARED
    data.daemon.rewrite_policy(data.daemon.policy)
    data.daemon.start()
    program(data.daemon).check(data.path, dict([OPEN.copy().popitem()]))
    assert leaks(data.daemon) == []


def test_no_node_caches_them_for_another(s3, other_node, program, tmp_path):
    files = {f"private/{number}.bin": SECRET.encode() for number in range(8)}
    for name, body in files.items():
        other_node.store(name, body, stored={"mode": 0o600, "owner": OWNER}).ok()
    path = unused_path()
    mounts = {str(path): {"source": "s3://bucket/prefix0", "access": SHARED}}
    with Cluster(tmp_path, 2, {"cache": {"memory": "64MiB"}, "mounts": mounts}, s3.env) as nodes:
        for reader in map(program, nodes):
            reader.check(path, files | CLOSED | OPEN)
            reader.walk(path)
        assert nodes.counter("peer_bytes") > 0
        assert [leaks(node) for node in nodes] == [[], []]


def test_a_chmod_on_one_node_withdraws_them_on_the_others(s3, program, tmp_path):
    files = {f"d/{SECRET_NAME}": SECRET.encode(), "file": SECRET.encode(), "open": PUBLIC.encode()}
    for name, body in files.items():
        s3.put("bucket", name, body)
    path = tmp_path / "mount"
    settings = {"source": "s3://bucket", "access": SHARED, "write": "through", "metadata_ttl": "1h"}
    cache = {"memory": "64MiB", "disks": [{"path": "{node}/disk", "size": "1GiB"}]}
    with Cluster(tmp_path, 2, {"cache": cache, "mounts": {str(path): settings}}, s3.env) as nodes:
        writer, reader = map(program, nodes)
        reader.check(path, files)
        assert leaks(nodes[1]) == [SECRET, SECRET_NAME]
        for name in ["d", "file"]:
            writer(os.chmod, path / name, 0o700)
        wait_until(lambda: not leaks(nodes[1]), "the other node to withdraw them")
        reader.check(path, files)


def test_a_mount_above_the_writers_finds_them_with_no_flag_in_its_root(mount, other_node, program):
    name = "d2-private/below/ours.bin"
    other_node.store(name, SECRET.encode(), stored={"mode": 0o644, "owner": OWNER}).ok()
    data = mount(access=SHARED, source="s3://bucket", prefetch="off")
    reader, top = program(data.daemon), data.path / "prefix0"
    reader.check(top, dict([OPEN.copy().popitem()]))
    reader(os.stat, top / name)
    reader.check(top, {name: SECRET.encode()})
    assert stat.S_IMODE(reader(os.stat, top / "d2-private").st_mode) == 0o700
    wait_until(lambda: not leaks(data.daemon), "the bytes to be erased")
