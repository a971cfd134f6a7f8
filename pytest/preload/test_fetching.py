"""What a program's calls make the cache fetch, and what they must not."""

import pytest
from trees import BLOCK

from harness.process import wait_until

BIG = bytes(range(256)) * (16 * BLOCK // 256)

CHILDREN = {
    "system": "os.system('true')",
    "fork": "os.wait() if os.fork() else os._exit(0)",
    "posix_spawn": "os.wait4(os.posix_spawnp('true', ['true'], os.environ), 0)",
    "subprocess": "subprocess.run(['true'], pass_fds=[fd], check=True)",
    "stripped": "subprocess.run(['true'], pass_fds=[fd], env={}, check=True)",
    "exec": "os.execvp('true', ['true'])",
}


@pytest.fixture
def big(mount):
    return mount(files={"big": BIG}, prefetch="off")


def run_with_open_file(big, statement):
    setup = "fd = os.open(sys.argv[1], os.O_RDONLY); os.set_inheritable(fd, True)"
    return big.python(f"import mmap, os, subprocess, sys; {setup}\n{statement}", big.path / "big")


@pytest.mark.parametrize("how", CHILDREN)
def test_starting_a_child_fetches_nothing(big, how):
    run_with_open_file(big, CHILDREN[how])
    assert big.s3.data_bytes() <= BLOCK  # open itself may ask for the first block


def test_a_child_fetches_only_what_it_reads(big):
    child = f"import os; print(os.pread({{fd}}, 2, {9 * BLOCK + 5}))"
    statement = f"subprocess.run([sys.executable, '-c', f'{child}'], pass_fds=[fd])"
    assert run_with_open_file(big, statement) == f"{bytes([5, 6])}\n"
    assert big.s3.data_bytes() <= 2 * BLOCK


def test_a_mapping_fetches_only_its_range(big):
    statement = f"print(mmap.mmap(fd, 9, prot=mmap.PROT_READ, offset={5 * BLOCK})[8])"
    assert run_with_open_file(big, statement) == "8\n"
    assert big.s3.data_bytes() <= 2 * BLOCK


def test_stdio_fetches_only_what_it_reads(big):
    assert big.run(
        ["od", "-An", "-tu1", "-j", 7 * BLOCK + 3, "-N", 1, big.path / "big"]
    ).stdout.split() == ["3"]
    assert big.s3.data_bytes() <= 2 * BLOCK


@pytest.mark.parametrize(
    "hint",
    [
        "os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_WILLNEED)",
        f"import ctypes as c; c.CDLL(None).readahead(fd, c.c_long(0), c.c_size_t({len(BIG)}))",
    ],
    ids=["fadvise", "readahead"],
)
def test_a_hint_fetches_without_a_read(mount, hint):
    big = mount(files={"big": BIG})
    run_with_open_file(big, hint)
    wait_until(lambda: big.s3.data_bytes() >= len(BIG), "the hinted range")
    assert big.counter("hits") + big.counter("misses") == 0
