"""What writing costs at scale: many small files, a growing log, and large renames and removals."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.budgets import Figure
from bench.jobs import Dataset, JobFailed, Place, create, full_pass
from bench.misses import longest_miss, probed_mount
from bench.peers import SEARCH_PATH, rclone_settings
from bench.rig import BUCKET, Mounted, Rig, scratch
from bench.saves import SAVER

FILES = 100_000
FILE_SIZE = 2_000
STEPS, STEP_BYTES = 200, 1_000_000

APPENDER = """
import os, sys
with open(sys.argv[1], "ab", 0) as log:
    for step in range(int(sys.argv[2])):
        log.write(bytes([step % 256]) * int(sys.argv[3]))
        os.fsync(log.fileno())
"""


@contextlib.contextmanager
def _new_directory(rig: Rig) -> Iterator[Path]:
    """One in the bucket."""
    directory = rig.tmpfs.root / f"written-{secrets.token_hex(4)}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _check_copy(source: Path, copy: Path) -> None:
    if subprocess.run(["diff", "-rq", source, copy], capture_output=True, check=False).returncode:
        raise JobFailed("the bucket does not have what was written")


def _rclone_copy(rig: Rig, source: Path) -> float:
    with _new_directory(rig) as copy:
        argv = ["rclone", "copy", "--config=/dev/null", "--transfers=32", "--s3-no-check-bucket"]
        settings = {**rclone_settings(rig.link.url, rig.s3.credentials), "PATH": SEARCH_PATH}
        started = time.perf_counter()
        Place(source, settings).run([*argv, source, f":s3:{BUCKET}/{copy.name}"])
        seconds = time.perf_counter() - started
        _check_copy(source, copy)
    return seconds


def _accel_copy(rig: Rig, source: Path, names: list[str], *, lags: bool) -> float:
    """With `lags`, the link is down while they are written, and the clock starts after that."""
    staging = len(names) * 16_384
    with _new_directory(rig) as copy, rig.new_writable_mount("accel", "back", staging) as mounted:
        target = mounted.place.root / copy.name
        mounted.place.run(["ls", target])
        os.sync()
        if lags:
            rig.link.cut()
        try:
            times = mounted.place.run([SAVER, source, target, "close"], "\n".join(names)).split()
        finally:
            rig.link.mend()
        mounted.accel("flush")
        seconds = time.time() - float(times[lags])
        _check_copy(source, copy)
    return seconds


@contextlib.contextmanager
def _samples(count: int) -> Iterator[tuple[Path, list[str]]]:
    with scratch(Path("/dev/shm")) as source:
        (source / "all").mkdir()
        names = [f"all/s{i // 2}.{('jpg', 'json')[i % 2]}" for i in range(count)]
        for name in names:
            (source / name).write_bytes(os.urandom(FILE_SIZE))
        yield source, names


def drain(rig: Rig) -> Iterator[Figure]:
    count = max(20, round(FILES * rig.settings.scale))
    where = f"{count:,} small files, `back`"
    with _samples(count // 10) as (source, names):
        tenth = _accel_copy(rig, source, names, lags=True)
    with _samples(count) as (source, names):
        backlog = _accel_copy(rig, source, names, lags=True)
        yield Figure(f"{where}: a backlog drains at", count / backlog, "{:,.0f} files/s")
        yield Figure(
            f"{where}: time for each, over a tenth as many", backlog / tenth / 10, "{:.2f}x", 1.5
        )
        if not shutil.which("rclone", path=SEARCH_PATH):
            return
        whole, rclone = _accel_copy(rig, source, names, lags=False), _rclone_copy(rig, source)
    yield Figure(f"{where}: that speed over `rclone copy`", rclone / backlog, "{:.2f}x", floor=1)
    yield Figure(f"{where}: the same from the first write on", rclone / whole, "{:.2f}x", floor=1)


def log(rig: Rig) -> Iterator[Figure]:
    steps = max(2, round(STEPS * rig.settings.scale))
    size = steps * STEP_BYTES
    with (
        _new_directory(rig) as directory,
        rig.new_writable_mount("accel", "through", 4 * size) as mounted,
    ):
        rig.s3.reset()
        path = mounted.place.root / directory.name / "log"
        mounted.place.run([sys.executable, "-c", APPENDER, path, steps, STEP_BYTES])
        sent = sum(each.uploaded_bytes for each in rig.s3.log)
        written = b"".join(bytes([step % 256]) * STEP_BYTES for step in range(steps))
        if (directory / "log").read_bytes() != written:
            raise JobFailed("the bucket does not have what was written")
    where = f"a log of {size // 10**6} MB in {steps} synced steps"
    yield Figure(f"{where}: sent, over its size", sent / size, "{:.2f}x", 1.5)


def _longest_miss(mounted: Mounted, argv: list[object]) -> float:
    """While that program runs, and its changes reach the source."""
    return longest_miss(mounted, lambda: (mounted.place.run(argv), mounted.accel("flush")))


def tree(rig: Rig) -> Iterator[Figure]:
    dataset = Dataset("before", FILES, 8).scaled(rig.settings.scale)
    with _new_directory(rig) as top, probed_mount(rig) as others:
        create(dataset, top)
        directories = 1 + sum(1 for _ in (top / dataset.name).iterdir())
        where = f"of {dataset.files:,} files, `back`"
        with rig.new_writable_mount("accel", "back", 0, others=others) as mounted:
            path = mounted.place.root / top.name
            longest = _longest_miss(mounted, ["mv", path / dataset.name, path / "after"])
        full_pass(Dataset("after", dataset.files, dataset.size), 2).run(Place(top))
        yield Figure(f"`mv` {where}: longest miss on another mount", longest, "{:.0f} ms", 50)
        with rig.new_writable_mount("accel", "back", 0, others=others) as mounted:
            rig.s3.reset()
            longest = _longest_miss(mounted, ["rm", "-rf", mounted.place.root / top.name / "after"])
        if any(path.is_file() for path in top.rglob("*")):
            raise JobFailed("the bucket still has what was removed")
    yield Figure(f"`rm -rf` {where}: longest miss on another mount", longest, "{:.0f} ms", 50)
    listings = rig.s3.count("LIST") / directories
    yield Figure(f"`rm -rf` {where}: listings for each directory", listings, "{:.2f}", 1.5)


WRITES: dict[str, Callable[[Rig], Iterator[Figure]]] = {"drain": drain, "log": log, "tree": tree}
