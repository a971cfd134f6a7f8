"""Random sequences of calls, with the kernel as the model. ACCEL_TEST_SEEDS=N tries more."""

import os
import sys

import pytest
from differential import PROGRAMS, ROOT, can_mount_read_only

CALLS = 1500


@pytest.mark.parametrize("seed", range(int(os.environ.get("ACCEL_TEST_SEEDS", "6"))))
def test_random_calls(twins, seed):
    options = ["changes"] if seed % 2 and can_mount_read_only() else []
    program = [sys.executable, PROGRAMS / "random_calls.py"]
    lines = twins().compare([*program, ROOT, str(seed), str(CALLS), *options])
    reads = [line for line in lines if line.startswith("read(") and " bytes, " in line]
    assert len(reads) > CALLS / 50, "the sequence hardly got to read anything"
