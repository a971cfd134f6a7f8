"""Rules and mounts that change while the daemon runs, by `accel reload` and by SIGHUP."""

import os
import signal

import pytest
from commandline import FILES, TOTAL, KiB, MiB, ask, cached, read_line, started, unused_path

from harness.mount import python_argv
from harness.process import wait_until

# For each path on stdin, prints the size of what it could read, or the error.
READER = python_argv("""
    import errno, sys
    for line in sys.stdin:
        try:
            print(len(open(line.strip(), "rb").read()), flush=True)
        except OSError as error:
            print(errno.errorcode[error.errno], flush=True)
""")


def read_in(reader, path):
    reader.stdin.write(f"{path}\n".encode())
    return read_line(reader)


def rewrite(mount, rules=(), **sections):
    rules = [{**rule, "path": str(mount.path / rule["path"])} for rule in rules]
    mount.daemon.rewrite_policy({**mount.daemon.policy, "rules": rules, **sections})


def reload(mount, rules=(), **sections):
    rewrite(mount, rules, **sections)
    return mount.daemon.accel("reload", check=True)


def test_rules_warm_and_pin_from_the_start(mount):
    ruled = mount(rules=[{"path": "val", "pin": True, "warm": True}], files=FILES)
    wait_until(lambda: ruled.counter("pinned_bytes") == 4000, "the rule to load its files")
    assert ruled.s3.data_bytes() == 4000


@pytest.mark.parametrize(
    ("rules", "size"),
    [
        ([{"path": "train/*/[13]"}], 4000),
        ([{"path": "**/2"}, {"path": "read?e"}], 2006),
        ([{"path": ""}, {"path": "train", "warm": False}, {"path": "train/b"}], TOTAL - 3000),
        ([{"path": "../*/val"}], 4000),
    ],
)
def test_a_new_rule_warms_what_it_matches(data, rules, size):
    reload(data, [{"warm": True, **rule} for rule in rules])
    wait_until(lambda: data.counter("cached_bytes") >= size, "the rule to load its files")
    assert cached(data) == data.s3.data_bytes() == size


def test_pins_follow_the_rules(data):
    data.daemon.accel("warm", data.path, check=True)
    data.daemon.accel("pin", data.path / "readme", check=True)
    rules = [{"path": "train", "pin": True}, {"path": "train/*/2", "pin": False}]
    assert reload(data, rules).stdout == "reloaded: 1 mount, 2 rules\n"
    assert data.counter("pinned_bytes") == 4006
    reload(data)
    assert (data.counter("pinned_bytes"), data.counter("cached_bytes")) == (6, TOTAL)


def test_a_new_ttl_and_a_new_quota_apply_to_what_is_cached(mount):
    files = {
        f"{top}/{i}": bytes(512 * KiB) for top in ["brief", "bound", "rest"] for i in range(12)
    }
    full = mount(files=files, prefetch="off")
    full.daemon.accel("warm", full.path, check=True)
    reload(full, [{"path": "brief", "ttl": "100ms"}, {"path": "bound", "quota": "4MiB"}])
    wait_until(lambda: cached(full, "brief") == 0, "the ttl")
    wait_until(lambda: cached(full, "bound") <= 4 * MiB, "the quota")
    assert cached(full, "rest") == 6 * MiB


def test_sighup_reloads(data):
    rewrite(data, [{"path": "val", "warm": True}])
    os.kill(data.daemon.pid, signal.SIGHUP)
    wait_until(lambda: data.counter("cached_bytes") == 4000, "the new rule")


def test_a_bad_file_leaves_the_old_policy_in_force(data):
    reload(data, [{"path": "val", "pin": True}])
    rewrite(data, [{"path": "train", "pni": True}])
    result = data.daemon.accel("reload")
    assert (result.returncode, result.stdout) == (1, "")
    assert 'unknown key "pni"; did you mean "pin"?' in result.stderr

    data.daemon.policy_file.unlink()
    os.kill(data.daemon.pid, signal.SIGHUP)
    wait_until(lambda: "cannot read the policy" in data.daemon.log_text(), "the log to say why")
    data.daemon.accel("warm", data.path, check=True)
    assert data.counter("pinned_bytes") == 4000


def test_a_change_that_needs_a_restart_changes_nothing(data, tmp_path):
    cache = {"memory": "32MiB", "disks": [{"path": tmp_path / "disk", "size": "32MiB"}]}
    rewrite(data, [{"path": "val", "pin": True}], cache=cache)
    result = data.daemon.accel("reload")
    assert result.returncode == 1
    assert "restart" in result.stderr
    assert data.daemon.status()["tiers"][0]["size_bytes"] == 256 * MiB
    assert not ask(data, "du", data.path / "val")["entries"][0]["pinned"]


def test_the_size_and_the_eviction_policy_change_live(data):
    reload(data, cache={"memory": "32MiB", "eviction": "fifo"})
    status = data.daemon.status()
    assert (status["tiers"][0]["size_bytes"], status["eviction"]) == (32 * MiB, "fifo")


def test_mounts_come_and_go_under_a_running_job(data):
    first, added = data.daemon.policy["mounts"], unused_path()
    with started(READER, data.env) as job:
        assert read_in(job, data.path / "readme") == "6"
        assert read_in(job, added / "4") == "ENOENT"

        reload(data, mounts={**first, str(added): {"source": f"s3://bucket/{data.prefix}/val"}})
        assert read_in(job, added / "4") == "4000"

        reload(data, mounts={**first, str(added): {"source": f"s3://bucket/{data.prefix}/train"}})
        assert read_in(job, added / "4") == "ENOENT"
        assert read_in(job, added / "b/3") == "3000"

        reload(data, mounts=first)
        assert read_in(job, added / "b/3") == "ENOENT"
        data.s3.reset()
        assert read_in(job, data.path / "readme") == "6"
        assert data.s3.data_bytes() == 0
    assert [each["path"] for each in data.daemon.status()["mounts"]] == [str(data.path)]
