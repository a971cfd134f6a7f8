"""Tries each way of reading and changing the tree of test_modes.py, and prints the outcomes.

Usage: as_another.py TOP UID. It starts as root and changes its ids midway, as a server does.
"""

import ctypes
import errno
import mmap
import os
import subprocess
import sys

top, uid = sys.argv[1], int(sys.argv[2])
libc = ctypes.CDLL(None, use_errno=True)
libc.fopen.restype = ctypes.c_void_p


def opened(use):
    def call(path):
        with open(path, "rb", buffering=0) as file:
            return use(file.fileno())

    return call


def send(fd):
    out, into = os.pipe()
    return os.read(out, os.sendfile(into, fd, 0, 20))


def stream(path):
    file = libc.fopen(path.encode(), b"r")
    return libc.fgetc(ctypes.c_void_p(file)) if file else errno.errorcode[ctypes.get_errno()]


def mapped(fd):
    view = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
    return view[:9], view[-9:]


def watch(path):
    added = libc.inotify_add_watch(libc.inotify_init(), path.encode(), 0x100)
    return added > 0 or errno.errorcode[ctypes.get_errno()]


def child(*argv, **options):
    return subprocess.run(argv, stdout=subprocess.PIPE, check=False, **options).stdout


FILE_CALLS = {
    "stat": lambda path: (oct(os.stat(path).st_mode), os.stat(path).st_uid, os.stat(path).st_size),
    "access": lambda path: [os.access(path, right) for right in (os.R_OK, os.W_OK, os.X_OK)],
    "read": opened(lambda fd: os.read(fd, 9)),
    "fstat": opened(lambda fd: oct(os.fstat(fd).st_mode)),
    "inherit": opened(lambda fd: child("stat", "-Lc%a %u", "-", stdin=fd)),
    "mmap": opened(mapped),
    "sendfile": opened(send),
    "stdio": stream,
    "open to write": lambda path: oct(os.fstat(os.open(path, os.O_WRONLY)).st_mode),
}
DIRECTORY_CALLS = {
    "list": lambda path: sorted(os.listdir(path)),
    "enter": os.chdir,
    "missing": lambda path: os.stat(f"{path}/missing"),
    "link": lambda path: os.readlink(f"{path}/link"),
    "watch": watch,
    "create": lambda path: (os.mkdir(f"{path}/new"), os.rmdir(f"{path}/new")),
}
FILES = [
    "open",
    "private",
    "large",
    "group",
    "none",
    "drop",
    "closed/f",
    "closed/link",
    "unlisted/f",
]
TRIALS = [
    (FILE_CALLS, [*FILES, "unsearchable/f"]),
    (DIRECTORY_CALLS, ["closed", "unlisted", "unsearchable", "sticky"]),
    ({"run": lambda path: child(path, "ran")}, ["echo", "closed/echo", "not-a-program"]),
    (
        {
            "chmod": lambda path: os.chmod(path, 0o666),
            "move": lambda path: os.rename(path, f"{path}2"),
        },
        [] if uid == 1234 else ["sticky/f"],
    ),
]

early = os.open(f"{top}/private", os.O_RDONLY)
os.read(early, 1)
os.setgroups([4321] if uid == 1235 else [])
os.setgid(uid)
os.setuid(uid)
print("opened before", os.read(early, 5), oct(os.fstat(early).st_mode), os.fstat(early).st_uid)
for calls, names in TRIALS:
    for name in names:
        for call, function in calls.items():
            try:
                outcome = function(f"{top}/{name}")
            except OSError as error:
                outcome = errno.errorcode[error.errno]
            print(call, name, outcome)
