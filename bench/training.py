"""Experiments with the programs that training runs: a loader, a model load and an LMDB epoch."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bench import plain
from bench.cold import COLD_CONTESTANTS, COLD_LIMIT, on_new_mount
from bench.contest import BASELINE, Sample, Trial, counted
from bench.jobs import PATIENCE, Dataset, Place
from bench.peers import PEERS
from bench.rig import Rig
from harness.daemon import REPOSITORY

FORMATS = Path(__file__).with_name("formats.py")
ACCELERATOR = Path(__file__).with_name("accelerator.py")
EPOCHS = 2
CACHE_MIN = 8 << 20


@dataclass(frozen=True)
class Format:
    """Reads a model or an LMDB from a new mount, against the same from tmpfs."""

    kind: str  # as formats.py takes it
    size: int
    contestants = COLD_CONTESTANTS

    @contextlib.contextmanager
    def prepare(self, rig: Rig, contestant: str, threads: int) -> Iterator[Trial]:
        def run(verb: str, place: Place) -> float:
            size = round(self.size * rig.settings.scale)
            argv = [sys.executable, FORMATS, verb, self.kind, place.root / self.kind, size]
            return float(place.run(argv))

        rig.provide_with(self.kind, lambda: run("make", rig.tmpfs))
        if contestant == BASELINE:
            yield lambda: Sample(run("read", rig.tmpfs))
        else:
            yield on_new_mount(rig, contestant, lambda place: run("read", place))


@dataclass(frozen=True)
class Accelerator:
    """It asks for half of what plain GETs of the dataset deliver. Unless the dataset is warm,
    accel's cache holds a quarter of it; the peers' have no limit."""

    dataset: Dataset
    mode: str  # plan, no-plan or warm

    @property
    def contestants(self) -> tuple[str, ...]:
        return COLD_CONTESTANTS if self.mode == "no-plan" else (BASELINE, "accel")

    @contextlib.contextmanager
    def prepare(self, rig: Rig, contestant: str, threads: int) -> Iterator[Trial]:
        dataset = rig.provide(self.dataset.scaled(rig.settings.scale))
        if dataset not in rig.origin_limits:
            rig.origin_limits[dataset] = dataset.files / plain.get_all(rig, dataset)
        mode = "plan" if self.mode == "plan" and contestant != BASELINE else "no-plan"
        limit = COLD_LIMIT if contestant in PEERS or self.mode == "no-plan" else PATIENCE
        argv = [sys.executable, ACCELERATOR, rig.origin_limits[dataset] / 2, EPOCHS, mode, limit]

        def run(place: Place) -> float:
            paths = "".join(f"{place.root / dataset.name / name}\n" for name in dataset.names())
            settings = {**place.preload, "PYTHONPATH": str(REPOSITORY / "python")}
            return float(replace(place, preload=settings).run(argv, paths))

        def from_small_cache() -> Sample:
            memory = max(CACHE_MIN, dataset.files * dataset.size // 4)
            with rig.new_mount(contestant, {"cache": {"memory": memory}}) as mounted:
                return counted(rig, lambda: run(rig.timed(mounted)))

        if contestant == BASELINE:
            yield lambda: Sample(run(rig.tmpfs))
        elif self.mode == "warm":
            with rig.new_mount(contestant) as warm:
                warm.load(dataset.name)
                yield lambda: counted(rig, lambda: run(rig.timed(warm)))
        else:
            yield from_small_cache
