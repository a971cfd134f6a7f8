"""`make demo`, on a small subset."""

import re
import sys

from harness.daemon import BUILD, REPOSITORY
from harness.process import clean_environment, run

IMAGES = 300


def test_training_from_s3_matches_a_local_copy_and_fetches_each_image_once():
    env = {**clean_environment(), "ACCEL_TEST_BUILD": str(BUILD)}
    argv = [sys.executable, "-m", "examples.demo", "--images", IMAGES]
    output = run(argv, env, cwd=REPOSITORY, timeout=300).stdout

    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert len(losses) == 4
    assert losses[:2] == losses[2:]
    assert losses[1] < losses[0]

    first, second = re.findall(r"samples/s, (\d+) origin requests, (\d+) bytes fetched", output)
    assert int(first[0]) >= IMAGES
    assert second[1] == "0"
    [gets] = re.findall(rf"{IMAGES} images took (\d+) GETs", output)
    assert IMAGES <= int(gets) <= 1.05 * IMAGES  # a slow one may be hedged
