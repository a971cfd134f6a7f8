"""Makes random calls on paths with links in them, and prints each outcome.

Usage: random_links.py TOP OUTSIDE SEED CALLS [reads]. Links lead within TOP, out of it to OUTSIDE,
and from there back in. With `reads`, nothing is changed.
"""

import errno
import os
import random
import stat
import sys

top, outside, seed, calls = sys.argv[1:5]
only_reads = sys.argv[5:] == ["reads"]
chance = random.Random(seed)
NAMES = ["a", "b", "c", "d", "e", "f"]


def relative_path():
    """It never climbs above the directory that it starts in, unless by way of a link."""
    above = chance.choices(NAMES, [4, 4, 1, 1, 1, 1], k=chance.choice([0, 0, 1, 1, 2]))
    parts = [*above, chance.choice(NAMES)]
    if chance.random() < 0.15:
        parts[-1:] = [parts[-1], chance.choice(["..", "."]), chance.choice(NAMES)]
    return "/".join(parts) + chance.choice([""] * 9 + ["/"])


def any_path():
    return chance.choice(["", "", f"{top}/x/y/", f"{outside}/x/y/"]) + relative_path()


def describe(st):
    size = st.st_size if stat.S_ISREG(st.st_mode) else None
    return stat.filemode(st.st_mode), size, st.st_mtime == 7 and not stat.S_ISDIR(st.st_mode)


def read(path, flags):
    fd = os.open(path, flags)
    try:
        return describe(os.fstat(fd)), None if flags & os.O_PATH else os.read(fd, 99)
    finally:
        os.close(fd)


def write(path, flags):
    fd = os.open(path, os.O_WRONLY | flags, 0o644)
    os.write(fd, b"w")
    os.close(fd)


def enter(path):
    try:
        os.chdir(path)
        return os.getcwd()
    finally:
        os.chdir(f"{top}/x/y")


def rename(path, other):
    """A rename across the mount's edge is the one that differs, so none is tried."""
    if not os.path.isdir(path) or os.path.islink(path.rstrip("/")):
        # Kernels differ in which error comes first, if the other is a directory above this one.
        other = "a/a/new/" if "/" in (path[-1], other[-1]) else other
    sides = {
        os.path.realpath(os.path.dirname(each.rstrip("/"))).startswith(top)
        for each in (path, other)
    }
    print("to", other.replace(top, "TOP").replace(outside, "OUTSIDE"), end=": ")
    return os.rename(path, other) if len(sides) == 1 else "across"


def listing(path):
    return sorted((entry.name, entry.is_symlink(), entry.is_dir()) for entry in os.scandir(path))


READS = {
    "stat": lambda path: describe(os.stat(path)),
    "lstat": lambda path: describe(os.lstat(path)),
    "readlink": os.readlink,
    "read": lambda path: read(path, os.O_RDONLY),
    "read nofollow": lambda path: read(path, os.O_RDONLY | os.O_NOFOLLOW),
    "open path": lambda path: read(path, os.O_PATH | os.O_NOFOLLOW),
    "open directory": lambda path: read(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW),
    "list": listing,
    "access": lambda path: os.access(path, os.R_OK),
    "chdir": enter,
}
CHANGES = {
    "symlink": lambda path: os.symlink(any_path(), path),
    "symlink again": lambda path: os.symlink(relative_path(), path),
    "mkdir": os.mkdir,
    "mkdir again": os.mkdir,
    "create": lambda path: write(path.rstrip("/"), os.O_CREAT | os.O_TRUNC),
    "create anew": lambda path: write(path.rstrip("/"), os.O_CREAT | os.O_EXCL),
    "append nofollow": lambda path: write(path, os.O_APPEND | os.O_NOFOLLOW),
    "truncate": lambda path: os.truncate(path, 3),
    "unlink": os.unlink,
    "rmdir": os.rmdir,
    "rename": lambda path: rename(path, any_path()),
    "chmod": lambda path: os.chmod(path, chance.choice([0o755, 0o775])),
    "lutimes": lambda path: os.utime(path, (7, 7), follow_symlinks=False),
    "lchown": lambda path: os.lchown(path, os.getuid(), os.getgid()),
}


def is_contained(path):
    """Links and `..` together could lead anywhere, and the calls must stay in the two trees."""
    real = os.path.realpath(os.path.dirname(path.rstrip("/")))
    return real.startswith((f"{top}/x/y", f"{outside}/x/y"))


os.umask(0o022)
for root in [] if only_reads else [top, outside]:
    for directory in "a/a", "a/b", "b/a":
        os.makedirs(f"{root}/x/y/{directory}")
    os.symlink("../a", f"{root}/x/y/b/b")
os.chdir(f"{top}/x/y")
choices = READS if only_reads else READS | CHANGES
for _ in range(int(calls)):
    name, path = chance.choice(list(choices)), any_path()
    try:
        outcome = choices[name](path) if is_contained(path) else "outside"
    except OSError as error:
        outcome = errno.errorcode[error.errno]
    print(f"{name} {path}: {outcome}".replace(top, "TOP").replace(outside, "OUTSIDE"))
