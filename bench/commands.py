"""How long each command takes on a million names, and how long it holds up another mount."""

import time
from collections.abc import Iterator, Sequence

from bench.budgets import Figure
from bench.generated import generated_listing
from bench.jobs import Dataset, JobFailed
from bench.misses import longest_miss, probed_mount
from bench.rig import BUCKET, MOUNT, Mounted, Rig, scratch

NAMES = Dataset("names", 1_000_000, 0)
# In this order, after the names have been listed. PATH is their directory, and LIST names each.
COMMANDS = (
    "status",
    "top --count 1",
    "du PATH",
    "ls PATH",
    "ls --manifest PATH",
    "locate PATH",
    "warm PATH",
    "warm --from-file LIST",
    "pin PATH",
    "unpin PATH",
    "verify PATH",
    "free PATH",
    "flush",
    "reload",
    "refresh PATH",
    "plan LIST",
)


def _time(mounted: Mounted, arguments: Sequence[str]) -> tuple[float, float]:
    """Its seconds, and the longest miss in milliseconds."""
    times = []

    def work() -> None:
        times.append(time.perf_counter())
        mounted.accel(*arguments)
        times.append(time.perf_counter())

    longest = longest_miss(mounted, work)
    return times[1] - times[0], longest


def commands(rig: Rig) -> Iterator[Figure]:
    """The files are empty, since the server that makes up their names has no objects."""
    dataset = NAMES.scaled(rig.settings.scale)
    top = MOUNT / dataset.name
    with (
        generated_listing(dataset, flat=True) as endpoint,
        probed_mount(rig) as probed,
        scratch(rig.disk) as disk,
    ):
        mount = {"source": f"s3://{BUCKET}", "endpoint": endpoint, "metadata_ttl": "never"}
        with rig.new_mount("accel", {"mounts": {str(MOUNT): mount, **probed}}) as mounted:
            paths = mounted.place.run(["find", top, "-type", "f"])
            if paths.count("\n") != dataset.files:
                raise JobFailed(f"{top} does not have {dataset.files} files")
            (disk / "list").write_text(paths)
            words = {"PATH": str(top), "LIST": str(disk / "list")}
            for command in COMMANDS:
                seconds, miss = _time(mounted, [words.get(word, word) for word in command.split()])
                title = f"{dataset.files:,} names: `accel {command}`"
                yield Figure(title, seconds, "{:.2f} s", note=f"longest miss {miss:.0f} ms")
