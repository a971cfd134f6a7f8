"""Calls a daemon's VFS directly (harness/vfs_driver.c), with the functions of the module `os`."""

import json
import os
from types import SimpleNamespace
from typing import Any

import zmq

from harness.daemon import BUILD
from harness.process import PATIENCE

# A Daemon's `launcher` that starts the driver in the place of acceld.
LAUNCHER = ("sh", "-c", 'shift; exec "$0" "$@"', BUILD / "harness/vfs_driver")
UMASK = 0o022
PAGE = 3  # names in one readdir, so that most listings take several

AnyPath = str | os.PathLike[str]


class Vfs:
    """Paths are absolute and clean, and are in a mount. No link is followed. `identity` may give a
    `uid` and a `gid`."""

    def __init__(self, run_dir: AnyPath, **identity: int) -> None:
        self._identity = identity
        self._socket = zmq.Context.instance().socket(zmq.DEALER)
        self._socket.rcvtimeo = int(PATIENCE * 1000)
        self._socket.linger = 0
        self._socket.connect(f"ipc://{run_dir}/vfs")

    def disconnect(self) -> None:
        self._socket.close()

    def call(self, call: str, data: bytes = b"", **arguments: Any) -> SimpleNamespace:
        request = json.dumps({"call": call, **self._identity, **arguments}, default=str)
        self._socket.send(request.encode() + b"\0" + data)
        text, _, data = self._socket.recv().partition(b"\0")
        reply = SimpleNamespace(**json.loads(text), data=data)
        if reply.errno:
            raise OSError(reply.errno, os.strerror(reply.errno))
        return reply

    def open(self, path: AnyPath, flags: int, mode: int = 0o777) -> int:
        call = "create" if flags & os.O_CREAT else "open"
        return int(self.call(call, path=path, flags=flags, mode=mode & ~UMASK).file)

    def close(self, file: int) -> None:
        self.call("release", file=file)

    def pread(self, file: int, size: int, offset: int) -> bytes:
        return bytes(self.call("read", file=file, size=size, offset=offset).data)

    def pwrite(self, file: int, data: bytes, offset: int) -> int:
        return int(self.call("write", data, file=file, size=len(data), offset=offset).size)

    def ftruncate(self, file: int, size: int) -> None:
        self.call("truncate", file=file, size=size)

    def fsync(self, file: int) -> None:
        self.call("fsync", file=file)

    def fstat(self, file: int) -> SimpleNamespace:
        return self.call("getattr", file=file)

    def stat(self, path: AnyPath) -> SimpleNamespace:
        return self.call("lookup", path=path)

    def lstat(self, path: AnyPath) -> SimpleNamespace:
        return self.call("lookup", path=path)

    def access(self, path: AnyPath, mode: int, **_: bool) -> bool:
        try:
            self.call("access", path=path, mode=mode)
        except OSError:
            return False
        return True

    def items(self, path: AnyPath) -> list[dict[str, Any]]:
        """Each name with its attributes."""
        found: list[dict[str, Any]] = []
        while page := self.call(
            "list", path=path, other=found[-1]["name"] if found else "", size=PAGE
        ).items:
            found += page
        return found

    def entries(self, path: AnyPath) -> list[list[Any]]:
        """Each name, with whether it is a directory, and its inode number."""
        found: list[list[Any]] = []
        while page := self.call(
            "readdir", path=path, other=found[-1][0] if found else "", size=PAGE
        ).names:
            found += page
        return found

    def listdir(self, path: AnyPath) -> list[str]:
        return [name for name, _, _ in self.entries(path)]

    def mkdir(self, path: AnyPath, mode: int = 0o777) -> None:
        self.call("mkdir", path=path, mode=mode & ~UMASK)

    def rmdir(self, path: AnyPath) -> None:
        self.call("rmdir", path=path)

    def unlink(self, path: AnyPath) -> None:
        self.call("unlink", path=path)

    def rename(self, path: AnyPath, other: AnyPath) -> None:
        self.call("rename", path=path, other=other)

    def chmod(self, path: AnyPath, mode: int) -> None:
        self.call("chmod", path=path, mode=mode)

    def chown(self, path: AnyPath, owner: int, group: int) -> None:
        self.call("chown", path=path, owner=owner, group=group)

    def utime(self, path: AnyPath, ns: tuple[int, int]) -> None:
        self.call("utime", path=path, time_ns=ns[1])

    def symlink(self, target: str, path: AnyPath) -> None:
        self.call("symlink", path=path, other=target)

    def readlink(self, path: AnyPath) -> str:
        return str(self.call("readlink", path=path).target)

    def statvfs(self, path: AnyPath) -> SimpleNamespace:
        return self.call("statfs", path=path)


class FollowingVfs(Vfs):
    """Follows links where the kernel would, as a front end does, and acts as the process's
    effective user. All paths are in the mount at `root`."""

    FOLLOW_THE_LAST_PART = ("open", "create", "readdir", "access", "chmod", "chown", "utime")

    def __init__(self, run_dir: AnyPath, root: str) -> None:
        super().__init__(run_dir)
        self._root = root
        self.lstat(root)  # which connects, before the process changes its user

    def _resolve(self, path: AnyPath, follows: bool) -> str:
        return str(super().call("resolve", path=path, flags=0 if follows else os.O_NOFOLLOW).key)

    def call(self, call: str, data: bytes = b"", **arguments: Any) -> SimpleNamespace:
        self._identity = {"uid": os.geteuid(), "gid": os.getegid()}
        if "path" in arguments:
            follows = arguments.pop("follows", call in self.FOLLOW_THE_LAST_PART)
            key = self._resolve(
                arguments["path"], follows and not arguments.get("flags", 0) & os.O_EXCL
            )
            arguments["path"] = f"{self._root}/{key}".rstrip("/")
        if call == "rename":
            super().call("lookup", path=os.path.dirname(arguments["path"]))  # its error comes first
            arguments["other"] = self._resolve(arguments["other"], False)
        return super().call(call, data, **arguments)

    def stat(self, path: AnyPath) -> SimpleNamespace:
        return self.call("lookup", path=path, follows=True)
