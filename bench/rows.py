"""Every row of the table, with its target."""

from bench.contest import Row
from bench.eviction import Eviction
from bench.imports import Import
from bench.jobs import CHUNK, Dataset
from bench.reads import Cold, Outside, Warm
from bench.targets import AddedShare, AddedTime, Faster, Target

SMALL = Dataset("small", 10_000, 10_000)
MEDIUM = Dataset("medium", 2_000, 110_000)
LARGE = Dataset("large", 1, 1 << 30)
FEW = Dataset("few", 300, 110_000)


def _both(target: Target) -> dict[int, Target | None]:
    return {1: target, 48: target}


# Rows that share a dataset stand together, so that it is fetched once.
ROWS = (
    Row("10k", "open+fstat+read+close, 10 KB", Warm("read", SMALL, 50_000), _both(Faster(2))),
    Row("stat", "`stat`", Warm("stat", SMALL, 200_000), {1: Faster(5), 48: Faster(4)}),
    Row("110k", "open+fstat+read+close, 110 KB", Warm("read", MEDIUM, 10_000), _both(Faster(2))),
    Row("python", "Python `read()`, 110 KB", Warm("python", MEDIUM, 6_000), _both(Faster(1.3))),
    Row("map", "map each file, 110 KB", Warm("map", MEDIUM, 6_000), _both(Faster(1))),
    Row(
        "sequential",
        "1 GiB sequential",
        Warm("sequential", LARGE, LARGE.size // CHUNK),
        _both(Faster(2)),
        operation_bytes=CHUNK,
    ),
    Row("random", "random 4 KiB", Warm("random", LARGE, 200_000), _both(Faster(1.2))),
    Row("import", "Python `import`", Import(), {1: Faster(1)}, baseline="local disk"),
    Row(
        "outside-10k",
        "outside the mounts: 10 KB files",
        Outside("read", SMALL, 50_000),
        _both(AddedShare(5)),
        baseline="no library",
    ),
    Row(
        "outside-stat",
        "outside the mounts: `stat`",
        Outside("stat", SMALL, 200_000),
        _both(AddedShare(5)),
        baseline="no library",
    ),
    Row(
        "start",
        "start `/bin/true`",
        Outside("start", Dataset("unread", 1, CHUNK), 480),
        _both(AddedTime(0.3)),
        baseline="no library",
    ),
    Row("eviction", "p99 of hits under eviction", Eviction(), {1: AddedShare(100)}, "idle cache"),
    Row("cold-small", "cold 110 KB files", Cold(FEW), {4: None}, repeats_max=3),
    Row(
        "cold-sequential",
        "cold 1 GiB sequential",
        Cold(LARGE),
        {1: None},
        operation_bytes=CHUNK,
        repeats_max=3,
    ),
)
