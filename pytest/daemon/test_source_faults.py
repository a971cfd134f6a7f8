"""A source that fails, stalls or misbehaves gives the right bytes or an error, and never a hang."""

import errno
import itertools
import os
import time

import pytest
from rig import BLOCK, KiB, content, dataset, fails_with, reload_with

from harness.process import wait_until
from harness.s3 import Fault, S3Error
from harness.ufs import Source

FILES = {"small": content(1, 100 * KiB), "large": content(2, 2 * BLOCK + 9)}
SIZES = {name: len(body) for name, body in FILES.items()}
PASSING = [Fault.INTERNAL_ERROR, Fault.SLOW_DOWN, Fault.DISCONNECT, Fault.TRUNCATE]


def name_of(fault):
    return fault.name.lower()


@pytest.mark.parametrize("fault", PASSING, ids=name_of)
def test_a_passing_fault_is_retried_in_silence(mount, program, fault):
    data = mount(files=FILES)
    data.s3.inject(fault, times=3, kind="LIST")
    for name in FILES:
        data.s3.inject(fault, times=3, kind="GET", key=name)
    reader = program(data)
    assert reader.walk(data.path) == SIZES
    reader.check(data.path, FILES)
    assert sum(request.fault is fault for request in data.s3.log) == 9
    assert data.counter("origin_errors") == 0
    assert reader.stderr() == ""


def test_retries_back_off(mount, program):
    files = {"small.bin": FILES["small"]}
    data = mount(files=files)
    data.s3.inject(Fault.SLOW_DOWN, times=6)
    program(data).check(data.path, files)
    pauses = [later.time - sooner.time for sooner, later in itertools.pairwise(data.s3.log)]
    assert len(pauses) == data.counter("origin_retries") == 6
    assert all(pause > 0.01 * 2**i for i, pause in enumerate(pauses)), pauses


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault.INTERNAL_ERROR, "500"),
        (Fault.SLOW_DOWN, "SlowDown"),
        (Fault.TRUNCATE, "broke off"),
        (Fault.STALL, "timed out"),
        (Fault.STALL_BODY, "timed out"),
        (Fault.TRICKLE, "timed out"),
        (Fault.WEB_PAGE, "cannot be used"),
    ],
    ids=lambda value: name_of(value) if isinstance(value, Fault) else "",
)
def test_a_lasting_fault_is_an_error_that_is_not_remembered(mount, program, fault, cause):
    data = mount(files=FILES, timeout="1500ms")
    data.s3.inject(fault)
    reader, lister = program(data), program(data)
    lister.begin(os.listdir, data.path)
    with fails_with(errno.EIO):
        reader.read(data.path / "small")
    with fails_with(errno.EIO):
        lister.result()
    [line] = reader.stderr().splitlines()
    assert str(data.path / "small") in line
    assert cause in line

    data.s3.heal()
    reload_with(data, timeout="60s")
    assert reader.walk(data.path) == SIZES
    reader.check(data.path, FILES)


def test_the_timeout_counts_from_the_last_progress(mount, program):
    files = dataset("train", 10, 1, classes=1)
    data = mount(files=files, timeout="2s")
    data.s3.page_size, data.s3.latency = 1, 0.3
    started = time.monotonic()
    assert len(program(data).listdir(data.path / "train/class0")) == len(files)
    assert time.monotonic() - started > 2


def test_a_failure_midway_through_a_listing_is_no_shorter_directory(mount, program):
    data = mount(files=dict.fromkeys("abcdef", b"x"))
    data.s3.page_size = 2
    data.s3.inject(Fault.IGNORE_RANGE, times=1)  # harmless: lets the first page through
    data.s3.inject(Fault.DENY, times=1)
    reader = program(data)
    with fails_with(errno.EACCES):
        reader.listdir(data.path)
    assert reader.read(data.path / "f") == b"x"
    assert reader.listdir(data.path) == list("abcdef")


def test_a_server_that_ignores_ranges_still_gives_the_right_bytes(mount, program):
    data = mount(files=FILES)
    data.s3.inject(Fault.IGNORE_RANGE)
    program(data).check(data.path, FILES)


def test_a_server_that_ignores_if_match_cannot_mix_versions(mount, program):
    data = mount(files={"large": content(1, 4 * BLOCK)}, prefetch="off")
    data.s3.inject(Fault.IGNORE_IF_MATCH)
    reader = program(data)
    fd = reader(os.open, data.path / "large", os.O_RDONLY)
    reader(os.pread, fd, 10, 0)
    data.put("large", content(2, 4 * BLOCK))
    with fails_with(errno.ESTALE):
        reader(os.pread, fd, 10, 3 * BLOCK)


def test_a_reader_that_dies_while_it_waits_harms_no_other(mount, program):
    data = mount(files=FILES)
    data.s3.inject(Fault.STALL)
    doomed, patient = program(data), program(data)
    doomed.begin_check(data.path, FILES)
    wait_until(data.s3.count, "the request that stalls")
    patient.begin_check(data.path, FILES)
    doomed.kill()
    data.s3.heal()
    patient.end_check(FILES)


@pytest.mark.parametrize("whole", [False, True], ids=["range", "whole"])
@pytest.mark.parametrize(
    "fault", [Fault.SHORT_BODY, Fault.LONG_BODY, Fault.CORRUPT, Fault.RESET], ids=name_of
)
def test_a_body_that_is_wrong_is_fetched_again(s3, fault, whole):
    s3.put("bucket", "file", FILES["small"])
    with Source("s3://bucket", s3.env) as source:
        tag = source.stat("file").attr.tag
        s3.inject(fault, times=2)
        assert source.read("file", SIZES["small"], tag=tag, whole=whole).ok().data == FILES["small"]
    assert s3.count("GET") == 3


def test_a_wrong_range_and_broken_xml_are_fetched_again(mount, program):
    data = mount(files=FILES)
    data.s3.inject(Fault.BROKEN_XML, times=2, kind="LIST")
    data.s3.inject(Fault.WRONG_RANGE, times=3, kind="GET", key="large")
    reader = program(data)
    assert reader.walk(data.path) == SIZES
    reader.check(data.path, FILES)
    assert data.s3.pending() == 0


def test_an_object_that_has_rotted_in_the_store_is_an_error(s3):
    with Source("s3://bucket", s3.env) as source:
        tag = source.store("file", FILES["small"]).ok().attr.tag
    path = s3.root / "bucket/file"
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"rot")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with Source("s3://bucket", s3.env, timeout=2) as source:
        failed = source.read("file", SIZES["small"], tag=tag, whole=True)
    assert (failed.error, failed.data) == (errno.EIO, b"")
    assert "checksum" in failed.why


def test_a_retry_waits_as_long_as_the_source_asks(s3):
    busy = S3Error(503, "SlowDown", "come back later")
    busy.reply.headers["Retry-After"] = "1"
    s3.refuse(busy, times=1)
    with Source("s3://bucket", s3.env) as source:
        assert source.list() == {}
    assert s3.log[1].time - s3.log[0].time >= 0.99


def test_a_source_is_down_until_it_answers_again(s3):
    s3.put("bucket", "file", b"bytes")
    with Source("s3://bucket", s3.env, timeout=2) as source:
        assert source.outage() is None
        s3.inject(Fault.INTERNAL_ERROR)
        assert source.stat("file").error == errno.EIO
        assert "500 InternalError" in source.outage()
        s3.heal()
        s3.inject(Fault.DENY)
        assert source.read("file", 5).error == errno.EACCES
        assert source.outage() is None


@pytest.mark.parametrize("fault", [Fault.EMPTY_PAGE, Fault.LOOPING_PAGE], ids=name_of)
def test_empty_pages_make_no_directory_of_a_file(s3, fault):
    s3.put("bucket", "file", b"bytes")
    s3.put("bucket", "folder/file", b"bytes")
    with Source("s3://bucket", s3.env) as source:
        for name, is_directory in [("file", False), ("folder", True)]:
            s3.heal()
            s3.inject(fault, times=20, kind="LIST")
            assert source.stat(name).ok().attr.is_directory == is_directory
    s3.inject(fault, kind="LIST")
    with Source("s3://bucket", s3.env, timeout=1) as source:
        assert source.stat("file").error == errno.EIO


def test_a_read_does_not_fail_for_a_bad_reply_that_an_earlier_fstat_got(mount, program):
    data = mount(files=FILES, prefetch="off")
    reader = program(data)
    reader(os.listdir, data.path)
    fd = reader(os.open, data.path / "large", os.O_RDONLY)
    data.s3.inject(Fault.WEB_PAGE, times=1, kind="GET")
    assert reader(os.fstat, fd).st_size == SIZES["large"]
    assert data.s3.pending() == 0, "the fstat should have fetched"
    assert reader(os.pread, fd, 9, 0) == FILES["large"][:9]
