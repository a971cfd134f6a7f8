"""A read-only kernel mount."""

import os
import random
import shutil
from pathlib import Path

import pytest
from kernel import MIB, as_user, fails_with

from harness.process import wait_until

pytestmark = [pytest.mark.root, pytest.mark.fuse]

LARGE = random.Random(1).randbytes(5 * MIB + 77)


@pytest.mark.parametrize("memory", ["64MiB", 0])
def test_reads_mappings_and_programs(mounted, memory):
    files = {"d/large": LARGE, "empty": b"", "echo": Path(shutil.which("echo")).read_bytes()}
    mount = mounted(files, memory=memory)
    with (mount.path / "d/large").open("rb") as file:
        assert os.pread(file.fileno(), 100, 2 * MIB - 50) == LARGE[2 * MIB - 50 :][:100]
    with mount.talking(preloaded=False) as kernel:  # a fault here would hold up our S3 server
        mapped = kernel("hash(int.from_bytes(mmap.mmap(os.open('d/large', 0), 0, prot=1)[:]))")
    assert mapped == str(hash(int.from_bytes(LARGE)))
    direct = mount.shell("dd if=d/large iflag=direct bs=3M status=none", text=False)
    assert direct.stdout == LARGE
    assert (mount.path / "empty").read_bytes() == b""
    assert mount.shell("./echo ran").stdout == "ran\n"
    with fails_with("EROFS"):
        (mount.path / "new").touch()


def test_a_listing_brings_attributes_and_a_second_read_needs_no_daemon(mounted):
    names = sorted(f"{number}-{'x' * (number % 250)}" for number in range(600))
    mount = mounted({f"d/{name}": name.encode() for name in names})
    assert [path.name for path in (mount.path / "d").iterdir()] == names
    (mount.path / "d" / names[0]).read_bytes()
    with mount.daemon.paused():
        script = f"cat {mount.path}/d/{names[0]}; stat -c %s {mount.path}/d/{names[-1]}"
        shown = mount.plain(["sh", "-c", script], timeout=20).stdout
    assert shown == f"{names[0]}{len(names[-1])}\n"


def test_the_library_shows_the_same_device_and_inode(mounted):
    mount = mounted({"d/a": b"a"})
    argv = ["stat", "-c", "%d %i %s %a %Y", mount.path / "d", mount.path / "d/a"]
    assert mount.run(argv).stdout == mount.plain(argv).stdout


def test_an_open_file_never_mixes_two_objects(mounted):
    mount = mounted({"a": bytes(64 * MIB)}, prefetch="off")
    with (mount.path / "a").open("rb", buffering=0) as file:
        assert file.read(10) == bytes(10)
        mount.put("a", b"\1" * (64 * MIB))
        mount.daemon.accel("refresh", mount.path, check=True)
        assert set((mount.path / "a").read_bytes()) == {1}
        with fails_with("ESTALE"):
            os.pread(file.fileno(), 10, 60 * MIB)
        assert os.fstat(file.fileno()).st_size == 64 * MIB


def test_changes_at_the_source_show_after_the_ttl_or_a_refresh(mounted):
    mount = mounted({"d/a": b"old", "d/gone": b""}, metadata_ttl="never")
    assert (mount.path / "d/a").read_bytes() == b"old"
    assert (mount.path / "d/gone").exists()
    mount.put("d/a", b"newer")
    mount.delete("d/gone")
    mount.daemon.accel("refresh", mount.path, check=True)
    assert (mount.path / "d/a").read_bytes() == b"newer"
    assert not (mount.path / "d/gone").exists()

    mount.daemon.policy["mounts"][str(mount.path)]["metadata_ttl"] = "1s"
    mount.daemon.rewrite_policy(mount.daemon.policy)
    mount.daemon.accel("reload", check=True)
    mount.put("d/a", b"the newest")
    wait_until(lambda: (mount.path / "d/a").stat().st_size == 10, "the name to expire")
    assert (mount.path / "d/a").read_bytes() == b"the newest"


def test_access_decides_who_reads_even_what_the_kernel_has_cached(mounted):
    mount = mounted({"a": b"secret"}, access={"group": 7000, "mode": "0750"})
    read = ["cat", mount.path / "a"]
    assert mount.plain([*as_user(7001, 7000), *read]).stdout == "secret"
    assert "Permission denied" in mount.plain([*as_user(7002), *read], check=False).stderr

    mount.daemon.policy["mounts"][str(mount.path)]["access"]["group"] = 7005
    mount.daemon.rewrite_policy(mount.daemon.policy)
    mount.daemon.accel("reload", check=True)
    assert "Permission denied" in mount.plain([*as_user(7001, 7000), *read], check=False).stderr


def test_flock_meets_the_library(mounted):
    mount = mounted({"a": b"a"})
    with mount.talking(preloaded=True) as library, mount.talking(preloaded=False) as kernel:
        take = "fcntl.flock(f := os.open('a', 0), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        assert (library(take), kernel(take)) == ("None", "EAGAIN")
        library("os.close(f)")
        assert (kernel(take), library(take)) == ("None", "EAGAIN")
