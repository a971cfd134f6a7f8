"""random_users.py ROOT SEED COUNT: several users change names and modes at random.

It runs as root, prints each outcome, and ends with all that the tree holds. Now and then it runs
one of the shell commands in PAUSES, separated by semicolons, which must not change what it sees.
"""

import errno
import os
import random
import stat
import subprocess
import sys

ROOT, SEED, COUNT = sys.argv[1:]
NAMES = ["a", "b", "c"]
USERS = [(0, 0, []), (1234, 1234, [4321]), (1234, 1234, [4321]), (1235, 4321, []), (1236, 1236, [])]
# None is the mount's default, which every writer may change.
MODES = [0o700, 0o755, 0o770, 0o775, 0o711, 0o600, 0o644, 0o666, 0o444, 0o1775, 0o2773, 0o6775]

rng = random.Random(int(SEED))
pick = rng.choice


def some_path():
    path = pick(NAMES)
    while path.count("/") < 2 and rng.random() < (0.7 if os.path.isdir(path) else 0.05):
        path += "/" + pick(NAMES)
    return path


def save(path, flags, mode, data):
    # A kernel may be set to refuse O_CREAT on another user's file in a sticky directory.
    creates = 0 if os.path.exists(path) and not flags & os.O_EXCL else os.O_CREAT
    with open(os.open(path, os.O_WRONLY | creates | flags, mode), "w") as file:
        return file.write(data)


def load(path):
    with open(path) as file:
        return file.read()


def describe(path):
    status = os.lstat(path)
    size = None if stat.S_ISDIR(status.st_mode) else status.st_size
    set_time = status.st_mtime if status.st_mtime < 1000 and size is not None else None
    return oct(status.st_mode), status.st_uid, status.st_gid, size, set_time


def everything(directory="."):
    for name in sorted(os.listdir(directory)):
        path = f"{directory}/{name}"
        if os.path.islink(path):
            yield path, describe(path), os.readlink(path)
        elif os.path.isdir(path):
            yield path, describe(path)
            yield from everything(path)
        else:
            yield path, describe(path), load(path)


def set_time(path, time):
    os.utime(path, (time, time), follow_symlinks=False)


def some_save():
    flags = pick([os.O_TRUNC, os.O_APPEND, os.O_EXCL, 0])
    return some_path(), flags, pick(MODES), str(rng.randrange(1 << pick([4, 30])))


# The name of each call, with its weight, its function and what makes its arguments.
CALLS = {
    "save": (10, save, some_save),
    "load": (5, load, lambda: (some_path(),)),
    "truncate": (1, os.truncate, lambda: (some_path(), 1)),
    "lstat": (4, describe, lambda: (some_path(),)),
    "listdir": (3, lambda path: sorted(os.listdir(path)), lambda: (some_path(),)),
    "mkdir": (8, os.mkdir, lambda: (some_path(), pick(MODES))),
    "rmdir": (3, os.rmdir, lambda: (some_path(),)),
    "unlink": (7, os.unlink, lambda: (some_path(),)),
    "rename": (10, os.rename, lambda: (some_path(), some_path())),
    "symlink": (4, os.symlink, lambda: (pick(NAMES), some_path())),
    "readlink": (2, os.readlink, lambda: (some_path(),)),
    "chmod": (7, os.chmod, lambda: (some_path(), pick(MODES))),
    "lchown": (4, os.lchown, lambda: (some_path(), pick([-1, 1235]), pick([-1, 1234, 4321]))),
    "utime": (3, set_time, lambda: (some_path(), rng.randrange(1000))),
}


def call_as(user, name, function, arguments):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    uid, gid, groups = user
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)
    try:
        outcome = function(*arguments)
    except OSError as error:
        outcome = errno.errorcode[error.errno]
    print(f"{uid}: {name}{arguments}: {outcome}", flush=True)
    os._exit(0)


def main():
    os.chdir(ROOT)
    os.umask(0)
    pauses = os.environ.get("PAUSES", "true").split(";")
    weights = [weight for weight, _, _ in CALLS.values()]
    for name in rng.choices(list(CALLS), weights, k=int(COUNT)):
        _, function, make_arguments = CALLS[name]
        call_as(pick(USERS), name, function, make_arguments())
        if rng.random() < 0.04:
            command = pauses[int(rng.random() * len(pauses))]
            subprocess.run(command, shell=True, check=True, capture_output=True)
    print("at the end", *everything(), sep="\n")


main()
