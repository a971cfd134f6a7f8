"""The gateway's S3 API, against MinIO and nginx over tmpfs, and against the library."""

import contextlib
import http.client
import os
import random
import resource
import shutil
import socket
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bench.budgets import MANY, Figure
from bench.cold import walk
from bench.generated import PAGE, generated_listing
from bench.jobs import CHUNK, PATIENCE, Dataset, JobFailed, Place, full_pass
from bench.machine import cpu_seconds, resident, warm_free_memory
from bench.peers import SEARCH_PATH
from bench.plain import GETTER
from bench.rig import BUCKET, MOUNT, Mounted, Rig, scratch
from bench.rows import LARGE, MEDIUM
from harness import web
from harness.minio import MinioServer
from harness.presign import presign
from harness.process import free_port
from harness.s3.signing import Credentials

CORES = len(os.sched_getaffinity(0))
CONNECTIONS = 8 * CORES
GETS = 20_000
COLD_READERS = 4
PAGES = 25
SLOW_CLIENTS, SLOW_ROUNDS, SLOW_READ = 1000, 20, 4096
NGINX_AT_ITS_BEST = "sendfile on; tcp_nopush on; access_log off; keepalive_requests 1000000;"


@dataclass(frozen=True)
class Endpoint:
    """Every URL is presigned, so the client spends nothing on what the server must check."""

    address: str

    def target(self, key: str = "", **query: str) -> str:
        return presign("GET", self.address, f"/{BUCKET}/{key}", query, Credentials())

    def get(self, key: str = "", **query: str) -> bytes:
        link = http.client.HTTPConnection(self.address, timeout=PATIENCE)
        with contextlib.closing(link):
            link.request("GET", self.target(key, **query))
            reply = link.getresponse()
            if reply.status != 200:
                raise JobFailed(f"GET {key} gave {reply.status}: {reply.read()[:300]!r}")
            return reply.read()

    def get_all(self, rig: Rig, dataset: Dataset, connections: int, rounds: int = 1) -> float:
        """Seconds for whole GETs that discard the bytes, in a shuffled order as reader.c's."""
        names = random.Random(0).sample(list(dataset.names()), dataset.files)
        lines = "".join(
            f"0 {dataset.size} http://{self.address}{self.target(f'{dataset.name}/{name}')}\n"
            for name in names
        )
        return float(Place(rig.tmpfs.root).run([GETTER, connections], lines * rounds))

    def check(self, rig: Rig, dataset: Dataset) -> None:
        for key in (f"{dataset.name}/{name}" for name in dataset.names()):
            if self.get(key) != (rig.tmpfs.root / key).read_bytes():
                raise JobFailed(f"{key}: wrong bytes")


@contextlib.contextmanager
def _gateway(
    rig: Rig, policy: Mapping[str, Any] | None = None
) -> Iterator[tuple[Mounted, Endpoint, int]]:
    """Yields a new mount, its gateway, and the daemon's process."""
    with scratch(rig.disk) as workdir:
        secret, address = workdir / "secret", f"127.0.0.1:{free_port()}"
        secret.touch(0o600)
        secret.write_text(Credentials().secret)
        gateway = {"listen": address, "keys": [{"id": Credentials().key_id, "secret_file": secret}]}
        with rig.new_mount("accel", {**(policy or {}), "gateway": gateway}) as mounted:
            assert mounted.daemon
            yield mounted, Endpoint(address), mounted.daemon.pid


@contextlib.contextmanager
def _rivals(rig: Rig, dataset: Dataset) -> Iterator[dict[str, Endpoint]]:
    """Those that are installed."""
    with scratch(Path("/dev/shm")) as workdir, contextlib.ExitStack() as stack:
        rivals = {}
        if binary := shutil.which("minio", path=SEARCH_PATH):
            minio = stack.enter_context(MinioServer(binary, workdir))
            for key in (f"{dataset.name}/{name}" for name in dataset.names()):
                minio.put(BUCKET, key, (rig.tmpfs.root / key).read_bytes())
            rivals["MinIO"] = Endpoint(minio.address)
        if web.NGINX:
            nginx = web.nginx(workdir, rig.tmpfs.root.parent, NGINX_AT_ITS_BEST, processes=CORES)
            rivals["nginx"] = Endpoint(urlsplit(stack.enter_context(nginx)).netloc)
        yield rivals


def _servers_cpu_seconds() -> float:
    """Of our living children, of which only the server under test is busy."""
    lists = Path("/proc/self/task").glob("*/children")
    return sum(cpu_seconds(int(pid)) for each in lists for pid in each.read_text().split())


def rates(rig: Rig) -> Iterator[Figure]:
    dataset = rig.provide(MEDIUM.scaled(rig.settings.scale))
    rounds = max(1, GETS // MEDIUM.files)
    count = rounds * dataset.files
    with _gateway(rig) as (mounted, gateway, _), _rivals(rig, dataset) as rivals:
        mounted.load(dataset.name)
        servers = {"accel": gateway, **rivals}
        samples: dict[str, list[tuple[float, float]]] = {name: [] for name in servers}
        for server in servers.values():
            server.check(rig, dataset)
        requests = rig.origin.requests
        for repeat in range(rig.settings.repeats):
            for name in reversed(servers) if repeat % 2 else servers:
                before = _servers_cpu_seconds()
                seconds = servers[name].get_all(rig, dataset, CONNECTIONS, rounds)
                samples[name].append((count / seconds, (_servers_cpu_seconds() - before) / count))
        if rig.origin.requests != requests:
            raise JobFailed("not every GET was a hit")
    rate, cpu = (
        {name: statistics.median(each[column] for each in samples[name]) for name in servers}
        for column in range(2)
    )
    what = "gateway: warm 110 KB GETs"
    notes = {name: f"{cpu[name] * 1e6:.0f} µs of its CPU each" for name in servers}
    yield Figure(f"{what} a second", rate["accel"], "{:,.0f}", note=notes["accel"])
    for name, floor in (("MinIO", 3), ("nginx", 0.7)):
        if name in rivals:
            note = f"{rate[name]:,.0f} a second, {notes[name]}"
            ratio = rate["accel"] / rate[name]
            yield Figure(f"{what}, over {name}'s on tmpfs", ratio, "{:.2f}x", None, floor, note)


def processor(rig: Rig) -> Iterator[Figure]:
    dataset = rig.provide(LARGE.scaled(rig.settings.scale))
    with _gateway(rig) as (mounted, gateway, pid):
        mounted.load(dataset.name)
        gateway.check(rig, dataset)
        spent = []
        for _ in range(rig.settings.repeats):
            before = cpu_seconds(pid)
            gateway.get_all(rig, dataset, 1)
            spent.append((cpu_seconds(pid) - before) / (dataset.size / 2**30))
    yield Figure("gateway: CPU for a warm GiB", statistics.median(spent), "{:.2f} s", 0.25)


def _cold_ratio(rig: Rig, dataset: Dataset, readers: int) -> tuple[float, str]:
    """Both list the dataset before the clock starts. The gateway's bytes are checked in a last cold
    pass, since the memory that a check frees would favour whichever trial came next."""
    job = replace(full_pass(dataset, readers), check="sample")
    ways: dict[str, Callable[[Place, Endpoint], float]] = {
        "library": lambda place, _: job.report(place)["seconds"],
        "gateway": lambda _, gateway: gateway.get_all(rig, dataset, readers),
    }
    samples: dict[str, list[float]] = {name: [] for name in ways}
    for repeat in range(rig.settings.repeats):
        for name in reversed(ways) if repeat % 2 else ways:
            with _gateway(rig) as (mounted, gateway, _):
                walk(mounted.place, dataset)
                warm_free_memory(dataset.files * dataset.size)
                samples[name].append(ways[name](mounted.place, gateway))
    with _gateway(rig) as (mounted, gateway, _):
        walk(mounted.place, dataset)
        gateway.check(rig, dataset)
    ours, theirs = (statistics.median(samples[name]) for name in ("gateway", "library"))
    return ours / theirs, f"{ours:.2f} s against {theirs:.2f} s"


def cold(rig: Rig) -> Iterator[Figure]:
    for dataset, readers, what in ((LARGE, 1, "1 GiB"), (MEDIUM, COLD_READERS, "110 KB files")):
        ratio, note = _cold_ratio(rig, rig.provide(dataset.scaled(rig.settings.scale)), readers)
        title = f"gateway: cold {what}, over the library's time"
        yield Figure(title, ratio, "{:.2f}x", 1.2, note=note)


def _page_seconds(rig: Rig, keys: int) -> float:
    """For the last full page of a directory that the daemon has listed."""
    dataset = Dataset("names", keys, 110_000)
    with generated_listing(dataset, flat=True) as endpoint:
        mount = {"source": f"s3://{BUCKET}", "endpoint": endpoint, "metadata_ttl": "never"}
        policy = {"cache": {"memory": "8GiB"}, "mounts": {str(MOUNT): mount}}
        with _gateway(rig, policy) as (mounted, gateway, _):
            mounted.accel("warm", "--metadata", MOUNT / dataset.name)
            first = f"{dataset.name}/{keys - PAGE:09}"
            query = {"list-type": "2", "prefix": f"{dataset.name}/", "start-after": first}
            times = []
            for _ in range(PAGES):
                started = time.perf_counter()
                page = gateway.get(**query)
                times.append(time.perf_counter() - started)
                if page.count(b"<Key>") != PAGE or f"<Key>{first}.bin<".encode() not in page:
                    raise JobFailed("the page has the wrong keys")
    return statistics.median(times)


def pages(rig: Rig) -> Iterator[Figure]:
    keys = max(PAGE, round(MANY[0] * rig.settings.scale))
    few, many = _page_seconds(rig, PAGE), _page_seconds(rig, keys)
    title = f"gateway: a listing's page among {keys:,} keys, over one among {PAGE:,}"
    note = f"{many * 1000:.1f} ms against {few * 1000:.1f} ms"
    yield Figure(title, many / few, "{:.2f}x", 1.2, note=note)


def _slow_client(gateway: Endpoint, key: str, offset: int) -> socket.socket:
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SLOW_READ)
    client.settimeout(PATIENCE)
    host, port = gateway.address.split(":")
    client.connect((host, int(port)))
    headers = f"Host: {gateway.address}\r\nRange: bytes={offset}-\r\n"
    client.sendall(f"GET {gateway.target(key)} HTTP/1.1\r\n{headers}\r\n".encode())
    if not client.recv(SLOW_READ).startswith(b"HTTP/1.1 206"):
        client.close()
        raise JobFailed("a slow client was refused")
    return client


def slow_clients(rig: Rig) -> Iterator[Figure]:
    """Each asks for the rest of a warm object from its own offset, and takes 4 KiB at a time."""
    dataset = rig.provide(LARGE.scaled(rig.settings.scale))
    count = max(10, round(SLOW_CLIENTS * min(1, rig.settings.scale)))
    [key] = (f"{dataset.name}/{name}" for name in dataset.names())
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with _gateway(rig) as (mounted, gateway, pid), contextlib.ExitStack() as stack:
        mounted.load(dataset.name)
        gateway.get_all(rig, dataset, 1)
        idle = resident(pid, "RssAnon")
        step = (dataset.size - CHUNK) // count
        clients = [stack.enter_context(_slow_client(gateway, key, i * step)) for i in range(count)]
        connected = resident(pid, "RssAnon")
        for _ in range(SLOW_ROUNDS):
            if not all(client.recv(SLOW_READ) for client in clients):
                raise JobFailed("a slow client was cut off")
        later = resident(pid, "RssAnon")
    title = f"gateway: heap for each of {count:,} slow clients of a large object"
    note = f"{(connected - idle) / count / 1024:.0f} KiB when they had just connected"
    yield Figure(title, (later - idle) / count / 1024, "{:.0f} KiB", 64, note=note)


GATEWAY: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    "gateway-rate": rates,
    "gateway-cpu": processor,
    "gateway-cold": cold,
    "gateway-page": pages,
    "gateway-slow": slow_clients,
}
