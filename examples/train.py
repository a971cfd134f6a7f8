"""Trains a small classifier on a folder of 28x28 images, one subfolder for each class."""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def train_epoch(
    model: nn.Module, loader: DataLoader, optimizer: torch.optim.Optimizer
) -> tuple[float, float]:
    """Returns the mean loss and the accuracy."""
    total_loss = correct = 0.0
    for images, labels in loader:
        scores = model(images)
        loss = nn.functional.cross_entropy(scores, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total_loss += loss.item() * len(labels)
        correct += (scores.argmax(1) == labels).sum().item()
    return total_loss / len(loader.dataset), correct / len(loader.dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder of class folders")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    torch.set_num_threads(1)  # the model is too small to gain from more
    to_tensor = transforms.Compose([transforms.Grayscale(), transforms.ToTensor()])
    dataset = datasets.ImageFolder(args.data, to_tensor)
    loader = DataLoader(dataset, args.batch_size, shuffle=True, num_workers=args.workers)
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(28 * 28, 64), nn.ReLU(), nn.Linear(64, len(dataset.classes))
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)

    for epoch in range(1, args.epochs + 1):
        started = time.perf_counter()
        loss, accuracy = train_epoch(model, loader, optimizer)
        rate = len(dataset) / (time.perf_counter() - started)
        print(
            f"epoch {epoch}: loss {loss:.6f}, accuracy {accuracy:.1%}, {rate:.0f} samples/s",
            flush=True,
        )


if __name__ == "__main__":
    main()
