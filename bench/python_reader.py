"""Times Python's open(path, "rb").read(), and prints what reader.c prints.

Usage: python_reader.py DIRECTORY REFERENCE FILES OPERATIONS THREADS MILLISECONDS

It keeps the length and both ends of what it reads, and compares them with the files under
REFERENCE once the clock has stopped.
"""

import json
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Summary = tuple[int, bytes, bytes]


def read(path: str) -> Summary:
    with open(path, "rb") as file:
        data = file.read()
    return len(data), data[:8], data[-8:]


def work(
    paths: list[str], start: threading.Barrier, limit: float
) -> tuple[float, float, list[Summary]]:
    summaries = []
    start.wait()
    started = time.perf_counter()
    for path in paths:
        summaries.append(read(path))
        if time.perf_counter() - started > limit:
            break
    return started, time.perf_counter(), summaries


def main() -> None:
    directory, reference = sys.argv[1:3]
    files, operations, threads, limit_ms = map(int, sys.argv[3:])
    names = sorted(str(path.relative_to(reference)) for path in Path(reference).glob("*/*"))[:files]
    random.Random(0).shuffle(names)
    expected = {f"{directory}/{name}": read(f"{reference}/{name}") for name in names}
    order = [f"{directory}/{names[i % files]}" for i in range(operations)]
    shares = [order[i::threads] for i in range(threads)]

    start = threading.Barrier(threads)
    with ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(lambda share: work(share, start, limit_ms / 1000), shares))

    starts, ends, summaries = zip(*results, strict=True)
    for share, seen in zip(shares, summaries, strict=True):
        for path, summary in zip(share, seen, strict=False):
            if summary != expected[path]:
                sys.exit(f"python_reader: {path}: wrong bytes")
    print(json.dumps({"operations": sum(map(len, summaries)), "seconds": max(ends) - min(starts)}))


if __name__ == "__main__":
    main()
