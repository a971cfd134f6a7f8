"""A DataLoader that feeds a simulated accelerator, which takes a fixed time for each file.

    accelerator.py FILES_A_SECOND EPOCHS plan|no-plan SECONDS_AT_MOST < PATHS

It prints wall time over compute time, the inverse of the utilisation. As in MLPerf Storage, the
clock starts when the first batch arrives. As with a GPU, the host asks for the next batch as soon
as the accelerator has begun on one.
"""

import sys
import time
import warnings
from pathlib import Path

import torch

from accel import PlannedSampler

BATCH, WORKERS = 32, 4
WORD_STEP = 0x9E3779B97F4A7C15  # as in reader.c


class Files:
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> int:
        data = Path(self.paths[index]).read_bytes()
        last_word = ((index + 1) << 40 | len(data) // 8 - 1) * WORD_STEP % (1 << 64)
        if int.from_bytes(data[-8:], sys.byteorder) != last_word:
            raise ValueError(f"{self.paths[index]}: wrong bytes")
        return len(data)


def main() -> None:
    demand, epochs, mode, limit = sys.argv[1:]
    warnings.filterwarnings("ignore", "This DataLoader will create")
    warnings.filterwarnings("error", "reading without a plan")
    files = Files(sys.stdin.read().splitlines())
    sampler = torch.utils.data.RandomSampler(files, generator=torch.Generator().manual_seed(0))
    loader = torch.utils.data.DataLoader(
        files,
        BATCH,
        sampler=PlannedSampler(sampler, files.paths) if mode == "plan" else sampler,
        num_workers=WORKERS,
        persistent_workers=True,
    )
    started = computing = busy_until = 0.0
    for batch in (batch for _ in range(int(epochs)) for batch in loader):
        arrived = time.perf_counter()
        started = started or arrived
        time.sleep(max(0, busy_until - arrived))
        step = len(batch) / float(demand)
        busy_until = max(busy_until, arrived) + step
        computing += step
        if arrived - started > float(limit):
            break
    print((busy_until - started) / computing)


if __name__ == "__main__":
    main()
