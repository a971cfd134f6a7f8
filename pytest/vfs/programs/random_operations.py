"""random_operations.py ROOT SEED COUNT WAY...: makes random calls, and prints each outcome.

A WAY is "libc", or "vfs" for the daemon's VFS itself. With both, each call takes one at random,
which must not change what is printed. Now and then it runs one of the commands in PAUSES. With
USERS, a list of ids in the group GROUP, each call is made as one of those.
"""

import errno
import os
import random
import stat
import subprocess
import sys
import zlib

from harness.vfs import FollowingVfs

ROOT, SEED, COUNT, *WAYS = sys.argv[1:]
NAMES = ["a", "b", "old", "dir", "large"]
TARGETS = [*NAMES, "dir/old", "./a", "dir/../old"]  # none can lead out of ROOT
USERS = [int(user) for user in os.environ.get("USERS", "").split()]
MODES = [0o700, 0o751, *([0o777, 0o777, 0o755, 0o711, 0o744, 0o666, 0o500, 0] if USERS else [])]
SIZES = [0, 1, 100, 4096, 70_000]
OFFSETS = [*SIZES, (2 << 20) - 50]
CREATES = os.O_CREAT | os.O_RDWR
FLAGS = [
    *[os.O_RDONLY] * 3,
    os.O_RDONLY | os.O_DIRECTORY,
    os.O_RDWR,
    os.O_WRONLY | os.O_TRUNC,
    CREATES,
    CREATES | os.O_TRUNC,
    CREATES | os.O_EXCL,
    CREATES | os.O_APPEND,
]

rng = random.Random(int(SEED))
pick = rng.choice
chooser = random.Random(int(SEED))
ways = [FollowingVfs(os.environ["ACCEL_DIR"], ROOT) if way == "vfs" else os for way in WAYS]
held = []  # each with the way that opened it, whether it only reads, and its user


def become(user):
    if USERS:
        os.seteuid(0)
        os.setegid(int(os.environ["GROUP"]))
        os.seteuid(user)


def kind_of(path, follows=False):
    way = chooser.choice(ways)
    try:
        return stat.S_IFMT((way.stat if follows else way.lstat)(path).st_mode)
    except OSError:
        return None


def some_path():
    """Mostly one in a directory that exists."""
    path = f"{ROOT}/{pick(NAMES)}"
    for _ in range(2):
        if rng.random() < (0.6 if kind_of(path, follows=True) == stat.S_IFDIR else 0.05):
            path += "/" + pick(NAMES)
    return path


def drop_readers():
    """A reader follows a file by its name, which docs/semantics.md states as a difference."""
    for entry in [entry for entry in held if entry[2]]:
        close(None, held.index(entry))


def hold(way, path, flags):
    if flags & os.O_TRUNC:
        drop_readers()
    held.append(
        (
            way,
            way.open(path, flags, pick([0o640, 0o666, 0o600])),
            not flags & os.O_ACCMODE,
            os.geteuid(),
        )
    )
    if len(held) > 4:
        close(None, 0)


def close(_, position):
    way, file, *_ = held.pop(position)
    way.close(file)


def on_file(name, describe=lambda outcome: outcome):
    def call(_, position, *arguments):
        way, file, _, user = held[position]
        become(user)
        return describe(getattr(way, name)(file, *arguments))

    return call


def on_path(name, describe=lambda outcome: outcome):
    return lambda way, *arguments: describe(getattr(way, name)(*arguments))


def rename(way, path, other):
    drop_readers()
    way.rename(path, other)


def size_of(status):
    size = "directory" if stat.S_ISDIR(status.st_mode) else status.st_size
    return (size, oct(status.st_mode), status.st_uid) if USERS else size


def set_and_get(way, path, mode, time):
    if USERS:  # a private file is checked at each read
        drop_readers()
    way.chmod(path, mode)
    way.utime(path, ns=(time, time))
    status = chooser.choice(ways).stat(path)
    return oct(status.st_mode), status.st_mtime_ns


def access(way, path, mode):
    return way.access(path, mode, effective_ids=True)


def load(way, path):
    file = way.open(path, os.O_RDONLY)
    try:
        return way.pread(file, 8 << 20, 0)
    finally:
        way.close(file)


def everything(way, path=ROOT):
    kind = kind_of(path)
    if kind != stat.S_IFDIR:
        return way.readlink(path) if kind == stat.S_IFLNK else short(load(way, path))
    return [(name, everything(way, f"{path}/{name}")) for name in sorted(way.listdir(path))]


def pause(_, number):
    become(0)
    commands = os.environ.get("PAUSES", "true").split(";")
    subprocess.run(commands[number % len(commands)], shell=True, check=True, capture_output=True)


def some_file():
    return rng.randrange(len(held))


def some_bytes():
    return rng.randbytes(pick(SIZES))


def one_path():
    return (some_path(),)


# The name of each call, with its weight, its function and what makes its arguments.
ON_PATHS = {
    "open": (16, hold, lambda: (some_path(), pick(FLAGS))),
    "load": (8, load, one_path),
    "stat": (6, on_path("stat", size_of), one_path),
    "listdir": (5, on_path("listdir", sorted), lambda: (pick([ROOT, some_path()]),)),
    "mkdir": (6, on_path("mkdir"), one_path),
    "rmdir": (3, on_path("rmdir"), one_path),
    "unlink": (4, on_path("unlink"), one_path),
    "rename": (8, rename, lambda: (some_path(), some_path())),
    "lstat": (2, on_path("lstat", size_of), one_path),
    "symlink": (3, on_path("symlink"), lambda: (pick(TARGETS), some_path())),
    "access": (2, access, lambda: (some_path(), pick([os.F_OK, os.R_OK, os.W_OK]))),
    "readlink": (2, on_path("readlink"), one_path),
    "set": (
        8 if USERS else 2,
        set_and_get,
        lambda: (some_path(), pick(MODES), rng.randrange(1 << 60)),
    ),
    "everything": (1, everything, tuple),
    "pause": (2, pause, lambda: (rng.randrange(100),)),
}
ON_FILES = {
    "close": (7, close, lambda: (some_file(),)),
    "pwrite": (14, on_file("pwrite"), lambda: (some_file(), some_bytes(), pick(SIZES))),
    "pread": (10, on_file("pread"), lambda: (some_file(), 1 + pick(SIZES), pick(OFFSETS))),
    "ftruncate": (3, on_file("ftruncate"), lambda: (some_file(), 1 + pick(SIZES))),
    "fsync": (5, on_file("fsync"), lambda: (some_file(),)),
    "fstat": (4, on_file("fstat", size_of), lambda: (some_file(),)),
}


def short(value):
    if isinstance(value, bytes):
        return f"{len(value)} bytes, {zlib.crc32(value):08x}"
    return str(value).removeprefix(ROOT)


def main():
    os.umask(0o022)
    for _ in range(int(COUNT)):
        become(pick(USERS or [0]))
        calls = ON_PATHS | ON_FILES if held else ON_PATHS
        [name] = rng.choices(list(calls), [weight for weight, _, _ in calls.values()])
        _, function, make_arguments = calls[name]
        arguments = make_arguments()
        try:
            outcome = function(chooser.choice(ways), *arguments)
        except OSError as error:
            outcome = errno.errorcode[error.errno]
        print(f"{name}({', '.join(map(short, arguments))}): {short(outcome)}", flush=True)
    become(0)
    while held:
        close(None, 0)
    print(everything(ways[0]))


main()
