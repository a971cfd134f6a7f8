"""One source with no daemon round it: the calls of ufs/ufs.h and ufs/change.h, from Python."""

import contextlib
import itertools
import json
import os
import queue
import secrets
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

from harness.daemon import BUILD
from harness.process import PATIENCE, Argument, clean_environment

STAT, READ, LIST, LIST_FLAT = range(4)
STORE, COPY, REMOVE, MAKE_DIRECTORY, REMOVE_DIRECTORY, ABANDON, SET_ATTRIBUTES = range(7)
FILE, DIRECTORY, LINK = 1, 2, 4  # for a change's `entry_kind`
NO_ATTRIBUTES, OWN_ATTRIBUTES, ALL_ATTRIBUTES = range(3)


@dataclass(frozen=True)
class Attr:
    size: int
    mtime: int
    is_directory: bool
    tag: str
    is_link: bool = False
    stored: dict[str, Any] = field(default_factory=dict)  # `mode`, `owner` and `mtime_ns`


@dataclass
class Outcome:
    error: int  # an errno, or 0
    why: str
    attr: Attr
    entries: dict[str, Attr]
    cursor: str | None
    may_have_landed: bool
    uploaded: int
    sessions: list[str | None]  # what note_session was told, in order
    data: bytes = b""

    def ok(self) -> Self:
        assert self.error == 0, f"{os.strerror(self.error)}: {self.why}"
        return self


@contextlib.contextmanager
def sparse_file(size: int, marks: Mapping[int, bytes] | None = None) -> Iterator[Path]:
    """Zeros, but for the bytes at each offset of `marks`. To read it fills no page cache."""
    with open(os.memfd_create("sparse"), "wb") as file:
        file.truncate(size)
        for offset, mark in (marks or {}).items():
            os.pwrite(file.fileno(), mark, offset)
        yield Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")


def _decode(text: str) -> str:
    return unquote(text, errors="surrogateescape")


class Source:
    """Open inside a `with` block. `settings` are a mount's, by their names in base/settings.h, and
    `endpoint` and `region`. A change takes `expected`, `kept`, `id`, `mode`, `entry_kind` and
    `stored` as keywords."""

    def __init__(
        self,
        url: str,
        env: Mapping[str, str] | None = None,
        settings: Mapping[str, str] | None = None,
        *,
        timeout: float = PATIENCE / 2,
        bandwidth: int = 0,
        attributes: int = NO_ATTRIBUTES,
        launcher: Sequence[Argument] = (),
    ) -> None:
        self._env = clean_environment() | dict(env or {})
        self._argv = [str(word) for word in (*launcher, BUILD / "harness/ufs_driver")]
        self._opening = {
            "url": url,
            "settings": dict(settings or {}),
            "timeout_ms": int(timeout * 1000),
            "bandwidth": bandwidth,
            "attributes": attributes,
        }
        self._serials = itertools.count(1)
        self._events: dict[int, queue.Queue[dict[str, Any]]] = {}
        self.sessions: dict[int, list[str | None]] = defaultdict(list)
        self.landed: dict[int, int] = defaultdict(int)  # blocks of each read with a sink
        self._read_files: dict[int, Path] = {}

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="accel-ufs-")
        self.process = subprocess.Popen(
            self._argv,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        if problem := self._ask("open", **self._opening):
            self.__exit__()
            raise ValueError(_decode(problem))
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.close()
        finally:
            self.kill()
            self._scratch.cleanup()

    def close(self) -> None:
        """Closes the source, which ends what is under way. `wait` still gives its outcome."""
        assert self.process.stdin
        self.process.stdin.close()
        if self.process.returncode is None:
            assert self.process.wait(PATIENCE) == 0, "the driver did not end cleanly"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._listener.join()

    def stat(self, key: str) -> Outcome:
        return self.wait(self._order("op", kind=STAT, key=key))

    def page(self, kind: int, key: str, cursor: str | None = None) -> Outcome:
        """One page of LIST or LIST_FLAT."""
        return self.wait(self._order("op", kind=kind, key=key, cursor=cursor))

    def list(self, key: str = "") -> dict[str, Attr]:
        entries: dict[str, Attr] = {}
        cursor = None
        while True:
            page = self.page(LIST, key, cursor).ok()
            entries |= page.entries
            if not (cursor := page.cursor):
                return entries

    def read(self, key: str, size: int, offset: int = 0, **request: Any) -> Outcome:
        """`request` may have `tag` and `whole`, and `object_size` for a read with a sink."""
        return self.wait(self.begin_read(key, size, offset, **request))

    def begin_read(self, key: str, size: int, offset: int = 0, **request: Any) -> int:
        """Returns a number for `wait` and `landed`."""
        file = self._new_file()
        serial = self._order(
            "op", kind=READ, key=key, size=size, offset=offset, file=str(file), **request
        )
        self._read_files[serial] = file
        return serial

    def known_directory(self, key: str) -> Attr | None:
        """What earlier replies have shown of it. No request is sent."""
        attr = self._ask("directory", key=key)
        return attr and Attr(**attr)

    def read_blocks(self) -> int:
        return int(self._ask("read_blocks"))

    def begin(self, kind: int, key: str, **change: Any) -> int:
        """Returns a number for `wait`, `withdraw`, `sent` and `sessions`."""
        return self._order(
            "change", kind=kind, key=key, **{"id": secrets.randbits(62) + 1} | change
        )

    def begin_store(self, key: str, content: bytes | Path, **change: Any) -> int:
        file = content if isinstance(content, Path) else self._new_file()
        if isinstance(content, bytes):
            file.write_bytes(content)
        return self.begin(STORE, key, file=str(file), **{"size": file.stat().st_size} | change)

    def change(self, kind: int, key: str, **change: Any) -> Outcome:
        return self.wait(self.begin(kind, key, **change))

    def store(self, key: str, content: bytes | Path, **change: Any) -> Outcome:
        return self.wait(self.begin_store(key, content, **change))

    def copy(self, key: str, original: str, attr: Attr, **change: Any) -> Outcome:
        return self.change(COPY, key, size=attr.size, tag=attr.tag, **{"from": original}, **change)

    def wait(self, serial: int) -> Outcome:
        event = self._next_event(serial)
        outcome = Outcome(
            event["error"],
            _decode(event["why"]),
            Attr(**event["attr"]),
            {_decode(name): Attr(**attr) for name, attr in event["entries"].items()},
            event["cursor"],
            event["may_have_landed"],
            event["uploaded"],
            self.sessions[serial],
        )
        if (file := self._read_files.pop(serial, None)) and file.exists():
            outcome.data = file.read_bytes()
            file.unlink()
        return outcome

    def withdraw(self, serial: int) -> bool:
        return bool(self._ask("withdraw", of=serial))

    def sent(self, serial: int) -> int | None:
        """None once the change has ended."""
        sent: int | None = self._ask("sent", of=serial)
        return sent

    def outage(self) -> str | None:
        """The cause, while the source is down."""
        cause = self._ask("outage")
        return _decode(cause) if cause else None

    def _new_file(self) -> Path:
        return Path(self._scratch.name, str(next(self._serials)))

    def _order(self, what: str, **order: Any) -> int:
        serial = next(self._serials)
        self._events[serial] = queue.Queue()
        for name in order.keys() & {"key", "from"}:
            order[name] = quote(os.fsencode(order[name]))
        assert self.process.stdin
        self.process.stdin.write(
            json.dumps({"do": what, "serial": serial, **order}).encode() + b"\n"
        )
        self.process.stdin.flush()
        return serial

    def _ask(self, query: str, **order: Any) -> Any:
        return self._next_event(self._order(query, **order))["answer"]

    def _next_event(self, serial: int) -> dict[str, Any]:
        event = self._events[serial].get(timeout=2 * PATIENCE)
        assert event, "the driver has ended"
        return event

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for event in map(json.loads, lines):
                if "session" in event:
                    self.sessions[event["serial"]].append(event["session"])
                elif "landed" in event:
                    self.landed[event["serial"]] = event["landed"]
                else:
                    self._events[event["serial"]].put(event)
        for events in self._events.copy().values():
            events.put({})
