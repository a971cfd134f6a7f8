"""Fixtures for the library's tests."""

import functools

import pytest
from differential import PROGRAMS, ROOT, Twins, compile_c
from trees import TREE


@pytest.fixture
def twins(mount, tmp_path):
    """Makes a mount of `files`, paired with a local copy. Other keywords are those of `mount`."""

    def make(files=TREE, **options):
        made = mount(files=files, **options)
        for path in made.origin.rglob("*"):
            path.chmod(0o755)  # executable, as everything on a mount is
        return Twins(made, tmp_path)

    return make


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    """Gives the command for a case such as "calls/open:flags", compiling its program once."""
    directory = tmp_path_factory.mktemp("programs")
    common = compile_c(directory / "probe.o", "-c", PROGRAMS / "probe.c")

    @functools.cache
    def build(name):
        # With lazy binding, the first use of each function would need kilobytes of stack.
        return compile_c(directory / name, PROGRAMS / f"{name}.c", common, "-pthread", "-Wl,-z,now")

    def command(case):
        program, name = case.split(":")
        return [build(program), ROOT, name]

    return command
