"""Unpacks Debian's copy of Fashion-MNIST into PNG files, one folder for each class."""

import gzip
from pathlib import Path

from PIL import Image

PACKAGE = Path("/usr/share/datasets/fashion-mnist")
IMAGES_MAX = 60_000
SIDE = 28
IMAGES_HEADER, LABELS_HEADER = 16, 8  # bytes, in the IDX format
CLASSES = (
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle-boot",
)


def write_images(directory: Path, count: int) -> None:
    """Writes the first `count` images of the training set."""
    with (
        gzip.open(PACKAGE / "train-images-idx3-ubyte.gz") as images,
        gzip.open(PACKAGE / "train-labels-idx1-ubyte.gz") as labels,
    ):
        images.seek(IMAGES_HEADER)
        labels.seek(LABELS_HEADER)
        for number, label in enumerate(labels.read(count)):
            folder = directory / CLASSES[label]
            folder.mkdir(parents=True, exist_ok=True)
            image = Image.frombytes("L", (SIDE, SIDE), images.read(SIDE * SIDE))
            image.save(folder / f"{number:05}.png")
