"""Links and stored attributes on their way into the index: what they cost, and when they change."""

import errno
import os
import stat
import time

import pytest
from rig import KiB, dataset, fails_with, unused_path

from harness.cluster import Cluster
from harness.process import wait_until
from harness.ufs import LINK, LIST_FLAT, MAKE_DIRECTORY, OWN_ATTRIBUTES, SET_ATTRIBUTES, Source

SHARED = {"mode": "0755"}
FILES = dataset("train", 40, KiB)
SCRIPT = {"mode": 0o755, "owner": [1234, 4321], "mtime_ns": 1_500_000_000_123_456_789}


@pytest.fixture
def other_node(s3):
    """It writes where the first mount of the `mount` fixture reads."""
    with Source("s3://bucket/prefix0", s3.env, attributes=OWN_ATTRIBUTES) as source:
        yield source


def shown(program, path):
    st = program(os.lstat, path)
    owner = [st.st_uid, st.st_gid]
    return {"mode": stat.S_IMODE(st.st_mode), "owner": owner, "mtime_ns": st.st_mtime_ns}


def backdate(top):
    for path in top.rglob("*"):
        os.utime(path, (1_600_000_000,) * 2)


def heads(s3):
    return [each.key.partition("/")[2] for each in s3.log if each.method == "HEAD"]


def test_an_ordinary_dataset_costs_a_shared_mount_one_request_or_none(mount, program):
    walked, opened = (mount(files=FILES, access=SHARED, prefetch="off") for _ in range(2))
    for each in walked, opened:
        backdate(each.origin)
    program(walked.daemon).walk(walked.path)
    program(walked.daemon).check(walked.path, FILES)
    assert heads(walked.s3) == []
    reader = program(opened.daemon)
    reader.check(opened.path, dict(list(FILES.items())[:20]))
    for name in FILES:
        reader(os.stat, opened.path / name)
    assert heads(opened.s3) == [".accel-attributes"]


def test_looking_for_other_tools_attributes_costs_about_one_request_a_directory(mount, program):
    data = mount(files=FILES, attributes=True)
    backdate(data.origin)
    reader = program(data.daemon)
    reader.walk(data.path)
    reader.check(data.path, FILES)
    directories = 6
    assert 0 < len(heads(data.s3)) <= directories + 4
    data.s3.reset()
    data.daemon.accel("warm", data.path, check=True)
    assert heads(data.s3) == []


def test_a_chmod_elsewhere_shows_though_the_etag_stays_and_the_bytes_stay_cached(
    mount, other_node, program
):
    made = other_node.store("d/tool", b"bytes", stored=SCRIPT).ok().attr
    data = mount(access=SHARED, metadata_ttl="1s")
    reader = program(data.daemon)
    assert reader.listdir(data.path / "d") == ["tool"]
    assert shown(reader, data.path / "d/tool") == SCRIPT
    assert reader.read(data.path / "d/tool") == b"bytes"
    changed = SCRIPT | {"mode": 0o444}
    change = {"size": made.size, "expected": made.tag, "stored": changed}
    assert other_node.change(SET_ATTRIBUTES, "d/tool", **change).ok().attr.tag == made.tag
    wait_until(lambda: shown(reader, data.path / "d/tool") == changed, "the new mode")
    assert reader.read(data.path / "d/tool") == b"bytes"
    assert data.counter("origin_bytes") == 5


def test_a_listing_asks_again_only_about_what_has_changed(mount, other_node, program):
    for name in "abc":
        other_node.store(name, b"x", stored=SCRIPT).ok()
    time.sleep(3)  # a change within the second of the last one would look like none
    data = mount(access=SHARED)
    reader = program(data.daemon)
    reader.listdir(data.path)
    other_node.store("b", b"new", stored=SCRIPT | {"mode": 0o644}).ok()
    data.s3.reset()
    data.daemon.accel("refresh", data.path, check=True)
    assert set(heads(data.s3)) == {"b"}
    assert [shown(reader, data.path / name)["mode"] for name in "abc"] == [0o755, 0o644, 0o755]


def test_a_link_costs_one_read_and_is_then_a_hit_even_after_a_restart(mount, program):
    data = mount(files={"latest.rclonelink": b"step-900", "step-900/model": b"weights"})
    reader = program(data.daemon)
    assert stat.S_ISLNK(reader(os.lstat, data.path / "latest").st_mode)
    assert data.s3.count() == 1
    assert reader.read(data.path / "latest/model") == b"weights"
    data.daemon.stop()
    data.daemon.start()
    with data.daemon.paused():
        assert program(data.daemon)(os.readlink, data.path / "latest") == "step-900"
    data.daemon.accel("warm", data.path, check=True)
    listing = data.daemon.accel("ls", "--json", data.path, check=True).stdout
    assert '"link"' in listing


def test_links_keep_their_place_in_a_directory_that_is_listed_in_ranges(mount, program):
    names = {f"{number:05}": number % 3 == 0 for number in range(900)}
    names |= {f"{name}-a": False for name in list(names)[::3]}
    files = {name + ".rclonelink" * is_link: b"x" for name, is_link in names.items()}
    data = mount(files=files | {"00001.rclonelink": b"hidden by the file"})
    data.s3.page_size = 20
    reader = program(data.daemon)
    assert reader.listdir(data.path) == sorted(names)
    assert any("start-after" in each.query for each in data.s3.log)
    assert [reader(os.path.islink, data.path / name) for name in ["00000", "00001"]] == [
        True,
        False,
    ]


def test_a_manifest_has_links_and_attributes(mount, other_node, program, tmp_path):
    other_node.store("d/tool", b"bytes", stored=SCRIPT).ok()
    other_node.store("d/link", b"tool", entry_kind=LINK).ok()
    data = mount(access=SHARED)
    text = data.daemon.accel("ls", "--manifest", data.path, check=True).stdout
    assert text.startswith("accel-manifest 2\n")
    (tmp_path / "real").write_text(text)
    (tmp_path / "manifest").symlink_to("real")
    frozen = mount(
        access=SHARED, source="s3://bucket/prefix0", manifest=f"file://{tmp_path}/manifest"
    )
    frozen.s3.reset()
    reader = program(frozen.daemon)
    assert shown(reader, frozen.path / "d/tool") == SCRIPT
    assert reader.read(frozen.path / "d/link") == b"bytes"
    assert {each.kind for each in frozen.s3.log} == {"GET"}


def test_nodes_share_the_links_and_attributes_of_a_listing(s3, other_node, program, tmp_path):
    other_node.store("tool", b"bytes", stored=SCRIPT).ok()
    other_node.store("link", b"tool", entry_kind=LINK).ok()
    path = unused_path()
    mounts = {str(path): {"source": "s3://bucket/prefix0", "access": SHARED}}
    with Cluster(tmp_path, 2, {"cache": {"memory": "64MiB"}, "mounts": mounts}, s3.env) as nodes:
        s3.reset()
        for reader in map(program, nodes):
            assert reader.listdir(path) == ["link", "tool"]
            assert shown(reader, path / "tool") == SCRIPT
            assert reader.read(path / "link") == b"bytes"
        assert sorted(heads(s3)) == ["link.rclonelink", "tool"]


def test_warm_loads_what_links_lead_to_within_the_mount(mount):
    links = {"a": "../../blobs/1", "b": "../../via/2", "c": "a", "out": "/etc", "gone": "x/y"}
    files = {f"snapshots/main/{name}.rclonelink": to.encode() for name, to in links.items()}
    files |= {
        "via.rclonelink": b"blobs",
        "loop.rclonelink": b"loop",
        "latest.rclonelink": b"snapshots",
    }
    data = mount(files=files | {f"blobs/{number}": bytes(1000 * number) for number in (1, 2, 4)})
    names = [data.path / "latest/main", data.path / "loop"]
    assert "2 files" in data.daemon.accel("warm", *names, check=True).stdout
    assert data.counter("cached_bytes") == 3000
    refused = data.daemon.accel("pin", data.path / "latest")
    assert refused.returncode != 0 and "symbolic link" in refused.stderr


def test_a_read_that_shows_another_tools_mode_corrects_its_directory(mount, program):
    data = mount(files=dict.fromkeys("az", b"x"), attributes=True)
    for name in "mn":
        data.put(name, b"x")
        os.utime(data.origin / name, (1_600_000_000,) * 2)
        data.s3.set_metadata(data.bucket, f"{data.prefix}/{name}", {"x-amz-meta-mode": "33261"})
    reader = program(data.daemon)
    reader.listdir(data.path)
    assert shown(reader, data.path / "n")["mode"] != 0o755
    reader.read(data.path / "m")
    assert [shown(reader, data.path / name)["mode"] for name in "mn"] == [0o755] * 2


def test_an_open_that_has_listed_below_its_name_answers_a_later_stat(mount, program):
    data = mount(files={"weights": b"x"}, prefetch="off")
    program(data.daemon).read(data.path / "weights")
    data.s3.reset()
    with fails_with(errno.ENOTDIR):
        program(data.daemon).listdir(data.path / "weights")
    assert program(data.daemon)(os.stat, data.path / "weights").st_size == 1
    assert data.s3.count() == 0


def test_a_key_that_no_file_can_have_still_shows_its_directorys_mode(s3, other_node):
    closed = {"mode": 0o700, "owner": [1, 1]}
    other_node.change(MAKE_DIRECTORY, "top/closed", stored=closed).ok()
    s3.put("bucket", "prefix0/top/closed/below//file", b"x")
    with Source("s3://bucket/prefix0", s3.env, attributes=OWN_ATTRIBUTES) as fresh:
        assert list(fresh.page(LIST_FLAT, "top/closed/b").ok().entries) == ["elow//file"]
        assert fresh.known_directory("top/closed").stored == closed
