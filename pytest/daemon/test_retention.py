"""Pins, TTLs and quotas: what the rules make the cache keep and drop."""

import os
import time

import pytest
from rig import BLOCK, KiB, MiB, content, dataset, du, fetched_by_reading, shuffled, size_of

from harness.process import wait_until

KEPT = dataset("kept", 30, 100 * KiB) | {"kept/large": content(0, BLOCK + 9)}


@pytest.mark.parametrize("policy", ["auto", "lru"])
@pytest.mark.parametrize("by", ["rule", "command after the fetch"])
def test_a_pinned_set_outlasts_a_scan_of_five_times_the_cache(mount, program, policy, by):
    scan = dataset("scan", 120, 512 * KiB)
    rules = [{"path": "kept", "pin": True}] if by == "rule" else None
    data = mount({"memory": size_of(scan) // 5, "eviction": policy}, rules, files=KEPT | scan)
    reader = program(data)
    reader.check(data.path, KEPT)
    if not rules:
        data.daemon.accel("pin", data.path / "kept", check=True)
    reader.check(data.path, scan)
    assert fetched_by_reading(reader, data, KEPT) == 0
    assert data.counter("pinned_bytes") == size_of(KEPT)


def test_a_pin_on_some_files_of_a_directory_keeps_those_alone(mount, program):
    labels = {f"train/{i}.label": content(i, 20 * KiB) for i in range(50)}
    images = {f"train/{i}.image": content(-i, 400 * KiB) for i in range(50)}
    rules = [{"path": "train/*.label", "pin": True}]
    data = mount({"memory": "8MiB", "eviction": "lru"}, rules, files=labels | images)
    reader = program(data)
    reader.check(data.path, shuffled(labels | images, 0))
    reader.check(data.path, images)
    assert fetched_by_reading(reader, data, labels) == 0
    assert data.counter("pinned_bytes") == size_of(labels)


def test_a_cache_full_of_pins_still_serves_other_files(mount, program):
    pinned = {f"pinned/{i}": content(i, BLOCK) for i in range(4)}
    others = dataset("other", 10, 100 * KiB) | {"other/large": content(9, 3 * BLOCK + 1)}
    rules = [{"path": "pinned", "pin": True, "warm": True}]
    data = mount({"memory": size_of(pinned)}, rules, files=pinned | others)
    wait_until(lambda: data.counter("pinned_bytes") == size_of(pinned), "the rule to warm")
    reader = program(data)
    assert fetched_by_reading(reader, data, others) == size_of(others)
    assert fetched_by_reading(reader, data, pinned) == 0
    assert du(data.daemon.run_dir) <= 1.05 * size_of(pinned)


def test_a_pinned_set_that_outgrows_the_cache_is_still_readable(mount, program):
    files = dataset("pinned", 40, 512 * KiB)
    data = mount({"memory": "8MiB"}, [{"path": "pinned", "pin": True}], files=files)
    program(data).check(data.path, files)
    assert du(data.daemon.run_dir) <= 1.05 * 8 * MiB


def test_a_ttl_frees_bytes_on_time_and_leaves_the_source_alone(mount, program):
    brief = dataset("brief", 10, 100 * KiB) | {"brief/large": content(0, 2 * BLOCK)}
    data = mount(rules=[{"path": "brief", "ttl": "2s"}], files=KEPT | brief, prefetch="off")
    reader = program(data)
    reader.check(data.path, KEPT)
    settled = du(data.daemon.run_dir)
    started = time.monotonic()
    reader.check(data.path, brief)
    data.s3.reset()

    wait_until(lambda: data.counter("cached_bytes") < size_of(KEPT | brief), "the first to go")
    assert time.monotonic() - started >= 2
    wait_until(lambda: data.counter("cached_bytes") == size_of(KEPT), "the last to go")
    assert du(data.daemon.run_dir) < settled + MiB
    assert reader(os.stat, data.path / "brief/large").st_size == 2 * BLOCK
    assert data.s3.count() == 0
    assert fetched_by_reading(reader, data, KEPT | brief) == size_of(brief)


def test_a_ttl_counts_from_the_fetch_whatever_the_reads(mount, program):
    files = {"file": b"bytes"}
    data = mount(rules=[{"path": "file", "ttl": "1s"}], files=files)
    reader = program(data)
    reader.check(data.path, files)
    wait_until(lambda: fetched_by_reading(reader, data, files), "a second fetch")


@pytest.mark.parametrize("policy", ["auto", "lru"])
def test_a_quota_bounds_its_own_tree_alone(mount, program, policy):
    bounded = dataset("bounded", 100, 200 * KiB) | {"bounded/large": content(0, 5 * BLOCK)}
    rules = [{"path": "bounded", "quota": "6MiB"}]
    data = mount({"memory": "64MiB", "eviction": policy}, rules, files=KEPT | bounded)
    reader = program(data)
    reader.check(data.path, KEPT)
    for epoch in range(2):
        reader.check(data.path, shuffled(bounded, epoch))
        assert 2 * MiB <= data.counter("cached_bytes") - size_of(KEPT) <= 6 * MiB
    assert fetched_by_reading(reader, data, KEPT) == 0


def test_a_quota_of_zero_caches_nothing(mount, program):
    data = mount(rules=[{"path": "kept", "quota": 0}], files=KEPT)
    program(data).check(data.path, KEPT)
    assert data.counter("cached_bytes") == 0
