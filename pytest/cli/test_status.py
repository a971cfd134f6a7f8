"""`accel status` and `accel top`, for the daemon's user and for others."""

import json
import shutil
import struct
import tempfile
import termios
from pathlib import Path

import pytest
from commandline import (
    ACCEL,
    FILES,
    TOTAL,
    MiB,
    Terminal,
    accel,
    ask,
    read_line,
    started,
    unused_path,
)

from harness.daemon import BUILD
from harness.mount import python_argv
from harness.process import PATIENCE, run, wait_until
from harness.s3 import Fault


def test_figures(data):
    data.run(["cat", data.path / "val/4", data.path / "val/4"])
    assert not data.daemon.status()["mounts"][0]["complete"]
    data.daemon.accel("pin", data.path / "val", check=True)
    data.daemon.accel("warm", "--metadata", data.path, check=True)

    status = data.daemon.status()
    assert (status["version"], status["pid"]) == (1, data.daemon.pid)
    assert (status["tiers"][0]["kind"], status["tiers"][0]["size_bytes"]) == ("memory", 256 * MiB)
    expected = {
        "path": str(data.path),
        "source": f"s3://bucket/{data.prefix}",
        "files": len(FILES),
        "total_bytes": TOTAL,
        "complete": True,
        "cached_bytes": 4000,
        "cached_percent": pytest.approx(100 * 4000 / TOTAL),
        "pinned_bytes": 4000,
        "dirty_bytes": 0,
        "hits": 1,
        "misses": 1,
        "hit_ratio": 0.5,
        "origin_requests": data.s3.count(),
        "origin_bytes": 4000,
        "peer_bytes": 0,
    }
    assert {name: status["mounts"][0][name] for name in expected} == expected

    text = data.daemon.accel("status", check=True).stdout
    for part in [str(data.path), "9.8 KiB in 5 files\n", "3.9 KiB (39.9%)", "hit ratio  50.0%"]:
        assert part in text
    assert f"3.9 KiB in {data.s3.count()} requests" in text


def test_wait_returns_once_a_daemon_serves(data):
    data.daemon.kill()
    assert "no daemon is running" in data.daemon.accel("status").stderr
    with started([ACCEL, "status", "--wait", "--json"], data.daemon.command_env) as waiting:
        data.daemon.start(wait=False)
        assert json.loads(read_line(waiting))["pid"] == data.daemon.pid
        assert waiting.wait(PATIENCE) == 0


def test_wait_gives_up(no_daemon):
    result = accel(no_daemon, "status", "--wait", "--timeout", "100ms")
    assert result.returncode == 1
    assert "after 0.1s: no daemon is running" in result.stderr


def test_a_stopped_daemon_does_not_hang_it(data):
    with data.daemon.paused():
        result = data.daemon.accel("status", "--timeout", "100ms")
    assert result.returncode == 1
    assert "does not answer" in result.stderr


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"", "is not a mount table"),
        (b"acceltbl" + struct.pack("=IIQ", 4, 0, 1 << 60), "is not a mount table"),
        (b"acceltbl" + struct.pack("=IIQ", 99, 0, 0), "is in format 99"),
    ],
)
def test_a_table_that_is_damaged_or_of_another_version(no_daemon, tmp_path, table, message):
    (tmp_path / "table").write_bytes(table)
    result = accel({**no_daemon, "ACCEL_DIR": str(tmp_path)}, "ls")
    assert result.returncode == 1
    assert message in result.stderr


def jobs(mount):
    return ask(mount, "top", "--interval", "50ms")["jobs"]


def test_top_shows_who_waits_for_what(data):
    data.s3.inject(Fault.STALL, kind="GET", key="val/4")
    reader = ["run", "cat", data.path / "readme"]
    with (
        started([ACCEL, *reader, "-"], data.daemon.command_env) as idle,
        started([ACCEL, *reader, data.path / "val/4"], data.daemon.command_env) as stuck,
    ):
        assert [read_line(idle), read_line(stuck)] == ["hello", "hello"]
        wait_until(lambda: any(job["waiting"] for job in jobs(data)), "a job to wait")
        first, second = jobs(data)
        assert first["id"] != second["id"]
        assert (first["waiting"], first["waiting_path"]) == (1, str(data.path / "val/4"))
        assert (second["name"], second["waiting"], second["read_bytes"]) == ("cat", 0, 6)
        assert (second["running"], second["mount"]) == (True, str(data.path))

        row = data.daemon.accel("top", "--interval", "1ms", check=True).stdout.splitlines()[1]
        assert row.split()[:3] == [first["id"][:8], "cat", "waiting"]
        assert row.endswith(str(data.path / "val/4"))
        data.s3.heal()
    wait_until(lambda: not any(job["running"] for job in jobs(data)), "the jobs to end")


def test_top_gives_rates_for_each_sample(data):
    code = "import sys, time\nwhile True: open(sys.argv[1]).read(); time.sleep(0.001)"
    with started(python_argv(code, data.path / "val/4"), data.env):
        # On a busy machine, an open and its read can fall in different samples.
        [job] = wait_until(
            lambda: [j for j in jobs(data) if j["recent_hit_ratio"] == 1 and j["opens_per_second"]]
        )
        lines = data.daemon.accel("top", "--json", "-n", "3", "--interval", "20ms").stdout
    assert job["read_bytes_per_second"] > 0
    totals = [json.loads(line)["jobs"][0]["read_bytes"] for line in lines.splitlines()]
    assert len(totals) == 3
    assert totals == sorted(totals)


@pytest.mark.parametrize("key", [b"q", b"\x03"])
def test_top_on_a_terminal_redraws_until_told_and_restores_it(data, key):
    with Terminal([ACCEL, "top", "--interval", "20ms"], data.daemon.command_env) as terminal:
        wait_until(lambda: terminal.text().count("\x1b[H") > 2, "redraws")
        assert not termios.tcgetattr(terminal.master)[3] & termios.ECHO
        terminal.type(key)
        assert terminal.finish() == 0
        assert termios.tcgetattr(terminal.master)[3] & termios.ECHO
        assert "no job is using a mount" in terminal.text()


def test_top_ends_when_the_daemon_does(data):
    argv = [ACCEL, "top", "--count", "100000", "--interval", "10ms"]
    with started(argv, data.daemon.command_env) as top:
        read_line(top)
        data.daemon.kill()
        assert top.wait(PATIENCE) == 1


@pytest.mark.root
def test_another_user_sees_their_own_mounts_and_gets_a_report(mount):
    shared = mount(files=FILES, access={"group": 61000})
    shared.daemon.policy["mounts"][str(unused_path())] = {"source": "s3://bucket/private"}
    shared.daemon.rewrite_policy(shared.daemon.policy)
    shared.daemon.accel("reload", check=True)

    with tempfile.TemporaryDirectory() as public:
        Path(public).chmod(0o755)
        for name in ["accel", "libaccel.so"]:
            shutil.copy(BUILD / name, public)

        def as_user(group, *args):
            user = {"user": 61002, "group": group, "extra_groups": [], "cwd": "/"}
            return run([f"{public}/accel", *args], shared.daemon.command_env, check=False, **user)

        status = json.loads(as_user(61000, "status", "--json").stdout)
        assert status["pid"] == shared.daemon.pid
        assert [each["path"] for each in status["mounts"]] == [str(shared.path)]
        assert str(shared.path) in as_user(61000, "status").stdout
        assert "read 1 file, 6 B" in as_user(61000, "run", "cat", shared.path / "readme").stderr
        assert "cat" in as_user(61000, "top", "--interval", "1ms").stdout
        assert "only the daemon's user and root may probe" in as_user(61000, "doctor").stdout
        assert "only the daemon's user and root" in as_user(61000, "ls", shared.path).stderr

        outsider = as_user(61001, "status")
        assert (outsider.returncode, outsider.stdout) == (1, "")
        assert "is open to user 61002" in outsider.stderr
        waiting = as_user(61001, "status", "--wait", "--timeout", "1h")
        assert (waiting.returncode, waiting.stderr) == (1, outsider.stderr)
