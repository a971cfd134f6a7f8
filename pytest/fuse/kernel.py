"""A kernel mount as its tests see it."""

import contextlib
import errno
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness.mount import Mount, python_argv
from harness.process import run

PROGRAMS = Path(__file__).with_name("programs")
MIB = 1 << 20


def files_in(top):
    """As a bucket has them, but for the ids of partial files."""
    files = {}
    for path in top.rglob("*"):
        name = re.sub(r"\.partial-\w+$", ".partial", str(path.relative_to(top)))
        if path.is_symlink():
            files[f"{name}.rclonelink"] = os.fsencode(os.readlink(path))
        elif path.is_file():
            files[name] = path.read_bytes()
    return files


def as_user(uid, *groups):
    membership = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", membership]


@contextlib.contextmanager
def fails_with(name):
    with pytest.raises(OSError, match=rf"Errno {getattr(errno, name)}\]"):
        yield


class KernelMount(Mount):
    def get(self, name):
        return self.s3.get(self.bucket, f"{self.prefix}/{name}")

    def stored(self):
        """What the bucket has after a flush."""
        self.daemon.accel("flush", check=True)
        return files_in(self.origin)

    def plain(self, argv, **options):
        """Runs a program without the library."""
        return run(argv, self.daemon.command_env, **options)

    def shell(self, script, *, user=(), shell="bash", **options):
        return self.plain([*user, shell, "-ec", f'cd "$0"\n{script}', self.path], **options)

    @contextlib.contextmanager
    def talking(self, *, preloaded):
        """Yields a function that has another Python process evaluate a line, in the mount."""
        code = """
            import errno, fcntl, mmap, os, sqlite3, sys
            os.chdir(sys.argv[1])
            for line in sys.stdin:
                try:
                    print(repr(eval(line)), flush=True)
                except OSError as error:
                    print(errno.errorcode[error.errno], flush=True)
        """
        with subprocess.Popen(
            python_argv(code, self.path),
            env=self.env if preloaded else self.daemon.command_env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:

            def ask(line):
                print(line, file=process.stdin, flush=True)
                return process.stdout.readline().strip()

            ask.process = process
            try:
                yield ask
            except BaseException:
                process.kill()
                raise
