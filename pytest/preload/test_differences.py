"""Where a mount is meant to differ from a local disk, as docs/semantics.md lists it."""

import pytest
from differential import cases_in


@pytest.fixture
def made(mount):
    return mount(files={"dir/b": b"bytes", "dir/a": b"", "dir/C": b"", "dir/a.d/file": b""})


def test_modes_sizes_and_link_counts(made):
    result = made.run(["stat", "-c", "%a %s %h", made.path / "dir/b", made.path / "dir"])
    assert result.stdout.splitlines() == ["555 5 1", "755 4096 1"]


def test_a_file_has_its_objects_time_in_whole_seconds(made):
    seconds = int((made.origin / "dir/b").stat().st_mtime)
    assert made.run(["stat", "-c", "%.9Y", made.path / "dir/b"]).stdout == f"{seconds}.000000000\n"


def test_listings_are_sorted(made):
    names = made.run(["ls", "-f", made.path / "dir"]).stdout.split()
    assert names == [".", "..", "C", "a", "a.d", "b"]


def test_the_file_system_says_that_it_is_read_only(made):
    code = "import os, sys; print(os.statvfs(sys.argv[1]).f_flag & os.ST_RDONLY)"
    assert made.python(code, made.path) == "1\n"


def test_there_are_no_extended_attributes(made):
    code = "import os, sys; print(os.listxattr(sys.argv[1]))"
    assert made.python(code, made.path / "dir/b") == "[]\n"


@pytest.mark.parametrize("case", cases_in("differences.c"))
def test_calls_that_the_library_cannot_see(twins, probe, case):
    lines = twins().on_mount(probe(case))
    assert lines[-1] == "exit 0", "\n".join(lines)
