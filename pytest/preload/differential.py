"""Runs one program on a local copy of a tree and on a mount of it, and compares what it prints.

The local copy is a read-only bind mount where the machine allows user namespaces. Elsewhere it is
a plain directory, which answers every call in the same way except those that change it.
"""

import difflib
import functools
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.daemon import REPOSITORY
from harness.mount import Mount
from harness.process import clean_environment, run

PROGRAMS = Path(__file__).parent / "programs"
ROOT = "ROOT"  # stands for the tree's path, in arguments and in output
ERRNO_NOTE = "errno changed by "  # see probe.c
READ_ONLY_HINT = f": the mount {ROOT} is read-only; "  # the library's line after a first EROFS


def read_only(directory):
    """A launcher under which `directory` is a read-only mount."""
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "bash", "-c", script, directory]


@functools.cache
def can_mount_read_only():
    with tempfile.TemporaryDirectory() as directory:
        argv = [*read_only(directory), "true"]
        return run(argv, clean_environment(), check=False).returncode == 0


def cases_in(*patterns):
    """Names each CASE of the matching C programs, as in "calls/open:flags"."""
    return [
        f"{source.relative_to(PROGRAMS).with_suffix('')}:{name}"
        for pattern in patterns
        for source in sorted(PROGRAMS.glob(pattern))
        for name in re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)
    ]


def compile_c(output, *arguments):
    flags = ["-std=gnu11", "-O1", "-g", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", f"-I{REPOSITORY}"]
    output.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", *flags, "-o", output, *arguments], check=True)
    return output


def shell(script):
    """The script starts in the tree, and $SCRATCH is a directory that it may write to."""
    return ["bash", "-c", f'set -eu -o pipefail; SCRATCH=$PWD; cd "$1"\n{script}', "bash", ROOT]


def assert_same(expected, actual, where):
    if actual != expected:
        lines = difflib.unified_diff(expected, actual, "local copy", where, lineterm="", n=2)
        raise AssertionError("\n".join(list(lines)[:120]))


@dataclass
class Twins:
    mount: Mount
    scratch: Path

    def on_local_copy(self, argv, env=None):
        launcher = read_only(self.mount.origin) if can_mount_read_only() else []
        env = {**self.mount.daemon.command_env, **(env or {})}
        return self._output([*launcher, *argv], self.mount.origin, env)

    def on_mount(self, argv, env=None):
        """The kernel has no such path, so whatever succeeds there came from the library."""
        assert not self.mount.path.parent.exists()
        return self._output(argv, self.mount.path, {**self.mount.env, **(env or {})})

    def compare(self, argv, env=None):
        """Preloaded, the program must print the same on the mount, cold and warm, and on the local
        copy. `env` is for the preloaded runs. Returns the lines."""
        expected = self.on_local_copy(argv)
        assert len(expected) > 1 and expected[-1] == "exit 0", "\n".join(expected[-20:])

        # Where glibc itself changes errno in a call that succeeds, the library may or may not.
        excused = {line.rpartition(" to ")[0] for line in expected if line.startswith(ERRNO_NOTE)}

        def essentials(lines):
            return [
                line
                for line in lines
                if line.rpartition(" to ")[0] not in excused and READ_ONLY_HINT not in line
            ]

        s3 = self.mount.s3
        s3.reset()
        assert_same(essentials(expected), essentials(self.on_mount(argv, env)), "cold mount")
        assert s3.count() > 0, "the program never used the mount"
        assert_same(essentials(expected), essentials(self.on_mount(argv, env)), "warm mount")
        preloaded = self.on_local_copy(argv, {**self.mount.env, **(env or {})})
        assert_same(expected, preloaded, "local copy, preloaded")
        return expected

    def _output(self, argv, root, env):
        """Both streams, then the exit status. Each run starts in a new empty directory."""
        words = [os.fspath(word) for word in argv]
        words = [f"{root}{word[len(ROOT) :]}" if word.startswith(ROOT) else word for word in words]
        env = {**env, "LC_ALL": "C"}
        result = run(words, env, check=False, cwd=tempfile.mkdtemp(dir=self.scratch))
        lines = (result.stdout + result.stderr).replace(str(root), ROOT).splitlines()
        return [*lines, f"exit {result.returncode}"]
