"""A proxy that makes a server on this machine look remote, and counts the requests to it."""

import contextlib
import fcntl
import multiprocessing
import os
import socket
import threading
import time
from typing import Any, Self
from urllib.parse import urlsplit

PIPE_BYTES = 1 << 20
BACKLOG = 1024
OVERSLEEP = 0.005  # seconds that a connection may catch up on

splice = os.splice  # type: ignore[attr-defined]  # newer than the stubs of Debian 12's mypy


class LatencyProxy:
    """Delays each request by `latency` seconds and holds each connection to `rate` bytes a second.

    It runs in a process of its own, inside a `with` block. Requests must have no body.
    """

    def __init__(self, upstream_url: str, latency: float, rate: float) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        context = multiprocessing.get_context("spawn")  # the caller has threads
        self._count: Any = context.Value("Q")
        relay = _Relay(urlsplit(upstream_url).port or 80, latency, rate, self._count)
        self._process = context.Process(target=relay.serve, args=[self._listener], daemon=True)

    def __enter__(self) -> Self:
        self._process.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.join()
        self._listener.close()

    @property
    def requests(self) -> int:
        return int(self._count.value)


class _Relay:
    def __init__(self, port: int, latency: float, rate: float, count: Any) -> None:
        self._port, self._latency, self._rate, self._count = port, latency, rate, count

    def serve(self, listener: socket.socket) -> None:
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                client, _ = listener.accept()
                threading.Thread(target=self._converse, args=[client], daemon=True).start()

    def _converse(self, client: socket.socket) -> None:
        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pass_replies, args=[server, client])
            replies.start()
            with contextlib.suppress(OSError):
                self._pass_requests(client, server)
            _hang_up(server)
            replies.join()

    def _pass_requests(self, client: socket.socket, server: socket.socket) -> None:
        pending = b""
        while received := client.recv(65536):
            *requests, pending = (pending + received).split(b"\r\n\r\n")
            for request in requests:
                with self._count.get_lock():
                    self._count.value += 1
                time.sleep(self._latency)
                server.sendall(request + b"\r\n\r\n")

    def _pass_replies(self, server: socket.socket, client: socket.socket) -> None:
        """Splices, so that the proxy takes little of the CPU that the contestants need."""
        pipe_out, pipe_in = os.pipe()
        with contextlib.suppress(PermissionError):  # an ordinary user has few large pipes
            fcntl.fcntl(pipe_in, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        due = 0.0
        with contextlib.suppress(OSError):
            while length := splice(server.fileno(), pipe_in, PIPE_BYTES):
                now = time.monotonic()
                due = max(due, now - OVERSLEEP) + length / self._rate
                if due > now:
                    time.sleep(due - now)
                while length:
                    length -= splice(pipe_out, client.fileno(), length)
        _hang_up(client)
        os.close(pipe_out)
        os.close(pipe_in)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
