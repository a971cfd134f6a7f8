"""A writable mount as its tests see it."""

import contextlib
import re
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

from harness.mount import Mount, python_argv
from harness.process import PATIENCE, wait_until

PROGRAMS = Path(__file__).with_name("programs")
FLAG = ".accel-attributes"  # in each directory that has stored attributes
MIB = 1 << 20
PUBLISHING = ["through", "back"]
MODES = [*PUBLISHING, "local"]
UPLOADS = ("PUT", "BEGIN", "PART", "COMPLETE", "COPY")


def without_id(name):
    return re.sub(r"\.partial-[0-9a-f]{8}$", ".partial", name)


def files_in(directory):
    """Of several partial files of one name, all but one keep their ids."""
    files = {}
    for path in directory.rglob("*"):
        if path.is_file() and path.name != FLAG:
            name = str(path.relative_to(directory))
            files[name if without_id(name) in files else without_id(name)] = path.read_bytes()
    return files


@dataclass
class Output(Mount):
    tier: Path

    @property
    def staging_dir(self):
        (only,) = (self.tier / "writes").iterdir()
        return only

    @property
    def upper(self):
        return next(self.staging_dir.glob(f"*{self.staging_dir.name}"))

    def get(self, name):
        return self.s3.get(self.bucket, f"{self.prefix}/{name}")

    def stored(self):
        """What the bucket has after a flush."""
        self.flush()
        assert not self.s3.uploads
        return files_in(self.origin)

    def flush(self):
        self.daemon.accel("flush", check=True)

    def retire(self):
        """Leaves all that was written to the index and the cache."""
        self.flush()
        self.daemon.accel("du", self.path, check=True)

    def commits(self):
        """Each change of an object so far, as its kind and its name."""
        return [
            (commit.kind, commit.key.removeprefix(f"{self.prefix}/"))
            for commit in self.s3.commits
            if not commit.key.endswith("/")
        ]

    def problems(self):
        return self.daemon.status()["mounts"][0]["write_problems"]

    def await_problem(self, kind):
        return wait_until(lambda: [p for p in self.problems() if p["kind"] == kind], kind)[0]

    def shell(self, script, **options):
        return self.run(["bash", "-ec", f'cd "$0"\n{script}', self.path], **options)

    def code(self, code, **options):
        """Runs Python in the mount, and returns what it printed."""
        return self.run(self._argv(code), **options).stdout

    def read(self, name):
        return self.run(["cat", self.path / name], text=False).stdout

    def names(self):
        return self.shell("find . -mindepth 1 -printf '%P\\n' | sort").stdout.split()

    @contextlib.contextmanager
    def started(self, code):
        """Runs Python in the mount, up to its first `pause()`."""
        argv = [str(word) for word in self._argv(code)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(argv, env=self.env, text=True, **pipes) as process:
            try:
                program = Paused(process)
                program.await_pause()
                yield program
            finally:
                process.kill()

    def _argv(self, code):
        return python_argv(PRELUDE + textwrap.dedent(code), self.path)


# Python for a test's program, which can then make system calls that bypass the library.
BARE = """
    import ctypes, platform
    def bare(name, *arguments):
        numbers = {"openat": (257, 56), "renameat": (264, 38)}[name]
        number = numbers[platform.machine() != "x86_64"]
        libc = ctypes.CDLL("libc.so.6", use_errno=True)
        result = libc.syscall(number, *arguments)
        return errno.errorcode[ctypes.get_errno()] if result < 0 else result
    top, HERE = os.fsencode(sys.argv[1]), -100
"""
PRELUDE = """
import errno, mmap, os, subprocess, sys
from pathlib import Path
os.chdir(sys.argv[1])
def pause(said=""):
    print(said, flush=True)
    sys.stdin.readline()
def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
"""


@dataclass
class Paused:
    process: subprocess.Popen
    said: str = ""

    def await_pause(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.said = line.strip()
        return self.said

    def release(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def go_on(self):
        self.release()
        return self.await_pause()

    def finish(self):
        out, err = self.process.communicate("\n", PATIENCE)
        assert self.process.returncode == 0, err
        return out.strip()

    def kill(self):
        self.process.kill()
        self.process.wait()
