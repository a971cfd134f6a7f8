"""Random changes by several users, with the kernel as the model. ACCEL_TEST_SEEDS=N tries more."""

import os
import sys

import pytest
from outputs import MODES, PROGRAMS

from harness.process import clean_environment, run

pytestmark = pytest.mark.root
CALLS = 300


@pytest.mark.parametrize("seed", range(int(os.environ.get("ACCEL_TEST_SEEDS", "3"))))
def test_random_changes_by_several_users(public, output, seed):
    mode, options = MODES[seed % len(MODES)], {"access": {"mode": "0777"}, "under": public}
    out = output(mode, **options)
    (public / "local").mkdir()
    (public / "local").chmod(0o777)
    accel = f"env -u LD_PRELOAD {out.daemon.build / 'accel'}"
    pauses = {"PAUSES": f"{accel} flush;{accel} flush && {accel} du {out.path}"}

    program = [sys.executable, PROGRAMS / "random_users.py"]
    expected = run([*program, public / "local", seed, CALLS], clean_environment()).stdout
    result = out.run([*program, out.path, seed, CALLS], env=pauses, timeout=300)
    print(expected)
    assert result.stdout.splitlines() == expected.splitlines()
    assert result.stderr == ""
    assert expected.count("): None") > CALLS / 20, "hardly any call succeeded"
    assert ": EACCES" in expected
    out.flush()
    assert out.problems() == []
    if mode != "local":
        fresh = output("back", source=f"s3://{out.bucket}/{out.prefix}", **options)
        tree = expected[expected.index("at the end") :]
        assert fresh.run([*program, fresh.path, seed, 0]).stdout == tree
