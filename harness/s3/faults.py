"""The ways in which the server can be told to misbehave, and which requests they hit."""

import enum
import threading
from dataclasses import dataclass


class Fault(enum.Enum):
    INTERNAL_ERROR = "500"
    SLOW_DOWN = "503 SlowDown"
    DENY = "403 AccessDenied"
    DISCONNECT = "closes the connection with no reply"
    TRUNCATE = "sends half of the body, then closes the connection"
    STALL = "answers only once the server is healed"
    STALL_BODY = "sends half of the body, then nothing until the server is healed"
    WEB_PAGE = "answers 200 with HTML, as a captive proxy does"
    IGNORE_RANGE = "sends the whole object"
    IGNORE_IF_MATCH = "sends the current version, whichever was asked for"


@dataclass
class Injection:
    fault: Fault
    times: int | None
    kind: str | None
    key: str

    def matches(self, kind: str, key: str) -> bool:
        return self.times != 0 and self.kind in (None, kind) and key.endswith(self.key)


class FaultPlan:
    """Any thread may call."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._injections: list[Injection] = []
        self._healed = threading.Event()

    def add(self, injection: Injection) -> None:
        with self._lock:
            self._injections.append(injection)

    def draw(self, kind: str, key: str) -> tuple[Fault | None, threading.Event]:
        """The fault for one request, and the event that ends it if it is a stall."""
        with self._lock:
            for injection in self._injections:
                if injection.matches(kind, key):
                    injection.times = injection.times and injection.times - 1
                    return injection.fault, self._healed
            return None, self._healed

    def clear(self) -> None:
        with self._lock:
            self._injections.clear()
            self._healed.set()
            self._healed = threading.Event()
