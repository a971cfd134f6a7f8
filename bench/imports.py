"""The experiment that imports a Python package from local disk and from a warm mount."""

import contextlib
import importlib.util
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.contest import BASELINE, Trial, counted
from bench.jobs import JobFailed, Place
from bench.rig import DAEMON_ENVIRONMENTS, Rig

DIRECTORY = "packages"
PROGRAM = """
import importlib, sys, time
directory, name = sys.argv[1:]
sys.path.insert(0, directory)
started = time.perf_counter()
package = importlib.import_module(name)
print(time.perf_counter() - started)
if not package.__file__.startswith(directory):
    sys.exit(f"{name} came from {package.__file__}, not from {directory}")
"""


class Import:
    contestants = (BASELINE, *DAEMON_ENVIRONMENTS)

    @contextlib.contextmanager
    def prepare(self, rig: Rig, contestant: str, threads: int) -> Iterator[Trial]:
        if not (rig.disk / DIRECTORY).exists():
            _copy_package(rig.settings.package, rig.disk / DIRECTORY)
            rig.publish(rig.disk / DIRECTORY)
        place = timed = Place(rig.disk)
        if contestant != BASELINE:
            mounted = rig.lasting_mount(contestant)
            mounted.load(DIRECTORY)
            place, timed = mounted.place, rig.timed(mounted)
        argv = [sys.executable, "-c", PROGRAM, place.root / DIRECTORY, rig.settings.package]
        place.run(argv)  # fills the page cache, and has accel copy the extension modules
        yield lambda: counted(rig, lambda: float(timed.run(argv)))


def _copy_package(name: str, directory: Path) -> None:
    spec = importlib.util.find_spec(name)
    if not spec or not spec.submodule_search_locations:
        raise JobFailed(f"{sys.executable} has no package called {name}")
    shutil.copytree(spec.submodule_search_locations[0], directory / name, ignore=_not_needed)
    compile_all = ["-m", "compileall", "-qf", "-j0", "--invalidation-mode", "unchecked-hash"]
    Place(directory).run([sys.executable, *compile_all, directory])


def _not_needed(parent: str, names: list[str]) -> list[str]:
    """Debian's packages link to headers and tests that other packages hold, or would."""
    paths = [Path(parent, name) for name in names]
    return [path.name for path in paths if path.is_symlink() and not path.is_file()]
