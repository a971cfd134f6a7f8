"""Trains a tiny model to predict the next of some 16-bit tokens. It knows nothing of accel.

    python pretrain.py TOKEN_DIRECTORY OUTPUT_DIRECTORY [STEPS]

It saves a checkpoint every 100 steps, and goes on from the last one if it is started again.
"""

import sys
from pathlib import Path

import numpy
import torch

CONTEXT, BATCH, VOCABULARY, SAVE_EVERY = 32, 4, 1 << 16, 100


class Windows:
    """Sample N is always the same window, so a job that is started again sees the same data."""

    def __init__(self, directory: Path) -> None:
        self.shards = [
            numpy.memmap(path, numpy.uint16, "r") for path in sorted(directory.glob("*.bin"))
        ]

    def __getitem__(self, number: int) -> torch.Tensor:
        random = numpy.random.default_rng(number)
        shard = self.shards[random.integers(len(self.shards))]
        start = random.integers(len(shard) - CONTEXT)
        return torch.from_numpy(shard[start : start + CONTEXT + 1].astype(numpy.int64))


def main() -> None:
    tokens, checkpoint = Path(sys.argv[1]), Path(sys.argv[2], "checkpoint.pt")
    steps = int(sys.argv[3]) if sys.argv[3:] else 300
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.EmbeddingBag(VOCABULARY, 4), torch.nn.Linear(4, VOCABULARY)
    )
    optimizer, done = torch.optim.SGD(model.parameters(), lr=0.1), 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        done = saved["step"]
        print("going on from step", done, flush=True)
    samples = range(done * BATCH, steps * BATCH)
    loader = torch.utils.data.DataLoader(Windows(tokens), BATCH, sampler=samples, num_workers=2)
    for step, batch in enumerate(loader, done + 1):
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, -1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % SAVE_EVERY == 0:
            torch.save({"model": model.state_dict(), "step": step}, checkpoint)
            print(f"step {step}: loss {loss.item():.6f}", flush=True)


if __name__ == "__main__":
    main()
