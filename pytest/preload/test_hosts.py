"""Programs that make life hard for a preloaded library: see programs/hosts/."""

import pytest
from differential import cases_in

ALLOCATORS = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"]
ALLOCATING_CASES = [
    "hosts/lifetime:first_and_last",
    "hosts/threads:fork_among_readers",
    "calls/mmap:every_name",
]


@pytest.mark.parametrize("case", cases_in("hosts/*.c"))
def test_same_as_a_local_copy(twins, probe, case):
    twins().compare(probe(case))


@pytest.mark.parametrize(
    "order", ["{accel} {allocator}", "{allocator} {accel}"], ids=["after", "before"]
)
@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("case", ALLOCATING_CASES)
def test_beside_an_allocator(twins, probe, case, allocator, order):
    """The loader's complaint about a library that it cannot find would show as a difference."""
    pair = twins()
    preload = order.format(accel=pair.mount.env["LD_PRELOAD"], allocator=allocator)
    pair.compare(probe(case), {"LD_PRELOAD": preload})
