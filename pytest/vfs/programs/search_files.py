"""search_files.py WORD,WORD... DIRECTORY...: prints each word that this user can find, and where.

It looks at names, the targets of links, extended attributes and contents, and also at the files of
the directories that it can enter and not list.
"""

import contextlib
import os
import sys

WORDS = [word.encode() for word in sys.argv[1].split(",")]
KNOWN_NAMES = [b"index", b"live-index", b"arena", b"journal", b"data", b"pins"]
seen = set()


def check(data, path):
    for word in WORDS:
        if word in data:
            print(word.decode(), os.fsdecode(path))


def search_contents(path):
    """An arena is mostly holes."""
    with open(path, "rb", buffering=0) as file:
        end = 0
        while True:
            start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            check(os.pread(file.fileno(), end - start, start), path)


def names_in(path):
    try:
        return os.listdir(path)
    except PermissionError:
        return KNOWN_NAMES


def search(path):
    with contextlib.suppress(OSError):
        check(os.readlink(path), path)
    with contextlib.suppress(OSError):
        for name in os.listxattr(path):
            check(os.getxattr(path, name), path)
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            search_contents(path)
        elif os.path.isdir(path) and os.path.realpath(path) not in seen:
            seen.add(os.path.realpath(path))
            for name in names_in(path):
                check(name, path)
                search(os.path.join(path, name))


for top in sys.argv[2:]:
    search(os.fsencode(top))
