"""fsspec's WebHDFS file system, against the gateway."""

import importlib
import random

import pytest
from namenode import SECRET

from harness.hadoop import PACKAGES

pytestmark = pytest.mark.hadoop

DATA = random.Random(2).randbytes(9 << 20)  # it writes this as three appends


@pytest.fixture
def connect(node, monkeypatch):
    monkeypatch.syspath_prepend(PACKAGES)
    host, port = node.address.split(":")

    def make(**login):
        fs = importlib.import_module("fsspec").filesystem("webhdfs", host=host, port=port, **login)
        fs.session.trust_env = False  # no proxy
        return fs

    return make


def test_the_life_of_a_file(node, connect):
    fs, path = connect(user="spark", password=SECRET), f"{node.out}/day=1/a b+ü.bin"

    with fs.open(path, "wb") as file:
        for start in range(0, len(DATA), 1 << 20):
            file.write(DATA[start : start + (1 << 20)])

    assert node.stored("out/day=1/a b+ü.bin") == fs.cat_file(path) == DATA
    assert fs.cat_file(path, 5_000_000, 5_000_010) == DATA[5_000_000:5_000_010]
    assert fs.glob(f"{node.out}/*/*.bin") == [path]
    assert fs.du(str(node.out)) == len(DATA)
    fs.mv(path, f"{node.out}/moved")
    assert fs.ls(str(node.out)) == [f"{node.out}/day=1", f"{node.out}/moved"]
    fs.rm(f"{node.out}/day=1", recursive=True)
    fs.rm(f"{node.out}/moved")
    assert fs.ls(str(node.out)) == []
    assert node.stored("out/moved") is None


def test_failures_are_pythons_own(node, connect):
    with pytest.raises(FileNotFoundError):
        connect(user="spark", password=SECRET).cat_file(f"{node.data}/missing")
    with pytest.raises(PermissionError, match="read-only"):
        connect(user="spark", password=SECRET).pipe_file(f"{node.data}/new", b"x")
    with pytest.raises(PermissionError, match="no key has that id and secret"):
        connect(user="spark", password="wrong").ls(str(node.data))
    with pytest.raises(PermissionError, match="Failed to authenticate"):
        connect(user="spark").ls(str(node.data))
