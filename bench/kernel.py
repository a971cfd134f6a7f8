"""The kernel mount, read by programs that have no library.

A first pass finds the data in accel's cache, and no name or page in the kernel's. Each figure is
the median of ratios whose two sides were measured one after the other.
"""

import contextlib
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from bench.budgets import Figure
from bench.cold import COLD_LIMIT, walk
from bench.jobs import CHUNK, Dataset, Job, Place, full_pass
from bench.machine import warm_free_memory
from bench.peers import CannotRun
from bench.reads import Warm
from bench.rig import Mounted, Rig, scratch
from bench.rows import COLD_REPEATS, LARGE, MEDIUM, SMALL, TREE
from harness.privileges import has_fuse

SPEED, TIME = "{:.2f}x", "{:.2f}x the time"


@dataclass(frozen=True)
class KernelMount:
    mounted: Mounted
    place: Place

    def mount_anew(self) -> None:
        """Empties the kernel's caches of it, and leaves accel's as they are."""
        daemon = self.mounted.daemon
        assert daemon
        for has_kernel_mount in (False, True):
            daemon.policy["mounts"][str(self.place.root)]["fuse"] = has_kernel_mount
            daemon.rewrite_policy(daemon.policy)
            self.mounted.accel("reload")

    @property
    def preloaded(self) -> Place:
        return replace(self.mounted.place, root=self.place.root)


@contextlib.contextmanager
def _new_mount(rig: Rig) -> Iterator[KernelMount]:
    with scratch(rig.disk) as above:
        policy = rig.policy()
        policy["mounts"] = {str(above / "mount"): policy["mounts"].popitem()[1] | {"fuse": True}}
        with rig.new_mount("accel", policy) as mounted:
            yield KernelMount(mounted, Place(above / "mount", wrapper=rig.settings.wrapper))


@contextlib.contextmanager
def _warm_mount(rig: Rig, dataset: Dataset) -> Iterator[KernelMount]:
    with _new_mount(rig) as mount:
        mount.mounted.accel("warm", mount.place.root / dataset.name)
        full_pass(dataset, 2).run(mount.place)
        yield mount


def _ratio(ones: list[float], others: list[float]) -> float:
    return statistics.median(one / other for one, other in zip(ones, others, strict=True))


def _times(*series: list[float]) -> str:
    medians = [statistics.median(each) for each in series]
    unit, factor = ("µs", 1e6) if max(medians) < 1e-2 else ("ms", 1e3)
    return " against ".join(f"{median * factor:,.1f} {unit}" for median in medians)


def _passes(rig: Rig, job: Job, count: int, rival: Callable[[], float]) -> list[list[float]]:
    """The times of each of `count` passes, of tmpfs, and of the rival."""
    with _warm_mount(rig, job.dataset) as mount:
        rounds = []
        for _ in range(rig.settings.repeats):
            mount.mount_anew()
            warm_free_memory(job.dataset.files * job.dataset.size)
            passes = [job.run(mount.place) for _ in range(count)]
            rounds.append((*passes, job.run(rig.tmpfs), rival()))
    return [list(series) for series in zip(*rounds, strict=True)]


def _small_files(rig: Rig, whole: Dataset) -> Iterator[Figure]:
    dataset = rig.provide(whole.scaled(rig.settings.scale))
    job = replace(full_pass(dataset, 1), check="sample")
    title = f"kernel mount, warm {dataset.size // 1000} KB files"
    with contextlib.ExitStack() as stack:
        try:
            trial = stack.enter_context(Warm("read", whole, whole.files).prepare(rig, "rclone", 1))
        except CannotRun:
            trial = None
        first, second, tmpfs, rclone = _passes(rig, job, 2, lambda: trial().seconds if trial else 0)
    if trial:
        yield Figure(
            f"{title}, first pass: speed over rclone mount",
            _ratio(rclone, first),
            SPEED,
            floor=10,
            note=_times(first, rclone),
        )
    yield Figure(
        f"{title}, second pass, against tmpfs",
        _ratio(second, tmpfs),
        TIME,
        limit=2,
        note=_times(second, tmpfs),
    )


def _large_file(rig: Rig) -> Iterator[Figure]:
    """The first pass fills the page cache, and the second moves each page to the active list, as it
    would on any file system. The third is what the library's row measures."""
    job = replace(full_pass(rig.provide(LARGE.scaled(rig.settings.scale)), 1), check="sample")
    *passes, tmpfs, _ = _passes(rig, job, 3, float)
    for which, times in zip(("first", "second", "third"), passes, strict=True):
        rates = (f"{CHUNK / statistics.median(each) / 1e9:.3g} GB/s" for each in (times, tmpfs))
        yield Figure(
            f"kernel mount, warm 1 GiB, {which} pass: speed over tmpfs",
            _ratio(tmpfs, times),
            SPEED,
            floor=0.5,
            note=" against ".join(rates),
        )


def warm(rig: Rig) -> Iterator[Figure]:
    if has_fuse():
        yield from _small_files(rig, SMALL)
        yield from _small_files(rig, MEDIUM)
        yield from _large_file(rig)


def _against_library(
    rig: Rig,
    title: str,
    measure: Callable[[Place], float],
    before: Callable[[Place], object] = lambda place: None,
) -> Figure:
    def trial(is_preloaded: bool) -> float:
        with _new_mount(rig) as mount:
            place = mount.preloaded if is_preloaded else mount.place
            before(place)
            return measure(place)

    rounds = [(trial(False), trial(True)) for _ in range(min(rig.settings.repeats, COLD_REPEATS))]
    kernel, library = (list(series) for series in zip(*rounds, strict=True))
    return Figure(
        f"kernel mount, {title}, against the library",
        _ratio(kernel, library),
        TIME,
        limit=1.3,
        note=_times(kernel, library),
    )


def cold(rig: Rig) -> Iterator[Figure]:
    if not has_fuse():
        return
    files, large, tree = (
        rig.provide(dataset.scaled(rig.settings.scale)) for dataset in (MEDIUM, LARGE, TREE)
    )
    epoch = replace(full_pass(files, 4), limit=COLD_LIMIT, check="sample")
    yield _against_library(
        rig, "cold epoch after a scan", epoch.run, lambda place: walk(place, files)
    )
    yield _against_library(rig, "cold epoch with no scan", epoch.run)
    sequential = replace(full_pass(large, 1), limit=COLD_LIMIT, check="sample")
    for name, job in (("sequential", sequential), ("`mmap`", Job("map", large, 1, 1))):
        yield _against_library(
            rig, f"cold 1 GiB {name}", job.run, lambda _: warm_free_memory(2 * large.size)
        )
    yield _against_library(rig, "cold walk of 20,000 files", lambda place: walk(place, tree))


KERNEL = {"kernel-warm": warm, "kernel-cold": cold}
