"""Saves that are larger than the disk tier."""

import errno
import fcntl
import os
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from rig import MiB, content, fails_with

from harness.http import Fault
from harness.process import run, wait_until
from harness.s3 import S3Error

pytestmark = pytest.mark.stores(where=lambda kind: kind.name in ("s3-mock", "minio", "radosgw"))
on_the_mock = pytest.mark.stores(where=lambda kind: kind.name == "s3-mock")
in_both_modes = pytest.mark.parametrize("write", ["through", "back"])

PART = 8 * MiB
TIER = 5 * PART
BYTES = content(1, 2 * TIER + 12345)
CREATE = os.O_RDWR | os.O_CREAT | os.O_TRUNC


@pytest.fixture
def writable(mounted, tmp_path):
    cache = {"memory": "16MiB", "disks": [{"path": tmp_path / "tier", "size": TIER}]}
    return lambda write="through", **settings: mounted(
        {"file": b"old"}, cache, write=write, **settings
    )


@pytest.fixture
def original(tmp_path):
    path = tmp_path / "original"
    path.write_bytes(BYTES)
    return path


def write_range(data, fd, start, end):
    for at in range(start, end, 4 * MiB):
        piece = BYTES[at : min(at + 4 * MiB, end)]
        assert data.program(os.write, fd, piece) == len(piece)


def begin_save(data, name="file", size=TIER + PART, flags=CREATE):
    fd = data.program(os.open, data.path / name, flags)
    write_range(data, fd, 0, size)
    return fd


def parts_stored(data):
    """The names of the hidden parts that the store was ever sent."""
    paths = {each.path for each in data.store.front.log}
    found = (re.search(rf"/{data.prefix}/(.*\.accel-part-\w+-\d+)$", path) for path in paths)
    return sorted(match[1] for match in found if match)


def check(data, name, expected):
    """After a flush the bucket has the file, and none of the parts that it has spilled."""
    data.daemon.accel("flush", check=True)
    is_right = data.get(name) == expected  # too large for pytest's diff
    assert is_right
    assert parts_stored(data)
    assert [part for part in parts_stored(data) if data.get(part) is not None] == []


def only_partial_file(data):
    data.daemon.accel("flush")
    [name] = [name for name in data.program.listdir(data.path) if name != "file"]
    assert name.startswith(".file.partial-") and data.get("file") == b"old"
    return name


@in_both_modes
def test_a_save_of_twice_the_tier_never_overfills_it(writable, write, tmp_path):
    data = writable(write)
    fd = data.program(os.open, data.path / "file", CREATE)
    [staged] = tmp_path.glob("tier/writes/*/data/*")
    for at in range(0, len(BYTES), PART):
        write_range(data, fd, at, min(at + PART, len(BYTES)))
        assert staged.stat().st_blocks * 512 <= TIER
    data.daemon.accel("refresh", data.path)
    assert (data.get("file"), data.program.listdir(data.path)) == (b"old", ["file"])
    data.program(os.pwrite, fd, b"a header", 0)
    data.program(os.close, fd)
    expected = b"a header" + BYTES[8:]
    data.program.check(data.path, {"file": expected})  # with `back` it waits for the upload
    check(data, "file", expected)


WRITERS = {
    "one write": "open(to, 'wb').write(open(source, 'rb').read())",
    "writev": "os.writev(os.open(to, os.O_WRONLY | os.O_TRUNC), [open(source, 'rb').read(), b''])",
    "sendfile": "shutil.copyfile(source, to)",
    "cp": "subprocess.run(['cp', source, to], check=True)",
    "stdio": "subprocess.run(['tee', to], stdin=open(source), stdout=-3, check=True)",
    "temporary": (
        "fd, name = tempfile.mkstemp(dir=os.path.dirname(to)); "
        "shutil.copyfileobj(open(source, 'rb'), file := open(fd, 'wb')); "
        "file.flush(); os.fsync(fd); file.close(); os.replace(name, to)"
    ),
}


@on_the_mock
@pytest.mark.parametrize("way", WRITERS)
def test_each_way_of_writing(writable, original, way):
    data = writable("back")
    code = (
        f"import os, shutil, subprocess, sys, tempfile; source, to = sys.argv[1:]; {WRITERS[way]}"
    )
    run([sys.executable, "-c", code, original, data.path / "file"], data.daemon.env)
    check(data, "file", BYTES)


@on_the_mock
def test_several_saves_and_a_log_share_the_tier(mounted, original, tmp_path):
    cache = {"memory": "16MiB", "disks": [{"path": tmp_path / "tier", "size": len(BYTES)}]}
    data = mounted({}, cache, write="back")
    script = """for n in 1 2 3; do tee "$2/$n" <"$1" >/dev/null & all="$all $!"; done
        for n in $(seq 100); do head -c 20000 /dev/zero >> "$2/log" || exit; done
        for each in $all; do wait $each || exit; done"""
    run(["sh", "-c", script, "sh", original, data.path], data.daemon.env)
    for name in "123":
        check(data, name, BYTES)
    assert data.get("log") == bytes(2_000_000)


@on_the_mock
def test_a_shell_redirects_output_to_it(mounted, original, tmp_path):
    """An output counts as a log until it has grown by 64 MiB."""
    cache = {"memory": "16MiB", "disks": [{"path": tmp_path / "tier", "size": "72MiB"}]}
    data = mounted({"file": b"old"}, cache, write="back")
    script = 'head -c 1G "$1" > "$2"'
    run(["sh", "-c", script, "sh", original, data.path / "file"], data.daemon.env)
    check(data, "file", BYTES)


SAVE_AND_LOAD = """import os, sys, torch
state = {name: torch.rand(size) for name, size in (("a", 99), ("b", 15 << 20), ("c", 5 << 20))}
torch.save(state, sys.argv[1] + ".tmp")
os.replace(sys.argv[1] + ".tmp", sys.argv[1])
loaded = torch.load(sys.argv[1])
print(all(torch.equal(loaded[name], state[name]) for name in state))
"""


@on_the_mock
def test_pytorch_saves_a_checkpoint_and_loads_it_at_once(writable):
    data = writable("back")
    result = run([sys.executable, "-c", SAVE_AND_LOAD, data.path / "file"], data.daemon.env)
    assert result.stdout == "True\n" and parts_stored(data)


def test_its_directory_is_renamed_and_the_old_one_removed(writable):
    data = writable("back")
    data.program(os.mkdir, data.path / "tmp")
    fd = begin_save(data, "tmp/model")
    data.program(os.rename, data.path / "tmp/model", data.path / "model")
    data.program(shutil.rmtree, data.path / "tmp")
    write_range(data, fd, TIER + PART, len(BYTES))
    data.program(os.close, fd)
    check(data, "model", BYTES)


def test_a_conflict_keeps_both(writable):
    data = writable()
    data.program.read(data.path / "file")
    fd = begin_save(data)
    data.put("file", b"theirs")
    with fails_with(errno.ESTALE):
        data.program(os.close, fd)
    data.daemon.accel("flush")
    [ours] = set(data.program.listdir(data.path)) - {"file"}
    check(data, ours, BYTES[: TIER + PART])
    assert data.get("file") == b"theirs"


@on_the_mock
@in_both_modes
def test_it_is_synced_on_the_way_and_then_changed(writable, write):
    data = writable(write)
    fd = begin_save(data)
    data.program(os.fsync, fd)
    data.program(os.pwrite, fd, b"later", 0)
    data.daemon.accel("flush", check=True)
    is_right = data.get("file") == BYTES[: TIER + PART]
    assert is_right
    write_range(data, fd, TIER + PART, len(BYTES))
    data.program(os.close, fd)
    check(data, "file", b"later" + BYTES[5:])


@on_the_mock
def test_a_killed_save_becomes_a_whole_partial_file(writable):
    data = writable()
    begin_save(data)
    data.program.kill()
    data.daemon.accel("flush")
    [name] = run(["ls", "-A", "--ignore=file", f"{data.path}/"], data.daemon.env).stdout.split()
    check(data, name, BYTES[: TIER + PART])
    assert data.get("file") == b"old"


@on_the_mock
def test_a_save_that_is_removed_leaves_no_part(writable):
    data = writable()
    fd = begin_save(data)
    data.program(os.unlink, data.path / "file")
    data.program(os.close, fd)
    check(data, "file", None)


@on_the_mock
def test_it_is_saved_anew_before_its_upload(store, writable):
    data = writable("back")
    fd = begin_save(data)
    store.front.inject(Fault.STALL, kind="COPY_PART")
    data.program(os.close, fd)
    data.program(Path.write_bytes, data.path / "file", b"new")
    assert data.program.read(data.path / "file") == b"new"
    store.heal()
    check(data, "file", b"new")


FREED = PART + 5
NEEDING_CALLS = {
    "pread": "os.pread(fd, 1, FREED)",
    "pread from before it": "os.pread(fd, 10, FREED - 10)",
    "read": "os.lseek(fd, FREED, 0); os.read(fd, 1)",
    "readv": "os.lseek(fd, FREED, 0); os.readv(fd, [bytearray(1)])",
    "preadv": "os.preadv(fd, [bytearray(1)], FREED)",
    "mmap": "mmap.mmap(fd, 0, prot=mmap.PROT_READ)",
    "sendfile": "os.sendfile(os.pipe()[1], fd, FREED, 1)",
    "copy_file_range": "os.copy_file_range(fd, os.memfd_create('x'), 1, FREED)",
    "pwrite": "os.pwrite(fd, b'x', FREED)",
    "ftruncate": "os.ftruncate(fd, FREED)",
    "open": "open(path, 'rb')",
    "open to append": "open(path, 'ab')",
}
TRY_EACH = """import errno, mmap, os, sys
path, source, FREED = sys.argv[1], sys.argv[2], int(sys.argv[3])
fd = os.open(path, os.O_RDWR | os.O_TRUNC)
os.write(fd, data := open(source, 'rb').read())
assert (os.pread(fd, 99, 0), os.pread(fd, 99, len(data) - 99)) == (data[:99], data[-99:])
for call in sys.argv[4:]:
    try:
        exec(call)
        print('succeeded')
    except OSError as error:
        print(errno.errorcode[error.errno])
os._exit(0)
"""


@on_the_mock
def test_each_call_that_needs_a_freed_range_fails_loudly(writable, original):
    data = writable()
    argv = [sys.executable, "-uc", TRY_EACH, data.path / "file", original, str(FREED)]
    result = run([*argv, *NEEDING_CALLS.values()], data.daemon.env)
    outcomes = dict(zip(NEEDING_CALLS, result.stdout.split(), strict=True))
    assert outcomes == dict.fromkeys(NEEDING_CALLS, "EIO")
    assert "outgrown the disk tier" in result.stderr
    check(data, only_partial_file(data), BYTES)  # since a write was refused


@on_the_mock
def test_a_write_into_a_freed_range_that_the_library_does_not_see(writable, tmp_path):
    data = writable()
    fd = begin_save(data)
    [staged] = tmp_path.glob("tier/writes/*/data/*")
    with staged.open("r+b") as file:
        file.seek(FREED)
        file.write(b"lost")
    with fails_with(errno.EIO):
        data.program(os.close, fd)
    only_partial_file(data)


@on_the_mock
def test_a_part_that_changes_while_it_is_sent_is_sent_again(store, writable, tmp_path):
    data = writable()
    fd = begin_save(data, size=TIER - 2 * PART)
    [staged] = tmp_path.glob("tier/writes/*/data/*")
    store.front.inject(Fault.STALL, kind="COPY_PART")
    data.program.begin(os.write, fd, BYTES[TIER - 2 * PART : TIER + PART])
    wait_until(lambda: any(each.fault for each in store.front.log[-3:]), "the trial")
    with staged.open("r+b") as file:
        file.seek(FREED)
        file.write(b"kept")
    store.heal()
    assert data.program.result() == 3 * PART
    data.program(os.close, fd)
    check(data, "file", BYTES[:FREED] + b"kept" + BYTES[FREED + 4 : TIER + PART])


@on_the_mock
@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_RDWR])
def test_a_file_that_another_open_can_read_frees_nothing(writable, program, flags):
    data = writable()
    fd = begin_save(data, size=3 * PART)
    other = program(data.daemon)
    theirs = other(os.open, data.path / "file", flags)
    other(fcntl.lockf, theirs, fcntl.LOCK_UN)
    with fails_with(errno.ENOSPC):
        write_range(data, fd, 3 * PART, len(BYTES))
    assert zlib.crc32(other(os.pread, theirs, 3 * PART, 0)) == zlib.crc32(BYTES[: 3 * PART])
    assert not parts_stored(data)


@on_the_mock
def test_a_reader_does_not_get_in_the_way_of_a_lock_on_the_whole_file(writable, program):
    data = writable()
    fd = begin_save(data, size=10)
    program(data.daemon)(os.open, data.path / "file", os.O_RDONLY)
    data.program(fcntl.lockf, fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    other = program(data.daemon)
    with fails_with(errno.EAGAIN):
        theirs = other(os.open, data.path / "file", os.O_RDONLY)
        other(fcntl.lockf, theirs, fcntl.LOCK_SH | fcntl.LOCK_NB)


@on_the_mock
@pytest.mark.parametrize("kind", ["PUT", "COPY_PART"])
def test_nothing_is_freed_unless_the_store_takes_parts_and_joins_them(store, writable, kind):
    data = writable()
    store.front.refuse(S3Error(403, "AccessDenied", "no"), kind=kind)
    with fails_with(errno.ENOSPC):
        begin_save(data)
    assert "cannot spill to the source" in data.program.stderr()
    kept = data.program.read(data.path / "file")
    is_right = len(kept) > 3 * PART and kept == BYTES[: len(kept)]
    assert is_right
    store.heal()


@on_the_mock
def test_a_part_that_somebody_has_removed_fails_the_upload(writable):
    data = writable()
    fd = begin_save(data)
    data.delete(parts_stored(data)[1])
    with fails_with(errno.EIO):
        data.program(os.close, fd)
    assert "hidden parts" in data.program.stderr()
    assert data.get("file") == b"old"
    data.program(os.unlink, data.path / "file")
    check(data, "file", None)


@in_both_modes
def test_the_save_goes_on_after_a_kill_of_the_daemon(writable, write):
    data = writable(write)
    fd = begin_save(data)
    data.daemon.kill()
    data.daemon.start()
    write_range(data, fd, TIER + PART, len(BYTES))
    data.program(os.close, fd)
    check(data, "file", BYTES)


@on_the_mock
@pytest.mark.parametrize("kind", ["PUT", "COPY_PART", "COMPLETE", "DELETE"])
def test_a_kill_of_the_daemon_during_each_request(store, writable, original, kind):
    data = writable("back")
    since = len(store.front.log)
    store.front.inject(Fault.STALL, kind=kind)
    with subprocess.Popen(["cp", original, data.path / "file"], env=data.daemon.env) as copy:

        def stalled():
            return [each for each in store.front.log[since:] if each.fault is Fault.STALL]

        wait_until(stalled, kind)
        data.daemon.kill()
        store.heal()
        wait_until(lambda: all(each.status or not each.received for each in stalled()), "the store")
        data.daemon.start()
    assert copy.returncode == 0
    check(data, "file", BYTES)


@on_the_mock
def test_after_a_reboot_the_upload_is_resumed(store, writable, tmp_path):
    data = writable("back")
    fd = begin_save(data)
    store.front.inject(Fault.INTERNAL_ERROR, kind="BEGIN")
    data.program(os.close, fd)
    data.daemon.kill()
    data.daemon.lose_run_dir()
    before = (tmp_path / "tier").rename(tmp_path / "before")  # a copy has no xattrs and no holes
    shutil.copytree(before, tmp_path / "tier", symlinks=True, copy_function=shutil.copyfile)
    store.heal()
    data.daemon.start()
    check(data, "file", BYTES[: TIER + PART])


@on_the_mock
def test_a_program_cannot_take_the_name_of_a_part(writable):
    data = writable()
    with fails_with(errno.EINVAL):
        data.program(Path.write_bytes, data.path / ".accel-part-0123456789abcdef-1", b"")
