"""random_calls.py ROOT SEED COUNT [changes]: makes random calls on a tree and prints each outcome.

The same seed gives the same calls for as long as the outcomes are the same. No path leads above
ROOT, where a mount and a local copy have different neighbours.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import stat
import sys
import zlib

ROOT, SEED, COUNT, *OPTIONS = sys.argv[1:]
BLOCK = 2 << 20
FILES = ["empty", "hello.txt", "lines.txt", "small.bin", "large.bin", "dir/inner.txt", "many/007"]
DIRECTORIES = [".", "dir", "dir/deep", "many"]
TWISTS = ["", ".", "..", "missing", "deep", "inner.txt", "empty"]
NUMBERS = [0, 1, 7, 4096, 70_000, 70_001, BLOCK - 1, BLOCK, 2 * BLOCK + 1, (5 << 20) + 123, 6 << 20]
SLOTS = [0, 3, 4, 5, 6, 7, 20]

libc = ctypes.CDLL(None, use_errno=True)
libc.realpath.restype = ctypes.c_char_p
rng = random.Random(int(SEED))
pick = rng.choice
places = {}  # the path behind each open descriptor, and behind None for the working directory


def some_fd():
    """Mostly one that is open."""
    candidates = [fd for fd in places if fd is not None]
    return pick(candidates if candidates and rng.random() < 0.9 else SLOTS)


def some_path(base=None):
    while True:
        start = places.get(base, ROOT)
        target = f"{ROOT}/{pick(FILES + DIRECTORIES)}"
        parts = pick([target, os.path.relpath(target, start)]).split("/")
        fixed = len(ROOT.split("/")) if parts[0] == "" else 1
        while rng.random() < 0.3:
            parts.insert(len(parts) - rng.randint(0, len(parts) - fixed), pick(TWISTS))
        steps = ("/".join(parts[:end]) for end in range(fixed, len(parts) + 1))
        if all(
            f"{os.path.normpath(os.path.join(start, step))}/".startswith(f"{ROOT}/")
            for step in steps
        ):
            return "/".join(parts)


def some_place():
    """A path, and the descriptor that it starts from."""
    base = some_fd() if rng.random() < 0.3 else None
    return some_path(base), base


def resolve(path, base):
    return os.path.normpath(os.path.join(places.get(base, ROOT), path))


def describe(status):
    return "directory" if stat.S_ISDIR(status.st_mode) else status.st_size


def open_at(path, base, flags):
    fd = os.open(path, flags, dir_fd=base)
    if fd not in SLOTS:
        return os.close(fd)
    places[fd] = resolve(path, base)
    return fd


def close(fd):
    places.pop(fd, None)
    os.close(fd)


def dup2(fd, target):
    os.dup2(fd, target)
    places[target] = places[fd]


def chdir(path):
    os.chdir(path)
    places[None] = places[path] if isinstance(path, int) else resolve(path, None)
    return os.getcwd()


def seek(fd, offset, whence):
    """Positions in a directory are the file system's own."""
    return describe(os.fstat(fd)) == "directory" or os.lseek(fd, offset, whence)


def realpath(path):
    result = libc.realpath(os.fsencode(path), ctypes.create_string_buffer(4096))
    return os.fsdecode(result) if result else errno.errorcode[ctypes.get_errno()]


def map_range(fd, offset):
    with mmap.mmap(fd, 0, access=mmap.ACCESS_COPY, offset=offset & -mmap.PAGESIZE) as mapping:
        return mapping[:100_000]


def send(fd, offset, count):
    os.fstat(fd)  # or the copy could take that very number
    with open(os.memfd_create("copy"), "rb", buffering=0) as copy:
        return os.pread(copy.fileno(), os.sendfile(copy.fileno(), fd, offset, count), 0)


def read_in_child(fd):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        os._exit(sum(os.read(fd, 5)) % 100)
    finally:
        os._exit(100)


def read_after_exec(fd):
    os.fstat(fd)
    actions = [(os.POSIX_SPAWN_DUP2, fd, 9)]
    script = 'read -r -N 3 -u 9 2> /dev/null; echo "$? ${#REPLY}" [de]*'
    child = os.posix_spawnp("bash", ["bash", "-c", script], os.environ, file_actions=actions)
    return os.waitpid(child, 0)[1]


def some_flags(choices):
    return pick(choices) | pick(choices)


def number():
    return pick(NUMBERS)


READ_FLAGS = [0] * 12 + [os.O_DIRECTORY, os.O_NONBLOCK, os.O_NOFOLLOW, os.O_PATH]
WRITE_FLAGS = [0, os.O_WRONLY, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC]

# The name of each call, with its weight, its function and what makes its arguments.
READING = {
    "open": (20, open_at, lambda: (*some_place(), some_flags(READ_FLAGS))),
    "close": (8, close, lambda: (some_fd(),)),
    "dup2": (4, dup2, lambda: (some_fd(), pick(SLOTS))),
    "read": (15, os.read, lambda: (some_fd(), pick(NUMBERS[:7]))),
    "pread": (8, os.pread, lambda: (some_fd(), number(), number())),
    "lseek": (8, seek, lambda: (some_fd(), number() * pick([1, 1, -1]), rng.randrange(5))),
    "fstat": (4, lambda fd: describe(os.fstat(fd)), lambda: (some_fd(),)),
    "stat": (10, lambda path, base: describe(os.stat(path, dir_fd=base)), some_place),
    "access": (3, lambda path, base: os.access(path, os.R_OK, dir_fd=base), some_place),
    "readlink": (2, lambda path, base: os.readlink(path, dir_fd=base), some_place),
    "realpath": (3, realpath, lambda: (some_path(),)),
    "listdir": (
        5,
        lambda path: sorted(os.listdir(path))[:9],
        lambda: (pick([some_path, some_fd])(),),
    ),
    "chdir": (5, chdir, lambda: (pick([some_path, some_fd])(),)),
    "getfl": (2, fcntl.fcntl, lambda: (some_fd(), fcntl.F_GETFL)),
    "setfl": (1, fcntl.fcntl, lambda: (some_fd(), fcntl.F_SETFL, pick([0, os.O_NONBLOCK]))),
    "mmap": (3, map_range, lambda: (some_fd(), number())),
    "sendfile": (2, send, lambda: (some_fd(), pick([None, number()]), 1 + pick(NUMBERS[:5]))),
    "fork": (1, read_in_child, lambda: (some_fd(),)),
    "exec": (1, read_after_exec, lambda: (some_fd(),)),
}
CHANGING = {
    "create": (4, open_at, lambda: (*some_place(), some_flags(WRITE_FLAGS))),
    "mkdir": (2, lambda path, base: os.mkdir(path, dir_fd=base), some_place),
    "rmdir": (2, lambda path, base: os.rmdir(path, dir_fd=base), some_place),
    "unlink": (2, lambda path, base: os.unlink(path, dir_fd=base), some_place),
    "symlink": (1, lambda path, base: os.symlink("target", path, dir_fd=base), some_place),
    "utime": (1, lambda path, base: os.utime(path, dir_fd=base), some_place),
    "chmod": (1, os.chmod, lambda: (pick([some_path, some_fd])(), 0o600)),
    "truncate": (1, os.truncate, lambda: (pick([some_path, some_fd])(), 0)),
    "rename": (1, os.rename, lambda: (some_path(), some_path())),
    "link": (1, os.link, lambda: (some_path(), some_path())),
}


def main():
    calls = READING | CHANGING if "changes" in OPTIONS else READING
    weights = [weight for weight, _, _ in calls.values()]
    os.close(0)
    chdir(ROOT)
    for name in rng.choices(list(calls), weights, k=int(COUNT)):
        _, function, make_arguments = calls[name]
        arguments = make_arguments()
        try:
            outcome = function(*arguments)
        except OSError as error:
            outcome = errno.errorcode[error.errno]
        except ValueError as error:  # Python's own checks before mmap
            outcome = error
        if isinstance(outcome, bytes):
            outcome = f"{len(outcome)} bytes, {zlib.crc32(outcome):08x}"
        subject = places.get(arguments[0], "") if isinstance(arguments[0], int) else ""
        print(f"{name}{arguments} {subject}: {outcome}", flush=True)


main()
