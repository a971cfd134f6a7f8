"""A saved listing stands in for a scan, and freezes names and versions."""

import errno
import os

import pytest
from rig import dataset, fails_with, reload_with, unused_path

AWKWARD = ["a b", "100%", "-", "new\nline", "猫", os.fsdecode(b"\xff"), "zero"]
FILES = dataset("train", 12, 100) | {f"odd/{name}": os.fsencode(name[4:]) for name in AWKWARD}


@pytest.fixture
def data(mount):
    return mount(files=FILES | {"empty/": b""})


def save(data, tmp_path, below=""):
    path = tmp_path / "saved.manifest"
    path.write_text(data.daemon.accel("ls", "--manifest", data.path / below, check=True).stdout)
    return path


def frozen(acceld, data, manifest, below=""):
    path = unused_path()
    source = f"s3://{data.bucket}/{data.prefix}/{below}"
    return acceld({path: {"source": source, "manifest": manifest, "metadata_ttl": 0}}), path


@pytest.mark.parametrize("kept_as", ["file", "object"])
def test_a_mount_loads_it_in_place_of_a_scan(data, acceld, program, tmp_path, kept_as):
    tree = program(data).walk(data.path)
    manifest = save(data, tmp_path)
    assert manifest.read_bytes().isascii()
    if kept_as == "object":
        data.s3.put("bucket", "saved/train", manifest.read_bytes())
        manifest = "s3://bucket/saved/train"
    data.s3.reset()
    daemon, path = frozen(acceld, data, manifest)
    reader = program(daemon)
    assert reader.walk(path) == tree
    reader.check(path, FILES)
    with fails_with(errno.ENOENT):
        reader(os.stat, path / "train/absent")
    assert data.s3.count("LIST") == data.s3.count("HEAD") == 0


def test_it_freezes_names_and_versions(data, acceld, program, tmp_path):
    tree = program(data).walk(data.path)
    manifest = save(data, tmp_path)
    data.put("train/new", b"new")
    data.put("train/class0/00000", b"changed")
    data.delete("train/class1/00001")
    daemon, path = frozen(acceld, data, manifest)
    reader = program(daemon)
    for name in ["train/class0/00000", "train/class1/00001"] * 2:
        with fails_with(errno.ESTALE):
            reader.read(path / name)
    assert "the version that the mount's manifest names" in reader.stderr()
    assert reader.walk(path) == tree

    data.daemon.accel("refresh", data.path, check=True)
    save(data, tmp_path)
    daemon.accel("refresh", path, check=True)
    assert reader.walk(path) == program(data).walk(data.path)
    assert reader.read(path / "train/class0/00000") == b"changed"


@pytest.mark.parametrize("change", ["reload", "restart"])
def test_cached_data_stays_when_a_mount_gets_one_and_loses_it(data, program, tmp_path, change):
    def set_manifest(value):
        settings = data.daemon.policy["mounts"][str(data.path)]
        settings.pop("manifest", None)
        reload_with(data, **value)
        if change == "restart":
            data.daemon.kill()
            data.daemon.start()

    manifest = save(data, tmp_path)
    tree = program(data).walk(data.path)
    data.put("train/new", b"new")
    data.daemon.accel("refresh", data.path, check=True)
    program(data).check(data.path, FILES | {"train/new": b"new"})
    data.s3.reset()
    set_manifest({"manifest": manifest})
    assert program(data).walk(data.path) == tree
    program(data).check(data.path, FILES)
    assert data.s3.count() == 0
    set_manifest({})
    assert program(data).walk(data.path) == tree | {"train/new": 3}


def test_it_may_be_of_a_part_of_the_mount_or_of_more(data, acceld, program, tmp_path):
    train = program(data).walk(data.path / "train")
    daemon, path = frozen(acceld, data, save(data, tmp_path, "train"))
    assert program(daemon).listdir(path) == ["train"]
    assert program(daemon).walk(path / "train") == train
    daemon, path = frozen(acceld, data, save(data, tmp_path), "train")
    assert program(daemon).walk(path) == train


def test_one_of_many_pieces_survives_an_editor(data, acceld, program, tmp_path):
    for i in range(9000):
        (data.origin / f"train/{i:0240}").touch()
    manifest = save(data, tmp_path)
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    daemon, path = frozen(acceld, data, manifest)
    assert program(daemon).walk(path) == program(data).walk(data.path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: text.index("end ")], "it is cut off"),
        (lambda text: text.replace("directory empty\n", ""), "its count is not"),
        (lambda text: text.replace("manifest 1", "manifest 3"), "line 1: it is of a newer format"),
        (lambda text: text.replace("odd/zero", "../zero"), "not a clean relative path"),
        (lambda text: "train/a.jpg\n", "line 1: it does not start as a manifest does"),
        (lambda text: "x" * 20_000, "it is too long"),
        (lambda text: "", "it is cut off"),
        (None, "there is no such file"),
    ],
)
def test_a_bad_one_fails_with_the_cause_until_mended(
    data, acceld, program, tmp_path, damage, cause
):
    manifest = save(data, tmp_path)
    good = manifest.read_text()
    manifest.write_text(damage(good)) if damage else manifest.unlink()
    daemon, path = frozen(acceld, data, manifest)
    reader = program(daemon)
    with fails_with(errno.EIO):
        reader.listdir(path)
    assert cause in reader.stderr()
    assert cause in daemon.log_text()
    manifest.write_text(good)
    reader.check(path, FILES)


def test_only_one_directory_can_be_saved(data):
    for arguments, status, cause in [
        ([data.path / "odd/zero"], 1, "it is not a directory"),
        ([data.path / "absent"], 1, "absent"),
        ([data.path / "odd", data.path / "train"], 2, "of one directory"),
    ]:
        result = data.daemon.accel("ls", "--manifest", *arguments)
        assert (result.returncode, result.stdout) == (status, "")
        assert cause in result.stderr
