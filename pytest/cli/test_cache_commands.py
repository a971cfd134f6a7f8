"""`accel warm`, `pin`, `unpin`, `free`, `refresh`, `ls` and `du`, and the paths that they take."""

import json
import os
import re
import signal

import pytest
from commandline import ACCEL, FILES, TOTAL, KiB, MiB, Terminal, ask, cached, started

from harness.process import PATIENCE, wait_until
from harness.s3 import Fault


def read_all(mount, names=FILES):
    return mount.run(["cat", *(mount.path / name for name in names)]).stdout.encode()


def test_after_warm_a_program_needs_no_daemon(data):
    result = data.daemon.accel("warm", data.path, check=True)
    assert result.stdout.startswith("warmed 5 files, 9.8 KiB, in ")
    assert result.stderr == ""
    assert data.s3.data_bytes() == TOTAL
    with data.daemon.paused():
        assert read_all(data) == b"".join(FILES.values())
    assert (data.counter("hits"), data.counter("misses")) == (len(FILES), 0)


def test_warm_fetches_only_what_is_missing(mount):
    files = {"large": os.urandom(5 * MiB), "empty": b"", **FILES}
    big = mount(files=files, prefetch="off")
    big.daemon.accel("warm", big.path / "train", big.path / "train/a/1", check=True)
    assert big.s3.data_bytes() == big.counter("cached_bytes") == 6000
    big.daemon.accel("warm", big.path, check=True)
    assert big.s3.data_bytes() == big.counter("cached_bytes") == TOTAL + 5 * MiB


def test_warm_metadata_loads_names_alone(data):
    result = data.daemon.accel("warm", "--metadata", data.path, check=True)
    assert result.stdout.startswith("listed 5 files")
    assert data.s3.data_bytes() == 0
    with data.daemon.paused():
        assert len(data.run(["find", data.path, "-type", "f"]).stdout.split()) == len(FILES)


def test_warm_gives_each_reason_and_loads_the_rest(data):
    data.s3.inject(Fault.DENY, kind="GET", key="val/4")
    result = data.daemon.accel("warm", data.path, data.path / "absent", "/elsewhere")
    assert result.returncode == 1
    assert "3 failed" in result.stdout
    reasons = dict(line.split(": ", 2)[1:] for line in result.stderr.splitlines())
    assert "AccessDenied" in reasons[str(data.path / "val/4")]
    assert "no such file" in reasons[str(data.path / "absent")].lower()
    assert "mount" in reasons["/elsewhere"]
    assert cached(data) == TOTAL - 4000


def test_many_failures_are_cut_short_and_counted(data):
    result = data.daemon.accel("warm", *(f"/elsewhere/{i}" for i in range(150)))
    assert result.returncode == 1
    assert result.stderr.splitlines()[20:] == ["accel: and 130 more failures"]


@pytest.mark.parametrize("limit", ["auto", "lru", "quota"])
def test_warm_fails_if_the_files_do_not_fit(mount, limit):
    files = {f"set/{i}": bytes(MiB) for i in range(12)}
    if limit == "quota":
        small = mount(rules=[{"path": "set", "quota": "6MiB"}], files=files)
    else:
        small = mount({"memory": "6MiB", "eviction": limit}, files=files)
    result = small.daemon.accel("warm", small.path)
    assert result.returncode == 1
    assert "fit" in result.stderr
    assert 0 < cached(small) <= 6 * MiB


@pytest.mark.parametrize(
    "listing",
    [
        "{0}/val/4\n{0}/train/b\n",
        "\ufeff{0}/val/4\r\n\r\n{0}/train/b/",
        "{0}/val/4\0{0}/train/b\0",
    ],
)
def test_from_file(data, tmp_path, listing):
    (tmp_path / "list").write_bytes(listing.format(data.path).encode())
    data.daemon.accel("warm", "--from-file", tmp_path / "list", data.path / "readme", check=True)
    assert cached(data) == 7006
    data.daemon.accel("free", "--from-file", "-", input=listing.format(data.path), check=True)
    assert cached(data) == 6


def test_the_list_may_be_on_the_mount(data):
    listing = f"{data.path}/val/4\n".encode()
    data.put("list", listing)
    data.daemon.accel("warm", "--from-file", data.path / "list", check=True)
    assert cached(data) == 4000 + len(listing)


def test_a_list_too_long_for_one_request(data):
    far = "/".join(["x" * 250] * 15)
    listing = f"/elsewhere/{far}\n" * 5000 + f"{data.path}/val\n"
    result = data.daemon.accel("warm", "--from-file", "-", input=listing)
    assert result.stderr.endswith("and 4,980 more failures\n")
    assert cached(data) == 4000


def test_lists_that_cannot_be_used(data, tmp_path):
    (tmp_path / "wide").write_text(f"{data.path}\n", encoding="utf-16")
    (tmp_path / "long").write_text("/" + "x" * 5000)
    for name, cause in [("absent", "No such file"), ("wide", "UTF-16"), ("long", "over 4095")]:
        result = data.daemon.accel("warm", "--from-file", tmp_path / name)
        assert result.returncode == 1
        assert cause in result.stderr
    assert data.s3.data_bytes() == 0


def test_warm_draws_a_bar_on_a_terminal(data):
    data.s3.inject(Fault.STALL, kind="GET", key="val/4")
    with Terminal([ACCEL, "warm", data.path], data.daemon.command_env, columns=80) as terminal:
        bar = r"\r\[#+-+\] +60\.0%  5\.9 KiB of 9\.8 KiB  [\d.]+ \w+/s  [\w.]+ left"
        wait_until(lambda: re.search(bar, terminal.text()), "the bar")
        data.s3.heal()
        assert terminal.finish() == 0
        *bars, last = terminal.text().rstrip().replace("\x1b[K", "").split("\r")
    assert max(map(len, bars)) < 80
    assert last.startswith("warmed 5 files")


def test_interrupting_warm_stops_the_fetching(mount):
    many = mount(files={f"set/{i:04}": b"x" for i in range(1000)}, prefetch="off")
    many.s3.inject(Fault.STALL, kind="GET")
    with started([ACCEL, "warm", many.path], many.daemon.command_env) as warm:
        wait_until(lambda: many.s3.count("GET"), "the first fetch")
        warm.send_signal(signal.SIGINT)
        assert warm.wait(PATIENCE) == -signal.SIGINT
    # The daemon notices with its next progress message; a second command shows when that is due.
    with Terminal([ACCEL, "warm", many.path / "set/0000"], many.daemon.command_env) as terminal:
        wait_until(lambda: terminal.text().count(" left") > 2, "progress messages")
        many.s3.heal()
        assert terminal.finish() == 0
    many.daemon.accel("warm", many.path / "set/0999", check=True)
    assert many.s3.count("GET") < 1000


def test_pin_free_and_unpin(data):
    accel, val = data.daemon.accel, data.path / "val"
    assert accel("pin", val, check=True).stdout == "pinned 1 file, 3.9 KiB\n"
    assert data.s3.data_bytes() == 0
    read_all(data)
    assert data.counter("pinned_bytes") == 4000

    partly = accel("free", data.path, check=True)
    assert partly.stdout == "freed 5.9 KiB\n"
    assert "3.9 KiB is pinned and stays" in partly.stderr
    assert accel("free", val).returncode == 1
    assert cached(data) == 4000

    accel("unpin", data.path, check=True)
    assert (data.counter("pinned_bytes"), cached(data)) == (0, 4000)
    data.s3.reset()
    assert accel("free", val, check=True).stdout == "freed 3.9 KiB\n"
    assert (data.s3.count(), cached(data)) == (0, 0)
    assert read_all(data) == b"".join(FILES.values())
    assert data.s3.data_bytes() == TOTAL


def test_pinning_more_than_fits_gives_both_sizes_and_pins_nothing(mount):
    files = {f"{top}/{i}": bytes(MiB) for top in "ab" for i in range(5)}
    small = mount({"memory": "8MiB"}, files=files)
    small.daemon.accel("pin", small.path / "a", check=True)
    small.daemon.accel("pin", small.path / "a", check=True)  # counts once
    result = small.daemon.accel("pin", small.path / "b")
    assert result.returncode == 1
    assert "10.0 MiB" in result.stderr
    assert "8.0 MiB" in result.stderr
    assert [entry["pinned"] for entry in ask(small, "ls", small.path)["entries"]] == [True, False]


def test_unpin_says_what_still_pins_a_path(mount):
    ruled = mount(rules=[{"path": "val", "pin": True}], files=FILES)
    ruled.daemon.accel("pin", ruled.path / "train", check=True)
    by_rule = ruled.daemon.accel("unpin", ruled.path / "val")
    from_above = ruled.daemon.accel("unpin", ruled.path / "train/a")
    assert (by_rule.returncode, from_above.returncode) == (1, 1)
    assert "rule" in by_rule.stderr
    assert re.search(f"{ruled.path}/train(?!/a)", from_above.stderr)


def test_refresh(mount):
    still = mount(files=FILES, metadata_ttl="never", prefetch="off")
    still.daemon.accel("warm", still.path, check=True)
    still.put("train/c/5", b"new")
    still.put("train/a/1", b"changed")
    still.delete("train/a/2")
    still.s3.reset()
    assert still.daemon.accel("refresh", still.path, check=True).stdout.startswith("checked ")
    assert still.s3.count() == still.s3.count("LIST")
    found = still.run(["find", still.path / "train", "-type", "f", "-printf", "%P %s\n"]).stdout
    assert sorted(found.splitlines()) == ["a/1 7", "b/3 3000", "c/5 3"]
    assert cached(still) == TOTAL - 3000

    still.s3.inject(Fault.DENY)
    result = still.daemon.accel("refresh", still.path)
    assert result.returncode == 1
    assert "AccessDenied" in result.stderr


@pytest.mark.parametrize("command", ["warm", "pin", "unpin", "free", "refresh", "ls", "du"])
def test_a_path_outside_every_mount(data, command):
    result = data.daemon.accel(command, "/elsewhere")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch("accel: /elsewhere: .*mount.*\n", result.stderr)


def test_ls_and_du(data):
    data.daemon.accel("warm", data.path / "train/a", check=True)
    data.daemon.accel("pin", data.path / "train/a/2", check=True)
    assert ask(data, "du", data.path / "train") == {
        "version": 1,
        "entries": [
            {
                "path": str(data.path / "train"),
                "kind": "directory",
                "pinned": False,
                "files": 3,
                "total_bytes": 6000,
                "cached_bytes": 3000,
                "pinned_bytes": 2000,
                "complete": True,
            }
        ],
    }
    rows = data.daemon.accel("ls", data.path, data.path / "train/a/2", check=True).stdout
    assert [" ".join(row.split()) for row in rows.splitlines()] == [
        "SIZE CACHED PINNED FILES PATH",
        f"6 B 0 B 0.0% - 1 {data.path}/readme",
        f"5.9 KiB 2.9 KiB 50.0% 2.0 KiB 3 {data.path}/train/",
        f"0 B+ 0 B - - 0 {data.path}/val/",
        f"2.0 KiB 2.0 KiB 100.0% 2.0 KiB 1 {data.path}/train/a/2",
    ]
    assert data.s3.data_bytes() == 3000


@pytest.mark.parametrize("command", ["ls", "du"])
def test_a_missing_path_does_not_hide_the_others(data, command):
    result = data.daemon.accel(command, "--json", data.path / "absent", data.path / "readme")
    assert result.returncode == 1
    assert f"{data.path}/absent: " in result.stderr
    assert [entry["total_bytes"] for entry in json.loads(result.stdout)["entries"]] == [6]


def test_an_empty_directory_and_a_failing_source_differ(mount):
    empty = mount(metadata_ttl=0)
    assert ask(empty, "ls")["entries"] == []
    empty.s3.inject(Fault.DENY)
    for command in ["ls", "du"]:
        result = empty.daemon.accel(command)
        assert result.returncode == 1
        assert "AccessDenied" in result.stderr


def test_answers_longer_than_a_page(mount):
    names = [f"{i:04}" for i in range(1100)]
    many = mount(files=dict.fromkeys(names, b"x"))
    paths = [str(many.path / name) for name in names]
    assert [entry["path"] for entry in ask(many, "ls", many.path)["entries"]] == paths
    assert [entry["path"] for entry in ask(many, "du", *paths)["entries"]] == paths


def test_paths_as_people_give_them(data, tmp_path):
    (tmp_path / "link").symlink_to(data.path / "train")
    (tmp_path / "relative").symlink_to("link/a")

    def meant(*args, **options):
        return [entry["path"] for entry in ask(data, "du", *args, **options)["entries"]]

    assert meant(f"{data.path}//val/../train/./") == [str(data.path / "train")]
    assert meant("relative/1", cwd=tmp_path) == [str(data.path / "train/a/1")]
    assert meant(data.path.parent) == meant(cwd=tmp_path) == [str(data.path)]

    script = f"cd {data.path}/train && '{ACCEL}' warm ../val a/1 >&2 && '{ACCEL}' du --json"
    entry = json.loads(data.run(["sh", "-c", script]).stdout)["entries"][0]
    assert (entry["path"], entry["cached_bytes"]) == (str(data.path / "train"), 1000)
    assert cached(data) == 5000


def test_any_name_can_be_given_and_is_shown_as_text(mount, tmp_path):
    names = {  # on the disk: in JSON, on a terminal
        b"caf\xc3\xa9": ("caf\xe9", "caf\xe9"),
        b"caf\xe9": ("caf\ufffde9", r"caf\xe9"),
        b'line\n"\x1b[2J': ('line\n"\x1b[2J', r'line\x0a"\x1b[2J'),
        b"\xef\xbf\xbde9": ("\ufffdef\ufffdbf\ufffdbde9", "\ufffde9"),
    }
    (tmp_path / "odd").mkdir()
    for name in names:
        (tmp_path / "odd" / os.fsdecode(name)).write_bytes(bytes(KiB))
    odd = mount(source=f"file://{tmp_path}/odd")
    odd.daemon.accel("warm", *(odd.path / os.fsdecode(name) for name in names), check=True)

    entries = ask(odd, "ls", odd.path)["entries"]
    assert [(entry["path"], entry["cached_bytes"]) for entry in entries] == [
        (f"{odd.path}/{encoded}", KiB) for encoded, _ in names.values()
    ]
    rows = odd.daemon.accel("ls", odd.path, check=True).stdout.splitlines()[1:]
    assert [row.split(f"{odd.path}/")[1] for row in rows] == [shown for _, shown in names.values()]
