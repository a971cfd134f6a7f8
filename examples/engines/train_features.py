"""Trains on the table that spark_features.py has written, from a plain path.

accel run -- python train_features.py /features/points
"""

import argparse

import torch
from pyarrow import parquet
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a folder of Parquet files with x, y and a label")
    args = parser.parse_args()

    columns = parquet.read_table(args.table).to_pydict()
    points, labels = torch.tensor([columns["x"], columns["y"]]).T, torch.tensor(columns["label"])
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for batch, wanted in DataLoader(TensorDataset(points, labels), batch_size=64, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), wanted).backward()
        optimizer.step()
    accuracy = (model(points).argmax(1) == labels).float().mean()
    print(f"trained on {len(labels)} rows; accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
