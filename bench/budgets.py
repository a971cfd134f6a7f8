"""What accel costs, where there is no contest: waste, memory and processor time."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from bench.cold import walk
from bench.formats import RANKS
from bench.generated import generated_listing
from bench.jobs import CHUNK, FILES_PER_DIRECTORY, Dataset, Job, JobFailed, Place, full_pass
from bench.machine import cpu_seconds, resident
from bench.processor import loop_seconds
from bench.rig import BUCKET, MOUNT, Mounted, Rig, scratch
from bench.rows import COLD_REPEATS, LARGE, MEDIUM, MODEL, SMALL
from bench.training import quarter_of, run_module
from harness.daemon import Daemon

SETTLE = 1.0  # seconds for prefetch to run out
IDLE = 10.0
SAMPLES = 400
STATS = 200_000
PACKED_SIZES = (0.7, 1.1, 1.4, 2.1, 3.1)  # MiB
PACKED_TIER, PACKED_TIER_MIN = 128 << 20, 4 << 20
MANY = (1_000_000, 10_000_000)


@dataclass(frozen=True)
class Figure:
    title: str
    value: float
    form: str  # for str.format
    limit: float | None = None  # the target is at most this
    floor: float | None = None  # or at least this
    note: str = ""  # a second result, shown after the value


def _daemon(mounted: Mounted) -> Daemon:
    assert mounted.daemon
    return mounted.daemon


def _pause(rig: Rig, seconds: float) -> None:
    time.sleep(seconds * min(1, rig.settings.scale * 10))


def _fetched(
    rig: Rig, work: Callable[[Place], object], policy: Mapping[str, Any] | None = None
) -> int:
    with rig.new_mount("accel", policy) as mounted:
        work(mounted.place)
        _pause(rig, SETTLE)
        return _daemon(mounted).counter("origin_bytes")


def waste(rig: Rig) -> Iterator[Figure]:
    def fetched(job: Job) -> int:
        return _fetched(rig, lambda place: (walk(place, job.dataset), job.run(place)))

    small, large, medium = (
        rig.provide(dataset.scaled(rig.settings.scale)) for dataset in (SMALL, LARGE, MEDIUM)
    )
    files = fetched(Job("read", small, 3, 1)) / small.size
    yield Figure(f"files fetched for reading 3 of {small.files:,}", files, "{:.0f}", 100)
    size = fetched(Job("random", large, 1, 1)) / (1 << 20)
    yield Figure("fetched for one 4 KiB read of a large file", size, "{:.0f} MiB", 8)
    share = fetched(full_pass(medium, 4)) / medium.size / medium.files
    yield Figure("fetched for a cold epoch, over the dataset", share, "{:.3f}x", 1.05)


def _checksums(place: Place, dataset: Dataset) -> list[str]:
    paths = [place.root / dataset.name / name for name in dataset.names()]
    return [line.split()[0] for line in place.run(["cksum", *paths]).splitlines()]


def samples(rig: Rig) -> Iterator[Figure]:
    large = rig.provide(LARGE.scaled(rig.settings.scale))
    count, name = max(1, round(SAMPLES * rig.settings.scale)), next(large.names())

    def fetched(kind: str) -> int:
        def read(place: Place) -> str:
            return run_module(place, "samples", "read", kind, place.root / large.name / name, count)

        return _fetched(rig, read, quarter_of(large.size))

    for kind, how in (("pread-tokens", "`pread`"), ("memmap", "`np.memmap`")):
        title = f"fetched for each of {count} random 8 KB samples by {how}"
        yield Figure(title, fetched(kind) / count / 1024, "{:.0f} KiB", 128)


def rank(rig: Rig) -> Iterator[Figure]:
    MODEL.provide(rig)
    fetched = _fetched(rig, lambda place: MODEL.run(rig, place, kind="rank"))
    share = fetched / (MODEL.size * rig.settings.scale / RANKS)
    yield Figure("fetched for one rank's eighth of a model, over its bytes", share, "{:.2f}x", 1.5)


def packing(rig: Rig) -> Iterator[Figure]:
    """The share of a tier that is cached data, after more than it holds has been read."""
    tier = max(PACKED_TIER_MIN, round(PACKED_TIER * rig.settings.scale))
    lengths = [round(size * CHUNK / 8) * 8 for size in PACKED_SIZES]
    datasets = [
        rig.provide(Dataset(f"packed-{length}", tier * 9 // 8 // length + 2, length))
        for length in lengths
    ]
    for kind in ("memory", "disk"):
        least, peak = 1.0, 0.0
        for dataset in datasets:
            with scratch(rig.disk) as disk:
                disks = {"memory": 0, "disks": [{"path": disk / "tier", "size": tier}]}
                cache = {"memory": tier} if kind == "memory" else disks
                with rig.new_mount("accel", {"cache": cache}) as mounted:
                    if _checksums(mounted.place, dataset) != _checksums(rig.tmpfs, dataset):
                        raise JobFailed(f"{dataset.name}: wrong bytes")
                    _pause(rig, SETTLE / 4)
                    daemon = _daemon(mounted)
                    least = min(least, daemon.counter("cached_bytes") / tier)
                    top = daemon.run_dir if kind == "memory" else disk
                    taken = sum(path.stat().st_blocks * 512 for path in top.rglob("arena"))
                    peak = max(peak, taken / tier)
        what = f"files of {', '.join(map(str, PACKED_SIZES))} MiB in a {kind} tier"
        yield Figure(f"{what}: the least that they fill", least, "{:.0%}", floor=0.9)
        yield Figure(f"{what}: the most space taken, over its size", peak, "{:.2f}x", 1.05)


@contextlib.contextmanager
def _listed(rig: Rig, dataset: Dataset, flat: bool) -> Iterator[tuple[Mounted, float, float]]:
    """Yields a mount that has listed it, the seconds that took, and the bytes for each file."""
    with generated_listing(dataset, flat=flat) as endpoint:
        mount = {"source": f"s3://{BUCKET}", "endpoint": endpoint, "metadata_ttl": "never"}
        policy = {"cache": {"memory": "8GiB"}, "mounts": {str(MOUNT): mount}}
        with rig.new_mount("accel", policy) as mounted:
            daemon = _daemon(mounted)
            before, started = resident(daemon.pid, "RssAnon"), time.perf_counter()
            daemon.accel("warm", "--metadata", MOUNT / dataset.name, check=True, timeout=600)
            seconds = time.perf_counter() - started
            assert daemon.counter("files") == dataset.files
            _pause(rig, 4 * SETTLE)
            [index] = daemon.run_dir.glob("mounts/*/index")
            size = index.stat().st_blocks * 512 + resident(daemon.pid, "RssAnon") - before
            name = len(f"{dataset.files - 1:0{9 if flat else 6}}.bin")
            yield mounted, seconds, size / dataset.files - name


def metadata(rig: Rig) -> Iterator[Figure]:
    def of(files: int) -> Dataset:
        directories = max(1, round(files * rig.settings.scale / FILES_PER_DIRECTORY))
        return Dataset("names", directories * FILES_PER_DIRECTORY, 110_000)

    def stat_time(mounted: Mounted, job: Job) -> float:
        return statistics.median(job.run(mounted.place) for _ in range(5))

    stats = max(1, round(STATS * rig.settings.scale))
    few = Job("stat", of(10_000), stats, 1)
    with _listed(rig, few.dataset, flat=False) as (mounted, _, _):
        among_few = stat_time(mounted, few)
    for files, flat in [(MANY[0], True), *((files, False) for files in MANY)]:
        dataset = of(files)
        where = f"{dataset.files:,} files in {'one directory' if flat else 'directories of 100'}"
        with _listed(rig, dataset, flat) as (mounted, seconds, size):
            yield Figure(f"{where}: memory for each, beyond its name", size, "{:.0f} bytes", 160)
            yield Figure(f"{where}: time to list each", seconds / dataset.files * 1e6, "{:.1f} µs")
            for different in (few.dataset.files, stats) if files == MANY[-1] else ():
                job = replace(few, dataset=dataset, different=different)
                title = (
                    f"{where}: `stat` of {different:,} of them, over {few.dataset.files:,} alone"
                )
                yield Figure(title, stat_time(mounted, job) / among_few, "{:.2f}x", 3)


def idle(rig: Rig) -> Iterator[Figure]:
    dataset = rig.provide(MEDIUM.scaled(rig.settings.scale))
    with rig.new_mount("accel") as mounted:
        mounted.load(dataset.name)
        pid = _daemon(mounted).pid
        _pause(rig, 4 * SETTLE)
        before, started = cpu_seconds(pid), time.perf_counter()
        _pause(rig, IDLE)
        share = (cpu_seconds(pid) - before) / (time.perf_counter() - started)
        yield Figure("idle daemon: resident", resident(pid, "VmRSS") / 1e6, "{:.0f} MB", 30)
        yield Figure("idle daemon: share of a core", share * 100, "{:.1f} %", 1)


def loop(rig: Rig) -> Iterator[Figure]:
    """More cores cannot share the loop thread's work, so it bounds what a node can take in."""
    for dataset, readers, unit, factor, form, limit in (
        (SMALL, 4, "10 KB file", 1e6, "{:.1f} µs", 10),
        (LARGE, 1, "GiB", 1, "{:.3f} s", 0.03),
    ):
        provided = rig.provide(dataset.scaled(rig.settings.scale))
        for threads, how in ((0, "`accel warm` loads"), (readers, "a program reads cold")):
            rounds = range(min(rig.settings.repeats, COLD_REPEATS))
            spent = statistics.median(
                loop_seconds(rig.over_tls(), provided, threads) for _ in rounds
            )
            title = f"loop thread's CPU for each {unit} that {how}"
            yield Figure(title, spent * factor, form, limit)


BUDGETS: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    "waste": waste,
    "samples": samples,
    "rank": rank,
    "packing": packing,
    "metadata": metadata,
    "idle": idle,
    "loop": loop,
}
