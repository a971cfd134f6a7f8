"""The tree that the tests read. programs/probe.h has its sizes too."""

import random

SMALL = 70_001
BLOCK = 2 << 20
LARGE = (5 << 20) + 123  # two whole blocks and part of a third
MANY = 200

_random = random.Random(0)

TREE = {
    "empty": b"",
    "hello.txt": "héllo wörld, 世界\nsecond line\n".encode(),
    "lines.txt": "".join(f"line {number}\n" for number in range(3000)).encode(),
    "small.bin": _random.randbytes(SMALL),
    "large.bin": _random.randbytes(LARGE),
    "dir/.hidden": b"hidden\n",
    "dir/inner.txt": b"inner\n",
    "dir/deep/leaf.txt": b"leaf\n",
    **{f"many/{number:03}": _random.randbytes(100 + number) for number in range(MANY)},
}
