"""A bucket's objects: the files of a directory, and in memory the keys that no directory can hold.

An empty directory shows as a marker object, so that a mount looks like the directory behind it.
"""

import contextlib
import hashlib
import heapq
import os
import secrets
import stat
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from harness.s3.bodies import Body

NAME_MAX = 255


@dataclass(frozen=True)
class Version:
    size: int
    mtime: int
    etag: str
    headers: dict[str, str] = field(default_factory=dict)  # metadata, tags and checksums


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
        self.name = directory.name
        self.lock = threading.RLock()  # held by whatever changes it
        self._directory = directory
        self._top = os.fsencode(directory) + b"/"
        self._held: dict[bytes, tuple[Version, bytes]] = {}
        self._uploaded: dict[str, Version] = {}  # by the ETag that its file would have
        self._marked: dict[bytes, dict[str, str]] = {}  # the headers of directories' markers

    def exists(self) -> bool:
        return os.path.isdir(self._top)

    def put(self, key: bytes, data: bytes) -> None:
        """Replaces the object in one step, so that a reply is never a mix of two versions."""
        self._directory.mkdir(exist_ok=True)
        body = Body.new(self._directory.parent)
        body.append(data, 0, len(data))
        with self.lock:
            if not self._name_file(key, body):
                self._held[key] = (_version(data, len(data), time.time()), data)

    def adopt(self, key: bytes, body: Body, etag: str, headers: dict[str, str]) -> Version:
        """Like `put`, for an upload, under the lock. A marker becomes a real directory."""
        if (
            key.endswith(b"/")
            and not body.size
            and key not in self._held
            and _is_file_name(key[:-1])
        ):
            with contextlib.suppress(FileExistsError, NotADirectoryError):
                os.makedirs(self._top + key, exist_ok=True)
                self._marked[key] = headers
                return self._marker(key)
        if version := self._name_file(key, body, etag, headers):
            return version
        self._held[key] = (Version(body.size, int(time.time()), etag, headers), body.read())
        return self._held[key][0]

    def _name_file(
        self, key: bytes, body: Body, etag: str = "", headers: dict[str, str] | None = None
    ) -> Version | None:
        if key in self._held or not _is_file_name(key):
            return None
        path, descriptor = self._top + key, body.file.fileno()
        os.chmod(descriptor, 0o644)
        now = time.time_ns()  # finer than the kernel's own stamps, which the ETag depends on
        os.utime(descriptor, ns=(now, now))
        plain = _file_version(os.fstat(descriptor))
        version = replace(plain, etag=etag or plain.etag, headers=headers or {})
        incoming = self._directory.parent / secrets.token_hex(8)
        os.link(f"/proc/self/fd/{descriptor}", incoming, src_dir_fd=descriptor)
        if etag:
            self._uploaded[plain.etag] = version
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(incoming, path)
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            os.unlink(incoming)
            return None
        return version

    def delete(self, key: bytes) -> None:
        """As in S3, the directories that only this key implied go with it."""
        with self.lock:
            if self._held.pop(key, None):
                return
            self._marked.pop(key, None)
            if not key.endswith(b"/"):
                os.unlink(self._top + key)
            while (key := os.path.dirname(key)) and key + b"/" not in self._marked:
                if os.listdir(self._top + key):
                    break
                os.rmdir(self._top + key)

    def open(self, key: bytes) -> tuple[Version, bytes | BinaryIO] | None:
        if held := self._held.get(key):
            return held
        if not _is_file_name(key.removesuffix(b"/")):
            return None
        try:
            if key.endswith(b"/"):
                is_marker = key in self._marked or not os.listdir(self._top + key)
                return (self._marker(key), b"") if is_marker else None
            file = open(self._top + key, "rb", buffering=0)  # noqa: SIM115 - the reply closes it
        except OSError:
            return None
        return self._describe(os.fstat(file.fileno())), file

    def version(self, key: bytes) -> Version | None:
        found = self.open(key)
        if found and not isinstance(found[1], bytes):
            found[1].close()
        return found[0] if found else None

    def set_headers(self, key: bytes, headers: dict[str, str]) -> None:
        """Gives a file metadata, and leaves its time alone."""
        plain = _file_version(os.stat(self._top + key))
        self._uploaded[plain.etag] = replace(plain, headers=headers)

    def _describe(self, info: os.stat_result) -> Version:
        plain = _file_version(info)
        return self._uploaded.get(plain.etag, plain)

    def _marker(self, key: bytes) -> Version:
        plain = _version(b"", 0, os.stat(self._top + key).st_mtime)
        return replace(plain, headers=self._marked.get(key, {}))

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
            with contextlib.suppress(FileNotFoundError):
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
                    yield key, self._describe(info)
