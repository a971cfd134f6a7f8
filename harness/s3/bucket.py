"""A bucket's objects: the files of a directory, and in memory the keys that no directory can hold.

An empty directory shows as a marker object, so that a mount looks like the directory behind it.
"""

import hashlib
import heapq
import os
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

NAME_MAX = 255


@dataclass(frozen=True)
class Version:
    size: int
    mtime: int
    etag: str


def _version(identity: bytes, size: int, mtime: float) -> Version:
    return Version(size, int(mtime), hashlib.md5(identity, usedforsecurity=False).hexdigest())


def _file_version(info: os.stat_result) -> Version:
    """The ETag does not hash the content, which a listing would have to read."""
    identity = b"%d %d %d" % (info.st_ino, info.st_size, info.st_mtime_ns)
    return _version(identity, info.st_size, info.st_mtime)


def _is_file_name(key: bytes) -> bool:
    return b"\0" not in key and all(
        part not in (b"", b".", b"..") and len(part) <= NAME_MAX for part in key.split(b"/")
    )


class Bucket:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._top = os.fsencode(directory) + b"/"
        self._held: dict[bytes, tuple[Version, bytes]] = {}

    def exists(self) -> bool:
        return os.path.isdir(self._top)

    def put(self, key: bytes, data: bytes) -> None:
        """Replaces the object in one step, so that a reply is never a mix of two versions."""
        self._directory.mkdir(exist_ok=True)
        if key in self._held or not (_is_file_name(key) and self._put_file(key, data)):
            self._held[key] = (_version(data, len(data), time.time()), data)

    def _put_file(self, key: bytes, data: bytes) -> bool:
        path = self._top + key
        descriptor, incoming = tempfile.mkstemp(dir=self._directory.parent)
        with open(descriptor, "wb") as file:
            file.write(data)
        os.chmod(incoming, 0o644)
        now = time.time_ns()  # finer than the kernel's own stamps, which the ETag depends on
        os.utime(incoming, ns=(now, now))
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(incoming, path)
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            os.unlink(incoming)
            return False
        return True

    def delete(self, key: bytes) -> None:
        """As in S3, the directories that only this key implied go with it."""
        if self._held.pop(key, None):
            return
        os.unlink(self._top + key)
        while (key := os.path.dirname(key)) and not os.listdir(self._top + key):
            os.rmdir(self._top + key)

    def open(self, key: bytes) -> tuple[Version, bytes | BinaryIO] | None:
        if held := self._held.get(key):
            return held
        if not _is_file_name(key.removesuffix(b"/")):
            return None
        try:
            if key.endswith(b"/"):
                return None if os.listdir(self._top + key) else (self._marker(key), b"")
            file = open(self._top + key, "rb", buffering=0)  # noqa: SIM115 - the reply closes it
        except OSError:
            return None
        return _file_version(os.fstat(file.fileno())), file

    def _marker(self, key: bytes) -> Version:
        return _version(b"", 0, os.stat(self._top + key).st_mtime)

    def scan(self, prefix: bytes, after: bytes, shallow: bool) -> Iterable[tuple[bytes, Version]]:
        """The objects that start with `prefix` and sort after `after`, in key order.

        With `shallow`, each directory below the prefix stands for all that is in it.
        """
        held = [
            (key, version)
            for key, (version, _) in sorted(self._held.copy().items(), key=lambda item: item[0])
            if key.startswith(prefix) and key > after
        ]
        directory = prefix[: prefix.rfind(b"/") + 1]
        if directory and not _is_file_name(directory[:-1]):
            return held
        files = self._scan_directory(directory, prefix, after, shallow)
        return heapq.merge(held, files, key=lambda item: item[0])

    def _scan_directory(
        self, directory: bytes, prefix: bytes, after: bytes, shallow: bool
    ) -> Iterator[tuple[bytes, Version]]:
        try:
            entries = list(os.scandir(self._top + directory))
        except (FileNotFoundError, NotADirectoryError):
            return
        if not entries and directory > after and directory.startswith(prefix):
            yield directory, self._marker(directory)
        start = prefix[len(directory) :]
        keys = sorted(
            directory + entry.name + (b"/" if entry.is_dir() else b"")
            for entry in entries
            if entry.name.startswith(start)
        )
        for key in keys:
            is_directory = key.endswith(b"/")
            if is_directory and not shallow and key >= after[: len(key)]:
                yield from self._scan_directory(key, key, after, shallow)
            elif key > after:
                try:
                    info = os.stat(self._top + key)
                except FileNotFoundError:
                    continue
                if is_directory or stat.S_ISREG(info.st_mode):
                    yield key, _file_version(info)
