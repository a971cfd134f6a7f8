"""The same random calls through the VFS itself, through the library, and through both in turn, with
the kernel as the model. ACCEL_TEST_SEEDS=N tries more."""

import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from harness.daemon import REPOSITORY
from harness.privileges import NEW_NAMESPACES
from harness.process import clean_environment, run

CALLS = 400
PROGRAM = [sys.executable, Path(__file__).with_name("programs") / "random_operations.py"]
FILES = {
    "old": b"old" * 999,
    "large": random.Random(0).randbytes((4 << 20) + 5),
    "dir/": b"",  # with no marker, a directory would go with its last file
    "dir/old": b"inner",
    "dir/dir/": b"",
    "dir/dir/a": bytes(70_000),
    "dir/dir/old": b"",
}
IMPORTS = {"PYTHONPATH": str(REPOSITORY)}
SEEDS = range(int(os.environ.get("ACCEL_TEST_SEEDS", "3")))

each_way = pytest.mark.parametrize("ways", ["vfs", "libc", "vfs libc"])


def files_in(top):
    return {
        str(path.relative_to(top)): path.read_bytes()
        for path in top.rglob("*")
        if path.is_file() and not path.is_symlink()
    } | {
        f"{path.relative_to(top)}.rclonelink": os.fsencode(os.readlink(path))
        for path in top.rglob("*")
        if path.is_symlink()
    }


def outcomes(mount, seed, ways, opens=10, **variables):
    accel = f"env -u LD_PRELOAD {mount.daemon.build}/accel"
    env = {**(mount.env if "libc" in ways else mount.daemon.command_env), **IMPORTS, **variables}
    env["PAUSES"] = f"{accel} flush;{accel} du {mount.path}"
    result = run([*PROGRAM, mount.path, seed, CALLS, *ways.split()], env, timeout=300)
    hint = f": the mount {mount.path} is read-only; "  # the library says that once
    assert [hint in line for line in result.stderr.splitlines()] in ([], [True]), result.stderr
    assert mount.counter("opens") > opens, "the mount did not serve the calls"
    return result.stdout.splitlines()


@each_way
@pytest.mark.parametrize("seed", SEEDS)
def test_a_writable_mount(served, tmp_path, seed, ways):
    mode = ["through", "back", "local"][seed % 3]
    mount = served(FILES, write=mode)
    local = shutil.copytree(mount.origin, tmp_path / "local")
    before = files_in(local)
    expected = run([*PROGRAM, local, seed, CALLS, "libc"], clean_environment() | IMPORTS).stdout
    assert expected.count("): None") > CALLS / 10, "hardly any call succeeded"
    assert outcomes(mount, seed, ways) == expected.splitlines()
    mount.daemon.accel("flush", check=True)
    assert files_in(mount.origin) == (before if mode == "local" else files_in(local))


@pytest.mark.namespaces
@each_way
@pytest.mark.parametrize("seed", SEEDS[:1] if len(SEEDS) <= 3 else SEEDS)
def test_a_read_only_mount(served, tmp_path, seed, ways):
    mount = served(FILES)
    local = shutil.copytree(mount.origin, tmp_path / "local")
    read_only = [*NEW_NAMESPACES, "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', local]
    model = [*read_only, *PROGRAM, local, seed, CALLS, "libc"]
    expected = run(model, clean_environment() | IMPORTS).stdout
    assert expected.count("EROFS") > CALLS / 20
    assert outcomes(mount, seed, ways) == expected.splitlines()


@pytest.fixture
def public():
    """A directory that every user can reach."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.mark.root
@pytest.mark.parametrize("seed", SEEDS)
def test_a_mount_that_users_share(public, served, seed):
    ways = ["vfs libc", "libc", "vfs"][(seed + seed // 3) % 3]
    users = {"USERS": "61001 61001 61002", "GROUP": "61000"}
    mode = ["through", "back", "local"][seed % 3]
    mount = served({}, under=public, write=mode, access={"group": 61000, "mode": "0770"})
    local = public / "local"
    local.mkdir()
    local.chmod(0o775)
    os.chown(local, 0, 61000)
    model = [*PROGRAM, local, seed, CALLS, "libc"]
    expected = run(model, clean_environment() | IMPORTS | users).stdout
    assert expected.count("EACCES") > CALLS / 100, "hardly any call was refused"
    assert outcomes(mount, seed, ways, opens=3, **users) == expected.splitlines()
