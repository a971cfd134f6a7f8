"""Usage: train_model.py DATA CHECKPOINTS. Learns to tell two kinds of sample apart."""

import json
import os
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file


class Samples(torch.utils.data.Dataset):
    def __init__(self, top):
        self.files = sorted(Path(top).glob("*/*"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        file = self.files[index]
        values = torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.uint8)
        return values[:16].float() / 128 - 1, int(file.parent.name)


torch.manual_seed(0)
model = torch.nn.Linear(16, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
loader = torch.utils.data.DataLoader(Samples(sys.argv[1]), 20, shuffle=True, num_workers=1)
for _ in range(2):
    right = 0
    for values, labels in loader:
        guesses = model(values)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(guesses, labels).backward()
        optimizer.step()
        right += int((guesses.argmax(1) == labels).sum())

if len(sys.argv) > 2:
    path = f"{sys.argv[2]}/model.safetensors"
    save_file(model.state_dict(), path)
    assert load_file(path)["weight"].equal(model.weight)
looks_ahead = "_accel_lookahead" in sys.modules
print(json.dumps({"right": right, "looks_ahead": looks_ahead, "path": os.environ["PYTHONPATH"]}))
