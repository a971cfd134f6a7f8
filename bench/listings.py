"""Listings of millions of names: how long they take, and what they cost the other mounts."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator

from bench.budgets import MANY, Figure
from bench.generated import PAGE, generated_listing
from bench.jobs import FILES_PER_DIRECTORY, Dataset, JobFailed
from bench.misses import longest_miss, probed_mount
from bench.rig import BUCKET, MOUNT, Mounted, Rig

AFTERWARDS = 1.0  # seconds, for the work that a listing leaves behind


@contextlib.contextmanager
def _mounted(rig: Rig, files: int, flat: bool, latency: float) -> Iterator[tuple[Mounted, Dataset]]:
    directories = max(1, round(files * rig.settings.scale / FILES_PER_DIRECTORY))
    dataset = Dataset("names", directories * FILES_PER_DIRECTORY, 110_000)
    with generated_listing(dataset, flat=flat, latency=latency) as url, probed_mount(rig) as probed:
        mounts = {
            str(MOUNT): {"source": f"s3://{BUCKET}", "endpoint": url, "metadata_ttl": "never"},
            **probed,
        }
        with rig.new_mount("accel", {"cache": {"memory": "8GiB"}, "mounts": mounts}) as mounted:
            yield mounted, dataset


def _list(mounted: Mounted, dataset: Dataset) -> float:
    assert mounted.daemon
    started = time.perf_counter()
    mounted.accel("warm", "--metadata", MOUNT / dataset.name)
    seconds = time.perf_counter() - started
    if mounted.daemon.counter("files", MOUNT) != dataset.files:
        raise JobFailed("the listing has too many or too few names")
    return seconds


def _list_and_settle(mounted: Mounted, dataset: Dataset) -> None:
    _list(mounted, dataset)
    time.sleep(AFTERWARDS)


def pauses(rig: Rig) -> Iterator[Figure]:
    for flat in (True, False):
        with _mounted(rig, MANY[-1], flat, latency=0) as (mounted, dataset):
            where = "one directory" if flat else "directories of 100"
            title = f"longest miss on one mount while another lists {dataset.files:,} in {where}"
            longest = longest_miss(mounted, functools.partial(_list_and_settle, mounted, dataset))
            yield Figure(title, longest, "{:.0f} ms", 50)


def ranges(rig: Rig) -> Iterator[Figure]:
    with _mounted(rig, MANY[0], True, rig.settings.latency) as (mounted, dataset):
        what = f"cold listing of {dataset.files:,} in one directory"
        yield Figure(f"{what}: time", _list(mounted, dataset), "{:.1f} s")
        pages = -(-dataset.files // PAGE)
        assert mounted.daemon
        requests = mounted.daemon.counter("origin_requests", MOUNT)
        yield Figure(f"{what}: requests for each page", requests / pages, "{:.2f}")


LISTINGS: dict[str, Callable[[Rig], Iterator[Figure]]] = {"pauses": pauses, "ranges": ranges}
