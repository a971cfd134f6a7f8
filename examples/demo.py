"""Trains train.py on Fashion-MNIST from a slow S3 server through accel, then on a local copy."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from examples import fashion
from harness.daemon import Daemon
from harness.process import clean_environment
from harness.s3 import S3Server

EXAMPLES = Path(__file__).resolve().parent
MOUNT, PREFIX = Path("/data/fashion"), "datasets/fashion"  # as in policy.yaml
LATENCY_MS = 20


def train(data: Path, env: Mapping[str, str]) -> Iterator[str]:
    """Yields each epoch's line as the epoch ends."""
    # Workers that mostly wait for the network may well outnumber the cores.
    env = {**env, "PYTHONWARNINGS": "ignore:This DataLoader will create"}
    argv = [sys.executable, str(EXAMPLES / "train.py"), "--data", str(data)]
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        for line in process.stdout:
            yield line.rstrip()
    if process.returncode != 0:
        sys.exit(f"demo: train.py failed on {data}, with status {process.returncode}")


def train_from_s3(s3: S3Server, workdir: Path) -> list[str]:
    daemon = Daemon(workdir, {}, s3.env)
    shutil.copyfile(EXAMPLES / "policy.yaml", daemon.policy_file)
    print("\n$ acceld -c examples/policy.yaml &")
    print(f"$ LD_PRELOAD=build/libaccel.so python3 examples/train.py --data {MOUNT}", flush=True)
    lines = []
    requests = fetched = 0
    with daemon:
        for line in train(MOUNT, daemon.env):
            requests_before, fetched_before = requests, fetched
            requests, fetched = s3.count(), s3.data_bytes()
            print(
                f"{line}, {requests - requests_before} origin requests,"
                f" {fetched - fetched_before} bytes fetched",
                flush=True,
            )
            lines.append(line)
    return lines


def train_locally(images: Path) -> list[str]:
    print(f"\n$ python3 examples/train.py --data {images}", flush=True)
    lines = []
    for line in train(images, clean_environment()):
        print(line, flush=True)
        lines.append(line)
    return lines


def losses(lines: list[str]) -> list[str]:
    return re.findall(r"loss ([\d.]+)", "\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(prog="demo", description=__doc__)
    parser.add_argument("--images", type=int, default=10_000, help="default: %(default)s")
    count = parser.parse_args().images
    if not 1 <= count <= fashion.IMAGES_MAX:
        parser.error(f"--images must be from 1 to {fashion.IMAGES_MAX}")
    if not fashion.PACKAGE.is_dir():
        sys.exit(f"demo: {fashion.PACKAGE} is missing; `make demo` installs it")

    with (
        tempfile.TemporaryDirectory(prefix="accel-demo-") as scratch,
        S3Server(Path(scratch, "s3"), latency=LATENCY_MS / 1000) as s3,
    ):
        images = s3.root / PREFIX
        fashion.write_images(images, count)
        print(f"{s3.url} serves {count} images as s3://{PREFIX}, {LATENCY_MS} ms a request.")
        remote = train_from_s3(s3, Path(scratch, "daemon"))
        local = train_locally(images)
        if losses(remote) != losses(local):
            sys.exit("demo: the losses differ from those on the local copy")
        print(f"\nThe losses are the same, and {count} images took {s3.count('GET')} GETs.")


if __name__ == "__main__":
    main()
