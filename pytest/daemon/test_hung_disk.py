"""A disk that hangs stalls only what lies on it, since the loop makes no call on a disk."""

import os
import urllib.request
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
import remote_calls
from rig import BLOCK, KiB, content, dataset, fetched_by_reading, reload_with, size_of, tier_file

from harness.hung_disk import HungDisk
from harness.process import PATIENCE, free_port, wait_until

STALLED, RECOVERED = "does not answer; reads go on without it", "answers again"
TOOL = {"tool": Path("/bin/true").read_bytes()}  # it runs from a real copy


def blocks(top, count):
    return {f"{top}/{i}": content(f"{top}/{i}", BLOCK) for i in range(count)}


def used_by_tier(data):
    return [tier["used_bytes"] for tier in data.daemon.status()["tiers"]]


def await_log(data, words):
    wait_until(lambda: words in data.daemon.log_text(), f"the log to say {words!r}")


def reconfigure(data, **keys):
    data.daemon.rewrite_policy({**data.daemon.policy, **keys})
    data.daemon.accel("reload", check=True)


@pytest.fixture
def node(disks, mount, tmp_path):
    """Makes a mount with disk tiers of the given sizes. The first disk can hang."""

    def make(memory, sizes, files, **cache):
        tiers = disks(*sizes)
        disk = HungDisk(tiers[0]["path"], tmp_path / "control")
        cache |= {"memory": memory, "disks": tiers}
        data = mount(cache, files=files, prefetch="off", daemon_env=disk.env)
        return SimpleNamespace(data=data, disk=disk)

    return make


def test_the_other_tiers_and_the_commands_go_on_from_the_first_moment(node, program):
    in_memory, on_first, on_second = blocks("memory", 3), blocks("first", 4), blocks("second", 6)
    rig = node("6MiB", ["8MiB", "64MiB"], in_memory | on_first | on_second)
    data, port = rig.data, free_port()
    reconfigure(data, metrics={"listen": f"127.0.0.1:{port}"})
    reader = program(data)
    reader.check(data.path, dict(list(in_memory.items())[:1]))
    with rig.disk.hung():
        wait_until(rig.disk.waiting_calls, "a call to hang")
        assert fetched_by_reading(reader, data, in_memory) == 2 * BLOCK
        assert fetched_by_reading(reader, data, in_memory) == 0
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz", timeout=PATIENCE) as reply:
            assert reply.status == 200
        assert used_by_tier(data)[0] >= size_of(in_memory)

        # The first of these is written to the hung disk. It then goes to the next tier.
        assert fetched_by_reading(reader, data, on_first) == size_of(on_first)
        assert STALLED in data.daemon.log_text()
        assert fetched_by_reading(reader, data, on_second) == size_of(on_second)
        assert fetched_by_reading(reader, data, in_memory | on_first | on_second) == 0
        # Blocks may also have been demoted from memory meanwhile.
        assert used_by_tier(data)[2] >= size_of(on_first | on_second)
    await_log(data, RECOVERED)
    assert data.daemon.accel("verify").returncode == 0


def test_a_block_on_a_hung_disk_comes_from_the_source_and_the_others_stay(node, program):
    read, unread = blocks("read", 2), blocks("unread", 3)
    rig = node(0, ["32MiB"], read | unread)
    data, reader = rig.data, program(rig.data)
    reader.check(data.path, read | unread)
    with rig.disk.hung():
        await_log(data, STALLED)
        assert fetched_by_reading(reader, data, read) == size_of(read)
    await_log(data, RECOVERED)
    assert fetched_by_reading(reader, data, unread) == 0
    reader.check(data.path, read)
    assert fetched_by_reading(reader, data, read) == 0


def test_a_read_that_already_waits_for_the_disk_comes_from_the_source(node, program):
    files = blocks("train", 1)
    rig = node(0, ["32MiB"], files)
    data = rig.data
    program(data).check(data.path, files)
    data.daemon.stop()
    data.daemon.start()  # the daemon now reads each block back before its first use
    with rig.disk.hung():
        assert fetched_by_reading(program(data), data, files) == BLOCK
        assert any(call.startswith("pread ") for call in rig.disk.waiting_calls())
    assert "not what was written" not in data.daemon.log_text()


def test_a_program_that_needs_a_real_copy_fails_and_does_not_hang(node):
    rig = node("8MiB", ["32MiB"], TOOL)
    data = rig.data
    reload_with(data, file_mode="0755")
    command = ["sh", "-c", data.path / "tool"]
    with rig.disk.hung():
        assert "does not answer" in data.run(command, check=False).stderr
    await_log(data, RECOVERED)
    assert data.run(command).returncode == 0


def test_the_loop_thread_makes_no_call_on_a_disk(node, program):
    cold, hot = blocks("cold", 4), blocks("hot", 4)
    scan = blocks("scan", 16) | dataset("small", 2000, 4 * KiB)  # enough to rebuild the index
    rig = node("8MiB", ["16MiB"], cold | hot | scan | TOOL, eviction="lru")
    data, reader = rig.data, program(rig.data)
    rig.disk.watch_main_thread()

    def in_memory_after_reading(files):
        reader.check(data.path, files)
        with data.daemon.paused():
            arena = next(data.daemon.run_dir.glob("tiers/0/*/arena")).read_bytes()
        return all(body[:4096] in arena for body in files.values())

    reader.check(data.path, cold)
    wait_until(lambda: in_memory_after_reading(dict(list(hot.items())[:2])), "a demotion")
    reader(remote_calls.map_file, data.path / "cold/0")
    reader.check(data.path, scan)
    assert data.daemon.status()["evictions"] > 0
    wait_until(lambda: [*tier_file(data, "arena").parent.glob("index")], "a snapshot")
    arena = tier_file(data, "arena")  # a shared mount has a second one, for private files
    reload_with(data, file_mode="0755", access={"mode": "0750"})
    data.run(["sh", "-c", data.path / "tool"])
    data.daemon.accel("verify", check=True)
    data.daemon.accel("free", data.path, check=True)
    assert reader(remote_calls.mapped_checksums) == [zlib.crc32(cold["cold/0"])]
    os.truncate(arena, 0)
    await_log(data, "is in use again")
    assert rig.disk.main_thread_calls() == []


def test_nor_does_it_when_a_reload_adds_a_mount_and_removes_it(node, program):
    files = blocks("train", 2)
    rig = node(0, ["32MiB"], {f"sub/{name}": body for name, body in files.items()})
    data, mounts = rig.data, rig.data.daemon.policy["mounts"]
    disk, added = data.daemon.policy["cache"]["disks"][0]["path"], data.path.with_name("added")
    rig.disk.watch_main_thread()
    source = mounts[str(data.path)]["source"]
    reconfigure(data, mounts={**mounts, str(added): {"source": f"{source}/sub"}})
    for _ in range(2):
        program(data).check(added, files)
    assert data.s3.data_bytes() == size_of(files)
    reconfigure(data, mounts=mounts)
    wait_until(lambda: len([*disk.glob("*/arena")]) == 1, "its cache to be removed")
    assert rig.disk.main_thread_calls() == []
