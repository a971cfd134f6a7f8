"""The experiment that times hits while other reads make the cache evict, and while it is idle."""

import contextlib
import subprocess
from collections.abc import Iterator
from dataclasses import replace

from bench.contest import BASELINE, Sample, Trial
from bench.jobs import CHUNK, Dataset, Job, JobFailed, Place, full_pass
from bench.rig import MOUNT, Rig
from harness.process import clean_environment, wait_until

HOT = Dataset("hot", 500, 110_000)
HITS = 100_000
CACHE_MIB, CACHE_MIB_MIN = 256, 48
SCAN_THREADS = 8


class Eviction:
    """The files that are hit are pinned, and under lru every file of the scan displaces another."""

    contestants = (BASELINE, "accel")

    @contextlib.contextmanager
    def prepare(self, rig: Rig, contestant: str, threads: int) -> Iterator[Trial]:
        scale = rig.settings.scale
        cache_mib = max(CACHE_MIB_MIN, round(CACHE_MIB * scale))
        hot = rig.provide(HOT.scaled(scale))
        scanned = rig.provide(Dataset("scanned", 2 * cache_mib, CHUNK))
        hits = Job("latency", hot, max(threads, round(HITS * scale)), threads)
        scan = replace(full_pass(scanned, SCAN_THREADS), operations=10**9, check="sample")
        policy = {
            "cache": {"memory": f"{cache_mib}MiB", "eviction": "lru"},
            "rules": [{"path": str(MOUNT / hot.name), "pin": True}],
        }
        with rig.new_mount("accel", policy) as mounted:
            mounted.load(hot.name)
            full_pass(hot, 1).run(mounted.place)

            def evictions() -> int:
                assert mounted.daemon
                return int(mounted.daemon.status()["evictions"])

            def while_idle() -> Sample:
                return Sample(hits.run(mounted.place))

            def if_evicting() -> Sample | None:
                before = evictions()
                sample = Sample(hits.run(rig.timed(mounted)))
                return sample if evictions() > before else None

            def while_evicting() -> Sample:
                before = evictions()
                with _in_background(scan, mounted.place):
                    wait_until(lambda: evictions() > before, "the scan to cause an eviction")
                    return wait_until(if_evicting, "an eviction during the hits")

            yield while_idle if contestant == BASELINE else while_evicting


@contextlib.contextmanager
def _in_background(job: Job, place: Place) -> Iterator[None]:
    argv = place.command(job.argv(place))
    process = subprocess.Popen(argv, env=clean_environment(), stderr=subprocess.PIPE, text=True)
    try:
        yield
    finally:
        process.kill()
        _, errors = process.communicate()
        if process.returncode > 0:
            raise JobFailed(errors.strip())
