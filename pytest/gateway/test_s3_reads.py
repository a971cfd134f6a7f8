"""GET and HEAD, and that they share the mounts' cache."""

import datetime
import http.client
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from s3_gateway import MiB, read_answer, refused

from harness.http import Fault
from harness.process import run, wait_until

LARGE = random.Random(1).randbytes(9 * MiB + 17)
SIZES = [0, 1, 128 << 10, (128 << 10) + 1, 300_000, 2 * MiB, 2 * MiB + 1, len(LARGE)]


@pytest.mark.parametrize(
    "setting",
    [{}, {"tls": True}, {"cache": {"memory": 0}}, {"cache": {"memory": 0}, "tls": True}],
    ids=["memory", "memory-tls", "disk", "disk-tls"],
)
def test_objects_and_ranges_come_whole_and_once(gateway, s3, setting):
    it = gateway({str(size): LARGE[:size] for size in SIZES}, **setting)
    for size in SIZES:
        assert it.get(str(size)) == LARGE[:size]
    s3.reset()
    for size in SIZES:
        assert it.get(str(size)) == LARGE[:size]
    end = len(LARGE)
    for text, first, last in [
        ("0-0", 0, 0),
        (f"{2 * MiB - 1}-{2 * MiB}", 2 * MiB - 1, 2 * MiB),
        (f"5-{7 * MiB}", 5, 7 * MiB),
        (f"{3 * MiB}-", 3 * MiB, end - 1),
        ("-8", end - 8, end - 1),
        (f"-{2 * end}", 0, end - 1),
        (f"1-{2**64 - 1}", 1, end - 1),
    ]:
        answer = it.boto.get_object(Bucket="bucket", Key=str(end), Range=f"bytes={text}")
        assert answer["ContentRange"] == f"bytes {first}-{last}/{end}"
        assert answer["Body"].read() == LARGE[first : last + 1]
    assert s3.count() == 0


def test_a_cache_smaller_than_the_objects_gives_right_bytes(gateway):
    files = {str(i): LARGE[i:] + LARGE[:i] for i in range(6)}
    it = gateway(files, cache={"memory": "16MiB", "disks": []})
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda key: it.get(key) == files[key], [*files] * 3))


def test_bytes_that_wait_in_a_socket_outlast_their_eviction(gateway):
    files = {str(i): bytes([i]) * 2 * MiB for i in range(24)}
    it = gateway(files, cache={"memory": "16MiB", "disks": []})
    it.get("0")
    with it.connect() as paused:
        paused.sendall(it.head_of("GET", "/bucket/0", {"Range": "bytes=0-399999"}))
        wait_until(lambda: it.daemon.counter("hits"), "the reply")
        it.daemon.accel("free", it.path, check=True)
        for key in [*files][1:]:
            assert it.get(key) == files[key]
        assert read_answer(paused).body == bytes(400_000)


def test_the_library_and_the_gateway_share_blocks_and_counters(gateway, s3):
    it = gateway({"a": LARGE, "b": LARGE[1:]})
    assert it.get("a") == LARGE
    assert (it.daemon.counter("opens"), it.daemon.counter("read_bytes")) == (1, len(LARGE))
    assert it.daemon.counter("misses") > 0
    assert "gateway key tester" in it.daemon.accel("top", "--json", "--count", "1").stdout
    run(["cat", it.path / "b"], it.daemon.env, text=False)
    fetched = s3.count("GET")
    assert run(["cat", it.path / "a"], it.daemon.env, text=False).stdout == LARGE
    assert it.get("b") == LARGE[1:]
    assert s3.count("GET") == fetched


def test_a_cold_request_fetches_only_what_it_needs(gateway, s3):
    it = gateway({"small.bin": b"abc", "large": LARGE}, prefetch="off")
    assert it.get("small.bin") == b"abc" and it.head("small.bin")["ContentLength"] == 3
    assert s3.count() == 1
    assert it.head("large")["ContentLength"] == len(LARGE)
    assert s3.count("GET") == 1
    assert it.get("large", Range="bytes=-8") == LARGE[-8:]
    assert s3.data_bytes() <= 2 * MiB


def test_headers_and_conditions(gateway):
    it = gateway({"dir/a.json": b"{}", "empty": b""})
    head = it.head("dir/a.json")
    etag, modified = head["ETag"], head["LastModified"]
    assert etag == it.direct.head_object(Bucket="bucket", Key="dir/a.json")["ETag"]
    assert (head["ContentType"], head["AcceptRanges"]) == ("application/json", "bytes")
    earlier = modified - datetime.timedelta(seconds=1)
    for call in (it.get, it.head):
        for holds in [
            {"IfMatch": f'"other", {etag}'},
            {"IfMatch": "*"},
            {"IfMatch": etag, "IfUnmodifiedSince": earlier},
            {"IfNoneMatch": '"other"', "IfModifiedSince": modified},
            {"IfModifiedSince": earlier},
            {"IfUnmodifiedSince": modified},
        ]:
            assert call("dir/a.json", **holds)
        for fails in [{"IfMatch": '"other"'}, {"IfUnmodifiedSince": earlier}]:
            with refused("PreconditionFailed" if call == it.get else "412"):
                call("dir/a.json", **fails)
        for same in [{"IfNoneMatch": etag}, {"IfModifiedSince": modified}]:
            with refused("304"):
                call("dir/a.json", **same)
    for key, text in [("dir/a.json", "2-"), ("dir/a.json", "-0"), ("empty", "0-0")]:
        with refused("InvalidRange"):
            it.get(key, Range=f"bytes={text}")
    for ignored in ["bytes=1-0", "bytes=0-0,1-1", "lines=0-0"]:
        assert it.get("dir/a.json", Range=ignored) == b"{}"
    stale = it.signed("GET", "/bucket/dir/a.json", {"Range": "bytes=0-0", "If-Range": '"other"'})
    assert (stale.status, stale.body) == (200, b"{}")
    assert it.head("dir/")["ContentLength"] == 0
    for key in ["dir", "empty/", "empty/below", "missing"]:
        with refused("NoSuchKey"):
            it.get(key)


def test_names_stay_text(gateway):
    names = ["a b+c%2F&=?#.txt", "<x>\"'&amp;", "ünï/日本語", "tab\there", "line\r\nend", "~*'()!"]
    it = gateway({name: name.encode() for name in names})
    assert it.keys() == sorted(names, key=str.encode)
    for name in names:
        assert it.get(name) == name.encode()
    answer = it.signed("GET", "/bucket/tab%09here?response-content-type=a%0D%0AX-Added%3A%201")
    assert answer.status == 200 and "X-Added" not in answer.headers
    assert it.signed("GET", "/bucket/%3C%01%3E").code == "NoSuchKey"


def test_an_object_that_was_replaced_is_sent_under_its_own_etag(gateway, s3):
    it = gateway({"a": b"old"}, prefetch="off")
    old = it.head("a")["ETag"]
    s3.put("bucket", "a", b"newer")
    answer = it.boto.get_object(Bucket="bucket", Key="a")
    assert answer["Body"].read() == b"newer" and answer["ETag"] != old


def test_a_failure_is_an_error_or_a_cut_connection(gateway, s3):
    it = gateway({"a": LARGE}, prefetch="off", timeout="1s")
    s3.inject(Fault.DENY, times=None)
    with refused("AccessDenied"):
        it.get("a")
    s3.heal()
    assert it.get("a", Range="bytes=0-0") == LARGE[:1]
    s3.put("bucket", "a", LARGE[::-1])
    with pytest.raises(http.client.IncompleteRead) as caught:
        it.signed("GET", "/bucket/a")
    assert LARGE.startswith(caught.value.partial)
    assert it.get("a") == LARGE[::-1]


def test_any_source_is_reached_by_its_bucket_name(gateway, tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a").write_bytes(b"from a disk")
    it = gateway(source=f"file://{tmp_path}/files", bucket="named")
    assert it.get("a", "named") == b"from a disk"
    assert re.fullmatch(r'"[0-9a-f]{32}-1"', it.head("a", "named")["ETag"])
    assert [each["Name"] for each in it.boto.list_buckets()["Buckets"]] == ["named"]
    host = {"Host": f"named.localhost:{it.port}"}
    assert it.signed("GET", "/a", host).body == b"from a disk"


def test_requests_in_a_pipeline_are_answered_in_order(gateway):
    it = gateway({"large": LARGE, "small": b"the end"})
    with it.connect() as connection:
        last = it.head_of("GET", "/bucket/small", {"Connection": "close"})
        connection.sendall(it.head_of("GET", "/bucket/large") + last)
        stream = connection.makefile("rb").read()
    assert LARGE + b"HTTP/1.1 200" in stream and stream.endswith(b"\r\n\r\nthe end")
