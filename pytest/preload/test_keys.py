"""Buckets as they really are, seen through the library."""

import ast

import pytest
from differential import ROOT

from harness.mount import python_argv

WALK = """
    import os, pathlib, sys
    os.chdir(sys.argv[1])
    found = {}
    for top, directories, files in os.walk(".", onerror=sys.exit):
        found |= {f"{top}/{name}/"[2:]: None for name in directories}
        found |= {f"{top}/{name}"[2:]: pathlib.Path(top, name).read_bytes() for name in files}
    print(ascii(dict(sorted(found.items()))))
"""

ODD_NAMES = [
    *("a b", "a+b", "50%", "%2F", "why?", "#", "a&b=c", "<tag>", "back\\slash", " ", "..."),
    *("new\nline", "tab\t", "return\r", "caf\u00e9", "cafe\u0301", "日本語", "n" * 255),
]


def walk(made):
    return ast.literal_eval(made.python(WALK, made.path))


def test_odd_names(twins):
    files = {f"{name}/{name}": name.encode() for name in ODD_NAMES}
    twins(files).compare(python_argv(WALK, ROOT))


def test_odd_names_without_a_listing(mount):
    made = mount(files={name: name.encode() for name in ODD_NAMES})
    result = made.run(["cat", *(made.path / name for name in ODD_NAMES)], text=False)
    assert result.stdout == "".join(ODD_NAMES).encode()


def test_directories_are_implied_or_marked(mount):
    made = mount(files={"implied/deep/file": b"1", "marked/": b"", "both/": b"", "both/file": b"2"})
    assert walk(made) == {
        "both/": None,
        "both/file": b"2",
        "implied/": None,
        "implied/deep/": None,
        "implied/deep/file": b"1",
        "marked/": None,
    }


@pytest.mark.parametrize("first", ["stat name", "cat name/below", "ls ."])
def test_a_directory_wins_over_a_file(mount, first):
    made = mount(files={"name": b"file", "name/below": b"below", "name.txt": b"between"})
    made.run(["sh", "-c", f'cd "$0" && {first}', made.path])
    assert walk(made) == {"name/": None, "name/below": b"below", "name.txt": b"between"}


def test_keys_that_are_no_paths_hide_nothing(mount):
    impossible = ["dir//double", "dir/./dot", "dir/../up", "/leading", "dir/" + "n" * 256]
    made = mount(
        files={"dir/a": b"a", "dir/z": b"z", "up": b"up"} | dict.fromkeys(impossible, b"!")
    )
    assert walk(made) == {"dir/": None, "dir/a": b"a", "dir/z": b"z", "up": b"up"}
    assert made.run(["cat", f"{made.path}/dir/../up"]).stdout == "up"
    assert made.run(["cat", f"{made.path}/dir//double"], check=False).returncode == 1
    assert "dir/" in made.daemon.log_text()


def test_inode_numbers_are_distinct_and_stable(twins):
    made = twins().mount
    argv = ["find", made.path, "-printf", "%D:%i\\n"]
    numbers = made.run(argv).stdout.split()
    assert len(set(numbers)) == len(numbers) == 1 + len(list(made.origin.rglob("*")))
    made.daemon.stop()
    made.daemon.start()
    assert made.run(argv).stdout.split() == numbers
