"""Checks that the C code is in layers, by its includes and by the calls between its object files.

Usage: check_layers.py BUILD FILE..., with paths relative to the repository's root. BUILD has the
objects of the product.
"""

import ctypes
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

CYCLE_FILES_MAX = 6
LIBC = ctypes.CDLL(None)

# Each part of the daemon may use those before it.
DAEMON_PARTS = [
    f"daemon/{part}"
    for part in (
        "store",
        "metadata",
        "cluster",
        "fetch",
        "prefetch",
        "write",
        "vfs",
        "node",
        "frontends",
    )
]
BELOW_DAEMON = ["base", "ipc", "policy", "ufs"]

# A file may use its own module and those listed. Within a module, folders may depend on each other
# in any way that makes no cycle.
MAY_USE: dict[str, list[str]] = {
    "base": [],
    "ipc": ["base"],
    "policy": ["base"],
    "ufs": ["base"],
    "preload": ["base", "ipc"],
    **{part: BELOW_DAEMON + DAEMON_PARTS[:i] for i, part in enumerate(DAEMON_PARTS)},
    "daemon": BELOW_DAEMON + DAEMON_PARTS,
    "cli": ["base", "ipc", "policy"],
    "kubernetes": ["base", "ipc", "policy", "cli"],
    "bench": ["base", "daemon/cluster"],
    "harness": [*BELOW_DAEMON, *DAEMON_PARTS, "daemon"],
    "pytest": [],
    "pytest/soak": ["base"],
    "pytest/fuzz": [*BELOW_DAEMON, *DAEMON_PARTS, "daemon", "preload", "cli"],
}
PROGRAMS = ["preload", "daemon ufs", "cli"]  # each is linked with COMMON
COMMON = "base ipc policy"

INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)', re.MULTILINE)

# From one file or folder to another, with an example for the message.
Graph = dict[str, dict[str, str]]


def module_of(path: str) -> str | None:
    """The deepest folder of the table that holds `path`."""
    return next((str(p) for p in Path(path).parents if str(p) in MAY_USE), None)


def includes_of(paths: Iterable[str]) -> Graph:
    graph: Graph = {}
    for path in paths:
        found = INCLUDE.findall(Path(path).read_text())
        ours = [name for quote, name in found if quote == '"' or Path(name).exists()]
        graph[path] = {name: f"{path} includes {name}" for name in ours}
    return graph


def calls_of(build: str, folders: str) -> Graph:
    """The references among the files of one program. Taking a function's address counts too."""
    sources = [p for folder in folders.split() for p in Path(folder).rglob("*.c")]
    objects = {f"{build}/{p.with_suffix('.o')}": str(p) for p in sources if p.stem[-5:] != "_test"}
    table = subprocess.check_output(["nm", "-A", "-P", "-g", *objects], text=True)
    symbols = [(objects[row[0][:-1]], *row[1:3]) for row in map(str.split, table.splitlines())]
    # The library exports many of libc's names, and a use of one is meant for libc.
    defined_in = {
        name: path for path, name, kind in symbols if kind not in "Uw" and not hasattr(LIBC, name)
    }
    graph: Graph = defaultdict(dict)
    for path, name, kind in symbols:
        if kind == "U" and name in defined_in:
            graph[path].setdefault(defined_in[name], f"{path} uses {name} of {defined_in[name]}")
    return graph


def cycles_of(graph: Graph) -> set[frozenset[str]]:
    """The strongly connected components with more than one member."""
    reaches: dict[str, set[str]] = defaultdict(set)
    for start in graph:
        pending = [start]
        while pending:
            new = graph.get(pending.pop(), {}).keys() - reaches[start]
            reaches[start] |= new
            pending += new
    cycles = {frozenset(b for b in reaches[a] if a in reaches[b]) for a in graph}
    return {cycle for cycle in cycles if len(cycle) > 1}


def between_folders(*graphs: Graph) -> Graph:
    """A folder may include the headers above it, since those have the types of its contract."""
    folders: Graph = defaultdict(dict)
    for graph in graphs:
        for path, uses in graph.items():
            for used, example in uses.items():
                is_contract = used.endswith(".h") and Path(used).parent in Path(path).parents
                if not is_contract and not path.endswith("_test.c"):
                    folders[str(Path(path).parent)].setdefault(str(Path(used).parent), example)
    return folders


def module_problems(graph: Graph) -> Iterator[str]:
    for path, uses in graph.items():
        own = module_of(path)
        if own is None:
            yield f"{path}: its folder is not in the table in scripts/check_layers.py; add it"
            continue
        for used, example in uses.items():
            if ".." in Path(used).parts or not Path(used).exists():
                if own != "pytest" or ".." in Path(used).parts:
                    yield f"{example}; name it from the repository's root"
            elif module_of(used) not in (own, *MAY_USE[own]):
                yield f"{example}, but {own}/ may use only {', '.join([own, *MAY_USE[own]])}"


def cycle_problems(includes: Graph, calls: Graph) -> Iterator[str]:
    for cycle in cycles_of(calls):
        if len(cycle) > CYCLE_FILES_MAX:
            names = " ".join(sorted(cycle))
            yield f"{len(cycle)} files call each other, and the limit is {CYCLE_FILES_MAX}: {names}"
    folders = between_folders(calls, includes)
    for cycle in cycles_of(folders):
        examples = [folders[a][b] for a in cycle for b in cycle if a != b and b in folders[a]]
        yield "\n  ".join(["these folders depend on each other:", *sorted(examples)])


def main() -> int:
    build, *paths = sys.argv[1:]
    includes = includes_of(paths)
    problems = {*module_problems(includes)}
    for folders in PROGRAMS:
        calls = calls_of(build, f"{folders} {COMMON}")
        problems |= {*module_problems(calls), *cycle_problems(includes, calls)}
    for problem in sorted(problems):
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
