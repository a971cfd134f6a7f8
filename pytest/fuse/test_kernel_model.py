"""The random calls of pytest/vfs/ on a kernel mount: with no library, and in turn with a preloaded
process. A local directory is the model. ACCEL_TEST_SEEDS=N tries more."""

import os
import random
import shutil
import sys

import pytest
from kernel import PROGRAMS, files_in

from harness.daemon import REPOSITORY
from harness.process import clean_environment, run

pytestmark = [pytest.mark.root, pytest.mark.fuse]

CALLS = 400
PROGRAM = REPOSITORY / "pytest/vfs/programs/random_operations.py"
FILES = {
    "old": b"old" * 999,
    "large": random.Random(0).randbytes((4 << 20) + 5),
    "dir/": b"",
    "dir/old": b"inner",
    "dir/dir/": b"",
    "dir/dir/a": bytes(70_000),
}
IMPORTS = {"PYTHONPATH": str(REPOSITORY)}
SEEDS = range(int(os.environ.get("ACCEL_TEST_SEEDS", "2")))

each_mix = pytest.mark.parametrize("is_mixed", [False, True], ids=["kernel", "mixed"])


def on_local_copy(local, seed):
    argv = [sys.executable, PROGRAM, local, seed, CALLS, "libc"]
    return run(argv, clean_environment() | IMPORTS).stdout.splitlines()


def on_mount(mount, seed, is_mixed):
    accel = f"env -u LD_PRELOAD {mount.daemon.build}/accel"
    env = {**(mount.env if is_mixed else mount.daemon.command_env), **IMPORTS}
    env["PAUSES"] = f"{accel} flush;{accel} du {mount.path}"
    program = [PROGRAMS / "both_ways.py", PROGRAM] if is_mixed else [PROGRAM]
    ways = ["vfs", "libc"] if is_mixed else ["libc"]
    result = run([sys.executable, *program, mount.path, seed, CALLS, *ways], env, timeout=300)
    assert [line for line in result.stderr.splitlines() if "is read-only" not in line] == []
    return result.stdout.splitlines()


@each_mix
@pytest.mark.parametrize("seed", SEEDS)
def test_a_writable_mount(mounted, top, seed, is_mixed):
    mode = ["through", "back", "local"][seed % 3]
    mount = mounted(FILES, write=mode)
    local = shutil.copytree(mount.origin, top / "local")
    before = files_in(local)
    expected = on_local_copy(local, seed)
    assert sum("): None" in line for line in expected) > CALLS / 10, "hardly any call succeeded"
    assert on_mount(mount, seed, is_mixed) == expected
    assert mount.stored() == (before if mode == "local" else files_in(local))


@each_mix
@pytest.mark.parametrize("seed", SEEDS[:1] if len(SEEDS) <= 2 else SEEDS)
def test_a_read_only_mount(mounted, top, seed, is_mixed):
    mount = mounted(FILES)
    local = shutil.copytree(mount.origin, top / "local")
    run(["mount", "--bind", "-o", "ro", local, local], clean_environment())
    expected = on_local_copy(local, seed)
    assert sum("EROFS" in line for line in expected) > CALLS / 20
    assert on_mount(mount, seed, is_mixed) == expected
