"""What the command's tests share: ways to run it, on pipes and on a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import secrets
import select
import struct
import subprocess
import termios
from pathlib import Path

from harness.daemon import BUILD, SANITIZER_REPORT
from harness.process import PATIENCE, run, wait_until

ACCEL = BUILD / "accel"
KiB = 1 << 10
MiB = 1 << 20

FILES = {
    "train/a/1": b"1" * 1000,
    "train/a/2": b"2" * 2000,
    "train/b/3": b"3" * 3000,
    "val/4": b"4" * 4000,
    "readme": b"hello\n",
}
TOTAL = sum(map(len, FILES.values()))


def accel(env, *args, check=False, **options):
    result = run([ACCEL, *args], env, check=check, **options)
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


def ask(mount, *args, **options):
    """The JSON of a command that must succeed."""
    return json.loads(mount.daemon.accel(*args, "--json", check=True, **options).stdout)


def cached(mount, name=""):
    return ask(mount, "du", mount.path / name)["entries"][0]["cached_bytes"]


def unused_path():
    return Path(f"/accel-test-{secrets.token_hex(4)}/data")


def has_ended(pid):
    """Also true of a zombie: whoever adopts an orphan need not reap it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def read_line(process):
    assert select.select([process.stdout], [], [], PATIENCE)[0], "no line came"
    return process.stdout.readline().decode().strip()


@contextlib.contextmanager
def started(argv, env, **options):
    """A process with unbuffered pipes, which is killed at the end."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(list(map(str, argv)), env=env, bufsize=0, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    """Runs a program as the leader of a session on a new terminal, for a `with` block."""

    def __init__(self, argv, env, columns=100):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        self.output = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, argv)],
            env={**env, "TERM": "xterm"},
            **dict.fromkeys(["stdin", "stdout", "stderr"], slave),
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        self.hang_up()
        print(self.output)  # shown if the test fails

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
        self.master = None

    def type(self, keys):
        os.write(self.master, keys)

    def text(self):
        with contextlib.suppress(OSError):  # EIO, once nobody has the terminal open
            while select.select([self.master], [], [], 0)[0]:
                self.output += os.read(self.master, 1 << 16)
        return self.output.decode(errors="replace")

    def expect(self, part):
        wait_until(lambda: part in self.text(), f"{part!r} on the terminal")

    def finish(self):
        wait_until(lambda: (self.text(), self.process.poll())[1] is not None, "the program to end")
        return self.process.returncode
