"""What is past a limit is refused at once, and slow clients cost little."""

import contextlib
import itertools
import re
import resource
import socket
import time
from pathlib import Path

import pytest
from s3_gateway import MiB, read_answer

from harness.process import wait_until


def test_a_head_past_a_limit_is_refused(gateway):
    it = gateway({"a": b"data"})
    assert it.signed("GET", "/bucket/a", {"x-long": "x" * 15000}).body == b"data"
    assert it.signed("GET", "/bucket/a", {"x-long": "x" * 17000}).code == (
        "RequestHeaderSectionTooLarge"
    )
    many = {f"x-{i}": "" for i in range(130)}
    assert it.signed("GET", "/bucket/a", many).code == "RequestHeaderSectionTooLarge"
    assert b"64 parameters" in it.send("GET", "/bucket/a?" + "a=1&" * 65).body
    assert b"no proxy" in it.send("GET", "http://elsewhere.example/bucket/a").body
    for lengths in ["Content-Length: 1\r\nContent-Length: 2", "Transfer-Encoding: gzip"]:
        with it.connect() as connection:
            connection.sendall(f"PUT /bucket/a HTTP/1.1\r\n{lengths}\r\n\r\n".encode())
            assert read_answer(connection).status == 400
            assert connection.recv(1) == b""


def test_a_body_past_a_limit_is_refused_before_it_is_sent(gateway):
    it = gateway(write="through")
    for method, target, length, code in [
        ("PUT", "/bucket/a", (5 << 30) + 1, "EntityTooLarge"),
        ("POST", "/bucket?delete", 1 << 30, "MaxMessageLengthExceeded"),
    ]:
        with it.connect() as connection:
            connection.sendall(it.head_of(method, target, {"Content-Length": str(length)}))
            assert read_answer(connection).code == code
    with it.connect() as connection:
        head = "PUT /bucket/a HTTP/1.1\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 403"
    endless = (b" " * MiB for _ in range(3))
    assert it.signed("POST", "/bucket?delete", body=endless).code == "MaxMessageLengthExceeded"


def test_xml_past_a_limit_deletes_nothing(gateway):
    it = gateway({"a": b"data"}, write="through")
    one = "<Object><Key>a</Key></Object>"
    for xml in [
        f"<Delete>{one * 1001}</Delete>",
        f"<Delete>{one}{'<a>' * 20}{'</a>' * 20}</Delete>",
        f"<Delete>{one}<Object><Key>{'a' * 5000}</Key></Object></Delete>",
        f'<!DOCTYPE Delete [<!ENTITY a "a">]><Delete>{one}</Delete>',
        f"<Delete>{one}<Object/></Delete>",
        f"<Delete>{one}",
        "",
    ]:
        assert it.signed("POST", "/bucket?delete", body=xml.encode()).code == "MalformedXML"
    assert it.keys() == ["a"]


def test_a_connection_past_the_limit_is_told_so(gateway):
    it = gateway({"a": b"data"}, launcher=["prlimit", "--nofile=600"])
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(it.connect()) for _ in range(100)]
        with it.connect() as one_more:
            assert read_answer(one_more).code == "SlowDown"
        held[-1].sendall(it.head_of("GET", "/bucket/a"))
        assert read_answer(held[-1]).body == b"data"
    wait_until(lambda: it.signed("GET", "/bucket/a").status == 200, "room for a connection")
    assert "limit on open files" in it.daemon.log_text()


def test_a_head_that_trickles_is_cut_off(gateway):
    with gateway().connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /bucket/")
        for _ in range(60):
            connection.sendall(b"a")
            time.sleep(0.5)


def test_a_client_that_hangs_up_with_its_last_bytes_is_not_waited_for(gateway):
    it = gateway(write="through")
    with it.connect() as whole, it.connect() as broken:
        with it.daemon.paused():
            for connection, length in [(whole, "4"), (broken, "5")]:
                head = it.head_of("PUT", f"/bucket/{length}", {"Content-Length": length})
                connection.sendall(head + b"data")
                connection.shutdown(socket.SHUT_WR)
        assert read_answer(whole).status == 200
        broken.settimeout(30)  # half of the limit on silence
        assert broken.recv(1) == b""
    assert it.keys() == ["4"]


def heap_of(daemon):
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+) kB", status)[1]) << 10


@pytest.mark.parametrize("memory", ["128MiB", "40MiB"], ids=["roomy", "too small to lend"])
def test_a_thousand_slow_clients_cost_little_memory_and_delay_nobody(gateway, memory):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    data = bytes(32 * MiB)
    no_quarantine = ["env", "ASAN_OPTIONS=quarantine_size_mb=1"]
    it = gateway({"a": data}, cache={"memory": memory, "disks": []}, launcher=no_quarantine)
    assert it.get("a") == data
    ranges = [{"Range": f"bytes={i * MiB}-"} for i in range(28)]
    requests = itertools.cycle([it.head_of("GET", "/bucket/a", each) for each in ranges])
    before = heap_of(it.daemon)
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(it.connect(4096)) for _ in range(1000)]
        for connection in slow:
            connection.sendall(next(requests))
        assert all(connection.recv(12) == b"HTTP/1.1 206" for connection in slow)
        assert it.get("a") == data
        assert heap_of(it.daemon) - before < 80 * MiB
