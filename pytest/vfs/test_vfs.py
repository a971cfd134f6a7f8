"""What a local directory cannot be the model for: identities, versions, and accel's own numbers."""

import errno
import json
import os
import random

import pytest
from rig import BLOCK, fails_with

from harness.process import wait_until

FILES = {"object": b"from the source", "dir/inner": b"inner"}
STRANGER, MEMBER, GROUP = 61001, 61002, 61000
CREATES = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
FIELDS = ["st_mode", "st_size", "st_ino", "st_dev", "st_uid", "st_gid", "st_mtime_ns"]


def save(vfs, path, data):
    file = vfs.open(path, CREATES, 0o666)
    vfs.pwrite(file, data, 0)
    vfs.close(file)


def test_the_vfs_and_the_library_show_the_same_attributes(served, vfs_of):
    mount = served(FILES | {"moved": b"moved", "touched": b"touched"}, write="local")
    vfs = vfs_of(mount)
    save(vfs, mount.path / "staged", b"staged")
    vfs.mkdir(mount.path / "made", 0o750)
    vfs.rename(mount.path / "moved", "redirected")
    vfs.utime(mount.path / "touched", ns=(10**18, 10**18))
    code = """
        import json, os, sys
        print(json.dumps({
            each.name: [each.inode(), *(getattr(os.stat(each), field) for field in sys.argv[2:])]
            for each in os.scandir(sys.argv[1])
        }))
    """
    expected = json.loads(mount.python(code, mount.path, *FIELDS))
    assert len(expected) == 6
    for name, _, inode in vfs.entries(mount.path):
        file = vfs.open(mount.path / name, os.O_RDONLY)
        for status in vfs.stat(mount.path / name), vfs.fstat(file):
            assert [inode, *(getattr(status, field) for field in FIELDS)] == expected[name], name
        vfs.close(file)
    assert vfs.statvfs(mount.path).f_blocks == (256 << 20) // 4096


@pytest.mark.root
def test_each_call_is_held_to_the_access_of_the_mount(served, vfs_of):
    mount = served(FILES, write="back", access={"group": GROUP, "mode": "0640"})
    stranger = vfs_of(mount, uid=STRANGER, gid=STRANGER)
    member = vfs_of(mount, uid=MEMBER, gid=GROUP)
    path = mount.path / "object"
    vfs_of(mount).stat(path)
    for call in stranger.stat, stranger.listdir, stranger.unlink, member.unlink, member.mkdir:
        with fails_with(errno.EACCES):
            call(path)
    for vfs, flags in (stranger, os.O_RDONLY), (member, os.O_RDWR), (member, CREATES):
        with fails_with(errno.EACCES):
            vfs.open(path, flags)
    assert member.pread(member.open(path, os.O_RDONLY), 99, 0) == FILES["object"]


@pytest.mark.root
def test_a_new_file_belongs_to_its_caller(served, vfs_of):
    mount = served({}, write="back", access={"group": GROUP, "mode": "0660"})
    save(vfs_of(mount, uid=MEMBER, gid=GROUP), mount.path / "mine", b"mine")
    owner = mount.run(["stat", "-c%u:%g", mount.path / "mine"]).stdout
    assert owner == f"{MEMBER}:{GROUP}\n"


def test_an_open_file_never_mixes_two_versions(served, vfs_of):
    old = random.Random(1).randbytes(3 * BLOCK)
    mount = served({"file": old}, prefetch="off")
    vfs = vfs_of(mount)
    file = vfs.open(mount.path / "file", os.O_RDONLY)
    assert vfs.pread(file, 100, 0) == old[:100]
    mount.put("file", bytes(3 * BLOCK))
    with fails_with(errno.ESTALE):
        vfs.pread(file, 2 * BLOCK, BLOCK - 1)


@pytest.mark.parametrize("new", [b"", b"new", bytes(2 * BLOCK + 1)], ids=len)
@pytest.mark.parametrize("asks_size", [False, True])
def test_a_file_takes_its_version_at_its_first_use(served, vfs_of, new, asks_size):
    names = ["replaced.bin", "removed.bin", "footer.bin"]
    mount = served(dict.fromkeys(names, b"the old one"), metadata_ttl="never", prefetch="off")
    vfs = vfs_of(mount)
    vfs.listdir(mount.path)
    mount.put("replaced.bin", new)
    mount.put("footer.bin", new)
    mount.delete("removed.bin")
    replaced, removed, footer = (vfs.open(mount.path / name, os.O_RDONLY) for name in names)
    if asks_size:
        assert vfs.fstat(replaced).st_size == len(new)
        vfs.fstat(removed)
    assert vfs.pread(replaced, 3 * BLOCK, 0) == new
    with fails_with(errno.ENOENT):
        vfs.pread(removed, 99, 0)
    with fails_with(errno.ESTALE):
        vfs.pread(footer, 3, len("the old "))


def test_reads_are_counted_and_start_read_ahead(served, vfs_of):
    data = random.Random(2).randbytes(12 * BLOCK)
    mount = served({"file": data})
    vfs = vfs_of(mount)
    file = vfs.open(mount.path / "file", os.O_RDONLY)
    for offset in range(0, 4 * BLOCK, BLOCK // 2):
        assert vfs.pread(file, BLOCK // 2, offset) == data[offset : offset + BLOCK // 2]
    assert mount.counter("read_bytes") == 4 * BLOCK
    assert mount.counter("hits") + mount.counter("misses") == 8
    wait_until(lambda: mount.counter("cached_bytes") > 4 * BLOCK, "read-ahead")


def test_a_save_that_runs_out_of_room_keeps_the_old_object(served, vfs_of):
    mount = served(FILES, write="back")
    vfs = vfs_of(mount)
    file = vfs.open(mount.path / "object", os.O_RDWR | os.O_TRUNC)  # so it cannot spill
    with fails_with(errno.ENOSPC):
        for block in range(64):
            vfs.pwrite(file, bytes(8 << 20), block << 23)
    with pytest.raises(OSError):
        vfs.close(file)
    assert mount.run(["cat", mount.path / "object"]).stdout == "from the source"


def test_a_save_is_kept_aside_if_the_daemon_dies_under_it(served, vfs_of):
    mount = served(FILES, write="back")
    vfs = vfs_of(mount)
    vfs.pwrite(vfs.open(mount.path / "object", CREATES), b"half", 0)
    mount.daemon.kill()
    mount.daemon.start()
    [partial] = wait_until(lambda: list(mount.origin.glob(".object.partial-*")), "the partial file")
    assert partial.read_bytes() == b"half"
    assert (mount.origin / "object").read_bytes() == FILES["object"]
