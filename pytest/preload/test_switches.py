"""ACCEL_TRACE and ACCEL_DISABLE, and a library with no daemon to talk to."""

import re

TRACE_LINE = re.compile(r"(\d+) (\w+) (.+) = (-1 E[A-Z]+|\S+) \d+(?:\.\d+)?us (hit|miss)")

READER = """
    import os, sys
    fd = os.open(sys.argv[1] + "/file", os.O_RDONLY)
    os.read(fd, 100)
    os.path.exists(sys.argv[1] + "/missing")
    print(os.getpid(), fd)
"""


def read_trace(path):
    lines = path.read_text(errors="surrogateescape").splitlines()
    assert [line for line in lines if not TRACE_LINE.fullmatch(line)] == []
    return [TRACE_LINE.fullmatch(line).groups() for line in lines]


def test_the_trace_has_each_call_on_a_mount(mount, tmp_path):
    made = mount(files={"file": b"12345"})
    for expected in ({"miss"}, set()):
        trace = tmp_path / f"trace{len(expected)}"
        pid, fd = made.python(READER, made.path, env={"ACCEL_TRACE": str(trace)}).split()
        calls = read_trace(trace)
        assert [call[:4] for call in calls] == [
            (pid, "open", f"{made.path}/file", fd),
            (pid, "read", f"{made.path}/file", "5"),
            (pid, "stat", f"{made.path}/missing", "-1 ENOENT"),
        ]
        assert {call[4] for call in calls} - {"hit"} == expected


def test_processes_share_a_trace(mount, tmp_path):
    made = mount(files={"dir/file": b"x"})
    script = 'cd "$0/dir"; for i in 1 2 3 4; do cat file & done; wait'
    made.run(["sh", "-c", script, made.path], env={"ACCEL_TRACE": "trace"}, cwd=tmp_path)
    opened = {call[0] for call in read_trace(tmp_path / "trace") if call[1] == "open"}
    assert len(opened) == 4


def test_a_name_cannot_forge_a_line_of_the_trace(mount, tmp_path):
    name = "a\n1 open forged = 3 1us hit\n\x1b[2J"
    made = mount(files={name: b"x"})
    made.run(["cat", made.path / name], env={"ACCEL_TRACE": str(tmp_path / "trace")})
    calls = read_trace(tmp_path / "trace")
    assert len({call[0] for call in calls}) == 1
    assert "\x1b" not in (tmp_path / "trace").read_text()


def test_a_trace_that_cannot_be_written_stops_nothing(mount):
    made = mount(files={"file": b"bytes"})
    result = made.run(["cat", made.path / "file"], env={"ACCEL_TRACE": "/missing/trace"})
    assert result.stdout == "bytes"
    assert "/missing/trace" in result.stderr


def test_tracing_changes_no_result(twins, probe, tmp_path):
    case = probe("hosts/housekeeping:closing_everything")
    twins().compare(case, {"ACCEL_TRACE": str(tmp_path / "trace")})
    assert read_trace(tmp_path / "trace")


def test_disable_hides_the_mounts(mount):
    made = mount(files={"file": b"bytes"})
    argv = ["cat", made.path / "file"]
    assert made.run(argv, env={"ACCEL_DISABLE": "0"}).stdout == "bytes"
    hidden = made.run(argv, env={"ACCEL_DISABLE": "1", "LC_ALL": "C"}, check=False)
    assert (hidden.stdout, "No such file" in hidden.stderr) == ("", True)


def test_without_a_daemon_nothing_changes(twins, probe, tmp_path):
    pair = twins()
    alone = {**pair.mount.env, "ACCEL_DIR": str(tmp_path / "absent")}
    for case in ("calls/paths:links_into_the_tree", "calls/children:spawn_actions"):
        assert pair.on_local_copy(probe(case), alone) == pair.on_local_copy(probe(case))
    assert not (tmp_path / "absent").exists()


def test_children_outside_the_mounts_keep_their_environment(mount):
    made = mount(files={"file": b"x"})
    result = made.run(["sh", "-c", 'cat "$0"; env -i ONLY=this env', made.path / "file"])
    assert result.stdout == "xONLY=this\n"
