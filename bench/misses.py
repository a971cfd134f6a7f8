"""Measures how long work on one mount holds up the misses of another."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.jobs import JobFailed
from bench.rig import Mounted, Rig, scratch
from harness.process import clean_environment

PROBED = Path("/accel-probed")
PROBER = """
import os, select, sys, time
os.listdir(sys.argv[1])
print(flush=True)
longest, count, is_over = 0.0, 0, False
while not is_over:
    started = time.perf_counter()
    assert not os.path.exists(f"{sys.argv[1]}/{started}")
    longest = max(longest, time.perf_counter() - started)
    count += 1
    is_over = bool(select.select([sys.stdin], [], [], 0.002)[0])
print(longest, count)
"""


@contextlib.contextmanager
def probed_mount(rig: Rig) -> Iterator[dict[str, Any]]:
    """An entry for a policy's `mounts`: an empty directory, where every lookup is a miss."""
    with scratch(rig.disk) as directory:
        yield {str(PROBED): {"source": f"file://{directory}", "metadata_ttl": 0}}


def longest_miss(mounted: Mounted, work: Callable[[], object]) -> float:
    """In milliseconds, on the probed mount, while `work` runs."""
    assert mounted.daemon
    requests = mounted.daemon.counter("origin_requests", PROBED)
    argv = mounted.place.command([sys.executable, "-c", PROBER, PROBED])
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, env=clean_environment(), stdin=pipe, stdout=pipe) as prober:
        assert prober.stdout
        prober.stdout.readline()
        work()
        output = prober.communicate()[0]
    if prober.returncode != 0:
        raise JobFailed("a lookup on the other mount failed")
    longest, count = output.split()
    if mounted.daemon.counter("origin_requests", PROBED) - requests < int(count):
        raise JobFailed("not every lookup on the other mount was a miss")
    return float(longest) * 1000
