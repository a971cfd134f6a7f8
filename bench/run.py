"""Measures accel against tmpfs, rclone mount, s3fs, s5cmd and awscrt, and prints Markdown.

Exits with 1 if a call failed or bytes were wrong; a missed target only shows in the table.
"""

import argparse
import shlex
import shutil
import signal
import sys

from bench import table
from bench.backends import backends
from bench.budgets import BUDGETS
from bench.clusters import CLUSTERS
from bench.commands import commands
from bench.contest import run_contest
from bench.copiers import COPIERS
from bench.gateway import GATEWAY
from bench.jobs import READER, JobFailed
from bench.kernel import KERNEL
from bench.listings import LISTINGS
from bench.rig import MOUNTS, Rig, Settings
from bench.rows import ROWS
from bench.writes import WRITES

COSTS = BUDGETS | LISTINGS | {"backends": backends, "commands": commands} | WRITES
COSTS |= KERNEL | GATEWAY
CONTESTANTS = (*MOUNTS, *COPIERS)
SHARED_MEMORY_NEEDED = 10 << 30  # by a whole run at full scale


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    rows = [*(row.name for row in ROWS), *COSTS, *CLUSTERS]
    threads = sorted({count for row in ROWS for count in row.targets})
    add("--rows", nargs="+", choices=rows, default=rows, metavar="ROW", help="of: %(choices)s")
    add(
        "--contestants",
        nargs="+",
        choices=CONTESTANTS,
        default=CONTESTANTS,
        metavar="NAME",
        help="of: %(choices)s; a row's baseline always runs",
    )
    add("--threads", nargs="+", type=int, choices=threads, default=threads, help="only these lines")
    add("--repeats", type=int, default=5, help="default: 5; the slow rows stop at 3")
    add("--scale", type=float, default=1.0, help="multiplies the data and the operations")
    add("--latency", type=float, default=20.0, metavar="MS", help="of the origin; default: 20")
    add("--package", default="torch", help="what the import row imports; default: torch")
    add("--wrap", type=shlex.split, default=[], metavar="COMMAND", help="starts accel's timed runs")
    args = parser.parse_args()
    if args.repeats < 1 or not 0 < args.scale <= 100 or not 0 <= args.latency <= 10_000:
        parser.error("--repeats must be 1 or more, --scale up to 100 and --latency 0 to 10000")
    return args


def main() -> int:
    args = parse_arguments()
    lines = [
        (row, threads)
        for row in ROWS
        for threads in row.targets
        if row.name in args.rows and threads in args.threads
    ]
    budgets = {
        heading: chosen
        for heading, group in (("Cost", COSTS), ("Cluster", CLUSTERS))
        if (chosen := {name: measure for name, measure in group.items() if name in args.rows})
    }
    if not lines and not budgets:
        sys.exit("bench: none of those rows runs with that many threads")
    if not READER.exists():
        sys.exit(f"bench: {READER} is missing; `make bench` builds it")
    free, needed = shutil.disk_usage("/dev/shm").free, round(SHARED_MEMORY_NEEDED * args.scale)
    if free < needed:
        sys.exit(f"bench: /dev/shm has {free >> 20} MiB free of {needed >> 20} needed; use --scale")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # to unmount first

    contestants = [name for name in CONTESTANTS if name in args.contestants]
    settings = Settings(args.scale, args.latency / 1000, args.package, args.wrap, args.repeats)
    print(table.describe_run(settings))
    if lines:
        print(table.header(contestants), flush=True)
    outcomes, failures = [], []
    with Rig(settings) as rig:
        for row, threads in lines:
            outcomes.append(run_contest(rig, row, threads, contestants, args.repeats))
            print(table.line(outcomes[-1], contestants), flush=True)
        for number, (heading, measures) in enumerate(budgets.items()):
            print("\n" * bool(lines or number) + table.budget_header(heading))
            for name, measure in measures.items():
                try:
                    for figure in measure(rig):
                        print(table.budget_line(figure), flush=True)
                except JobFailed as why:
                    failures.append(f"- accel failed in {name}: {why}")
    if notes := table.notes(outcomes) + failures:
        print("", *notes, sep="\n")
    return 1 if failures or any(outcome.failed for outcome in outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
