"""The calls that the kernel mount and the gateway use, and the library does not."""

import errno
import os

import pytest
from rig import BLOCK, content, fails_with

from harness.process import wait_until

CREATES = os.O_CREAT | os.O_RDWR | os.O_TRUNC
FIELDS = ["st_mode", "st_size", "st_ino", "st_uid", "st_gid", "st_mtime_ns", "tag", "is_staged"]
CREATED, REMOVED, RENAMED, ATTRIBUTES_SET, OPENED, MODIFIED, CLOSED, REPLACED = range(8)


def borrow(vfs, file, offset, size=1 << 40, splices=False):
    return vfs.call("borrow", file=file, offset=offset, size=size, flags=int(splices))


def give_back(vfs, loan):
    return vfs.call("give_back", span=loan.span).data


def borrow_all(vfs, file):
    data = b""
    while (loan := borrow(vfs, file, len(data))).size:
        data += give_back(vfs, loan)
    return data


def unnamed(vfs, path, data):
    file = vfs.call("create_unnamed", path=path, mode=0o644).file
    vfs.pwrite(file, data, 0)
    return file


def test_a_listing_gives_what_a_lookup_gives_and_asks_nothing_more(served, vfs_of):
    mount = served({f"object{i}": bytes(i) for i in range(7)}, write="local")
    vfs = vfs_of(mount)
    vfs.rename(mount.path / "object1", "moved")
    vfs.chmod(mount.path / "object2", 0o700)
    vfs.unlink(mount.path / "object3")
    vfs.pwrite(vfs.open(mount.path / "open", CREATES), b"still open", 0)
    vfs.listdir(mount.path)
    mount.s3.reset()
    items = vfs.items(mount.path)
    assert [item["name"] for item in items] == vfs.listdir(mount.path)
    assert len(items) == 7
    for item in items:
        status = vars(vfs.stat(mount.path / item["name"]))
        assert [item[field] for field in FIELDS] == [status[field] for field in FIELDS]
        assert bool(item["tag"]) == (item["name"] != "open")
    assert mount.s3.count() == 0


def test_a_borrowed_hit_lies_in_the_tier_and_is_counted(served, vfs_of):
    data = content(1, 2 * BLOCK + 99)
    mount = served({"file": data})
    vfs = vfs_of(mount)
    file = vfs.open(mount.path / "file", os.O_RDONLY)
    assert borrow_all(vfs, file) == data
    hits = mount.counter("hits")
    loan = borrow(vfs, file, BLOCK + 5, 10)
    assert loan.is_in_memory and loan.is_in_file
    vfs.close(file)
    assert give_back(vfs, loan) == data[BLOCK + 5 : BLOCK + 15]
    assert mount.counter("hits") == hits + 1
    assert mount.counter("read_bytes") == len(data) + 10


@pytest.mark.parametrize("splices", [False, True])
def test_borrowed_bytes_stay_while_the_cache_turns_over(served, vfs_of, splices):
    files = {"kept": content(1, 12 * BLOCK), "other": content(2, 12 * BLOCK)}
    mount = served(files, cache={"memory": "16MiB"}, prefetch="off")
    vfs = vfs_of(mount)
    kept, other = (vfs.open(mount.path / name, os.O_RDONLY) for name in files)
    offsets = range(0, 12 * BLOCK, BLOCK)
    loans = [borrow(vfs, kept, offset, splices=splices) for offset in offsets]
    assert 0 < sum(loan.is_in_file for loan in loans) <= 4, "at most half of the cache is lent"
    mount.daemon.accel("free", mount.path, check=True)
    assert borrow_all(vfs, other) == files["other"]
    for offset, loan in zip(offsets, loans, strict=True):
        assert give_back(vfs, loan) == files["kept"][offset : offset + loan.size]


def test_a_range_is_copied_from_an_object_and_from_a_staged_file(served, vfs_of):
    data = content(3, 2 * BLOCK + 7)
    mount = served({"object": data}, write="through")
    vfs = vfs_of(mount)
    source = vfs.open(mount.path / "object", os.O_RDONLY)
    for name in "first", "second":
        file = vfs.open(mount.path / name, CREATES)
        size = vfs.call("copy_range", file=file, source=source, source_offset=1, size=1 << 30).size
        vfs.close(source)
        data, source = data[1:], file
        assert (size, borrow_all(vfs, file)) == (len(data), data)
    vfs.close(file)
    assert (mount.origin / "second").read_bytes() == data


def test_an_unnamed_file_shows_whole_or_not_at_all(served, vfs_of):
    mount = served({"old": b"old"}, write="through")
    vfs = vfs_of(mount)
    vfs.close(unnamed(vfs, mount.path / "abandoned/file", b"lost"))
    for key in "old", "a/b/new":
        file = unnamed(vfs, mount.path / key, b"whole")
        assert (mount.origin / "old").read_bytes() == (b"old" if key == "old" else b"whole")
        vfs.call("commit", file=file, other=key)
        assert (mount.origin / key).read_bytes() == b"whole"
        vfs.close(file)
    staged = vfs.stat(mount.path / "old")
    mount.daemon.accel("free", mount.path, check=True)
    retired = vfs.stat(mount.path / "old")
    assert (staged.is_staged, retired.is_staged, staged.tag) == (True, False, retired.tag)
    unnamed(vfs, mount.path / "old", b"cut short")
    mount.daemon.kill()
    mount.daemon.start()
    mount.daemon.accel("flush", check=True)
    assert sorted(os.listdir(mount.origin)) == vfs_of(mount).listdir(mount.path) == ["a", "old"]


def test_a_commit_can_be_conditional(served, vfs_of):
    mount = served({"old": b"old"}, write="through")
    vfs = vfs_of(mount)
    old = vfs.stat(mount.path / "old")
    same = {"other": "old", "object": old.object, "size": old.st_size}
    first, second = (unnamed(vfs, mount.path / "old", data) for data in (b"1st", b"2nd"))
    with fails_with(errno.EEXIST):
        vfs.call("commit", file=first, other="old", flags=os.O_EXCL)
    vfs.call("commit", file=first, **same)
    with fails_with(errno.ESTALE):
        vfs.call("commit", file=second, **same)
    vfs.close(first)
    vfs.close(second)
    assert {path.name: path.read_bytes() for path in mount.origin.iterdir()} == {"old": b"1st"}


def test_links_are_followed_only_on_request_and_within_the_mount(served, vfs_of):
    mount = served({"dir/sub/file": b"x", "old.rclonelink": b"dir/sub"}, write="back")
    vfs = vfs_of(mount)
    links = {"dir/up": "../old/./", "whole": f"{mount.path}/dir", "loop": "loop", "none": "no/x"}
    links |= {"out": "dir/../../mount/dir", "etc": "/etc", "near": f"{mount.path}2"}
    for key, target in links.items():
        vfs.symlink(target, mount.path / key)
        assert vfs.readlink(mount.path / key) == target
    for key, found in [
        ("dir/sub/file", "dir/sub/file"),
        ("old", "dir/sub"),
        ("whole/up/file", "dir/sub/file"),
        ("whole/up/new/name", "dir/sub/new/name"),
        ("none", "no/x"),
    ]:
        assert vfs.call("resolve", path=mount.path / key).key == found
    assert vfs.call("resolve", path=mount.path / "whole/up", flags=os.O_NOFOLLOW).key == "dir/up"
    for key in "loop", "out", "etc/passwd", "near":
        with fails_with(errno.ELOOP if key == "loop" else errno.EXDEV):
            vfs.call("resolve", path=mount.path / key)
    for key, error in ("old", errno.ELOOP), ("etc", errno.ELOOP), ("etc/passwd", errno.ENOTDIR):
        with fails_with(error):
            vfs.open(mount.path / key, os.O_RDONLY)


def test_a_watcher_hears_of_programs_and_of_the_source(served, vfs_of):
    mount = served({"theirs": b"old"}, write="back")
    vfs = vfs_of(mount)
    vfs.listdir(mount.path)
    vfs.call("changes", path=mount.path)
    mount.run(["sh", "-ec", 'cd "$0"; echo > a; chmod 700 a; mv a b; rm b', mount.path])
    heard = iter(vfs.call("changes", path=mount.path).changes)
    for kind, key in (CREATED, "a"), (CLOSED, "a"), (ATTRIBUTES_SET, "a"), (RENAMED, "a"):
        assert [kind, key, "b" if kind == RENAMED else ""] in heard
    assert [REMOVED, "b", ""] in heard
    mount.put("theirs", b"newer")
    mount.daemon.accel("refresh", mount.path, check=True)
    wait_until(
        lambda: [REPLACED, "theirs", ""] in vfs.call("changes", path=mount.path).changes,
        "the change in the source",
    )
