"""What clients and operators do while the daemon runs."""

import contextlib
import fcntl
import random
import socket
import struct
import time
from collections.abc import Iterator

from harness.process import PATIENCE, Argument, run
from soak.readers import SoakFailure
from soak.rig import EVICTIONS, Action, Rig

# Of ZMTP 3.0 and ipc/message.h.
GREETING = b"\xff" + bytes(8) + b"\x7f\3\0NULL".ljust(55, b"\0")
READY = b"\4\x1c\5READY\13Socket-Type\0\0\0\6DEALER"
REQUEST = struct.Struct("=4I8Q")
REPLY = struct.Struct("=8xI36xQ")  # its kind, and the version of the object
MAGIC, OP_LOOKUP, OP_READ_BYTES, REPLY_WORKING = 0x6C636361, 1, 5, 3
STEADY_LARGE_FILE = b"0/1024"


def frame(body: bytes) -> bytes:
    return b"\2" + len(body).to_bytes(8, "big") + body


def ipc_version(rig: Rig) -> int:
    return int(struct.unpack_from("=I", (rig.daemon.run_dir / "table").read_bytes(), 8)[0])


def request(rig: Rig, op: int, key: bytes, version: int = 0, length: int = 0) -> bytes:
    return frame(
        REQUEST.pack(MAGIC, ipc_version(rig), op, 0, 1, 0, version, 0, length, 0, 0, 0) + key
    )


def receive(peer: socket.socket, size: int) -> bytes:
    """Fewer bytes if the daemon hangs up."""
    data = b""
    while len(data) < size and (more := peer.recv(size - len(data))):
        data += more
    return data


def receive_frame(peer: socket.socket) -> bytes:
    is_long = int.from_bytes(receive(peer, 1), "big") & 2
    return receive(peer, int.from_bytes(receive(peer, 8 if is_long else 1), "big"))


@contextlib.contextmanager
def connection(rig: Rig, greets: bool = True) -> Iterator[socket.socket]:
    """The daemon may hang up at any point."""
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(PATIENCE)
        peer.connect(str(rig.access_dir / "socket"))
        if greets:
            peer.sendall(GREETING + READY)
            receive(peer, len(GREETING))
            receive_frame(peer)  # the daemon's READY
        with contextlib.suppress(ConnectionError):
            yield peer


def kill_reader(rig: Rig, rng: random.Random) -> None:
    rig.readers.replace_one(rng)


def stop_readers(rig: Rig, rng: random.Random) -> None:
    """The others go on, so what the stopped ones were copying is evicted and overwritten."""
    for frees in (True, True, True, False):
        with rig.readers.stopped(rng):
            if frees:
                rig.daemon.accel("free", rig.mount, check=True)
            time.sleep(rng.uniform(0.1, 0.4))
        time.sleep(0.1)


def send_garbage(rig: Rig, rng: random.Random) -> None:
    with connection(rig, greets=False) as peer:
        peer.sendall(rng.randbytes(4096))
    with connection(rig) as peer:
        for _ in range(500):
            head = struct.pack("=3I", MAGIC, ipc_version(rig), rng.randrange(12))
            numbers = rng.randbytes(REQUEST.size - len(head))
            key = rng.choice([STEADY_LARGE_FILE, b"", b"1", rng.randbytes(20)])
            peer.sendall(frame(rng.choice([head + numbers + key, numbers])))
        peer.sendall(rng.randbytes(4096))


def ignore_replies(rig: Rig, rng: random.Random) -> None:
    with connection(rig) as peer:
        peer.sendall(request(rig, OP_LOOKUP, STEADY_LARGE_FILE))
        kind = REPLY_WORKING
        while kind == REPLY_WORKING:
            kind, version = REPLY.unpack_from(receive_frame(peer))
        peer.sendall(request(rig, OP_READ_BYTES, STEADY_LARGE_FILE, version, 2 << 20) * 300)
        time.sleep(rng.uniform(0.3, 1))


def scribble(rig: Rig, rng: random.Random) -> None:
    """On a counter file of its own, and on those of the readers."""
    with (rig.access_dir / f"clients/{rng.getrandbits(64):016x}").open("w+b", buffering=0) as own:
        fcntl.lockf(own, fcntl.LOCK_SH)
        for path in list(rig.access_dir.glob("clients/*")):
            with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
                file.write(b"accelcnt" + rng.randbytes(32760))
        time.sleep(0.3)


def pause_daemon(rig: Rig, rng: random.Random) -> None:
    with rig.daemon.paused():
        time.sleep(rng.uniform(0.2, 1.5))


def start_second_daemon(rig: Rig, _: random.Random) -> None:
    argv: list[Argument] = [rig.daemon.build / "acceld", "-c", rig.daemon.policy_file]
    result = run(argv, rig.daemon.daemon_env, check=False)
    if "another acceld" not in result.stderr:
        raise SoakFailure(f"a second daemon was not refused: {result.stderr}")


def verify(rig: Rig, _: random.Random) -> None:
    """It may find what was damaged while the daemon was down."""
    result = rig.daemon.accel("verify")
    if not result.stdout.startswith("checked "):
        raise SoakFailure(f"accel verify failed: {result.stderr}")


def change_eviction(rig: Rig, rng: random.Random) -> None:
    rig.daemon.policy["cache"]["eviction"] = rng.choice(EVICTIONS)
    rig.daemon.rewrite_policy(rig.daemon.policy)
    rig.daemon.accel("reload", check=True)


ACTIONS: dict[str, Action] = {
    "reader killed": kill_reader,
    "readers stopped": stop_readers,
    "garbage sent": send_garbage,
    "replies ignored": ignore_replies,
    "counters scribbled on": scribble,
    "daemon paused": pause_daemon,
    "second daemon": start_second_daemon,
    "verify": verify,
    "eviction changed": change_eviction,
}
