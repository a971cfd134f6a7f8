"""What the report, `top`, `flush` and `doctor` say of writes and mappings is true, and in time."""

import json
import re
import select

import pytest
from commandline import ACCEL, MiB, Terminal, ask, read_line, started

from harness.http.faults import Fault
from harness.mount import python_argv
from harness.process import PATIENCE, wait_until

SAVE = """
    import sys
    for number in range(int(sys.argv[2])):
        with open(f"{sys.argv[1]}/{number}.pt", "wb") as file:
            file.write(bytes(int(sys.argv[3])))
    print("saved", flush=True)
    sys.stdin.readline()
"""


@pytest.fixture
def writable(mount, tmp_path):
    def make(write="back", size="256MiB", **options):
        disks = [{"path": tmp_path / "disk", "size": size}]
        return mount({"memory": "64MiB", "disks": disks}, write=write, **options)

    return make


def saving(data, files, size, launcher=(ACCEL, "run")):
    env = data.daemon.command_env if launcher else data.env
    return started([*launcher, *python_argv(SAVE, data.path, files, size)], env)


def report_of(data, code, *args):
    return data.daemon.accel("run", *python_argv(code, *args), input="", check=True).stderr


def seconds(words, report):
    return float(re.search(rf"{words} ([\d.]+) s", report)[1])


def test_written_files_are_reported_as_written_and_not_as_read(writable):
    data = writable()
    report = report_of(data, SAVE, data.path, 7, MiB)
    assert f"{data.path}: wrote 7 files, 7.0 MiB; writers waited" in report
    assert ": read " not in report
    assert (data.counter("opens"), data.counter("written_bytes")) == (0, 7 * MiB)


def test_a_blocked_save_shows_while_it_waits_and_in_the_report(writable):
    data = writable("through")
    data.s3.inject(Fault.STALL, kind="PUT")
    with saving(data, 1, 1000) as job:
        wait_until(lambda: data.counter("write_wait_us") > 1_500_000, "the wait to be counted")
        top = ask(data, "top", "--interval", "1500ms")
        [row], [uploads] = top["jobs"], top["uploads"]
        assert row["wait_seconds_per_second"] == row["write_wait_seconds_per_second"] > 0
        assert (row["written_bytes"], uploads["pending_changes"]) == (1000, 1)
        assert uploads["oldest_pending_ms"] > 1500
        data.s3.heal()
        report = job.communicate(b"\n")[1].decode()
    assert seconds("writers waited", report) > 3
    assert "the mount has uploaded 1000 B, at" in report
    assert f"would help most, on {data.path}: use `write: back`" in report.splitlines()[-1]


def test_saves_that_wait_for_room_are_told_to_get_more(writable):
    data = writable(size="40MiB")
    data.s3.inject(Fault.STALL, kind="PUT")
    with saving(data, 12, 4 * MiB) as job:
        wait_until(lambda: data.counter("room_wait_us") > 3_000_000, "a save to wait for room")
        assert " saving " in data.daemon.accel("top", "--interval", "1500ms").stdout
        data.s3.heal()
        report = job.communicate(b"\n")[1].decode()
    assert "make the first disk under `cache.disks` larger" in report.splitlines()[-1]


def test_a_job_that_does_not_wait_gets_no_advice(data):
    data.daemon.accel("warm", data.path, check=True)
    report = report_of(data, "import sys; open(sys.argv[1]).read()", data.path / "readme")
    assert ": read 1 file, 6 B, in" in report
    assert "would help" not in report


def test_a_mapping_is_not_a_read_and_its_wait_is_one_wait(mount):
    size = 160 * MiB  # more than one request asks for
    rules = [{"path": "tokens", "mmap": "eager"}]
    data = mount({"memory": "512MiB"}, rules, files={"tokens": bytes(size)}, bandwidth="100MB/s")
    code = "import mmap, os, sys; mmap.mmap(os.open(sys.argv[1], 0), 0, prot=mmap.PROT_READ)[0]"
    report = report_of(data, code, data.path / "tokens")
    assert "read 1 file, 0 B, and mapped 160.0 MiB, in" in report
    assert data.counter("mapped_bytes") == size
    status = json.loads(data.daemon.accel("top", "--json", "--interval", "1ms").stdout)
    assert status["jobs"][0]["longest_wait_us"] >= 0.9 * status["jobs"][0]["data_wait_us"] - 200_000
    assert "accel warm" in report.splitlines()[-1]


def test_a_job_hears_of_a_refused_upload_while_it_sleeps(writable):
    data = writable()
    data.s3.inject(Fault.DENY, kind="PUT")
    with saving(data, 0, 0) as other, saving(data, 1, 10) as job:
        assert read_line(job) == "saved"
        assert select.select([job.stderr], [], [], PATIENCE)[0]
        line = job.stderr.readline().decode()
        assert f"{data.path}: cannot upload 0.pt" in line and "AccessDenied" in line
        doctor = data.daemon.accel("doctor")
        assert doctor.returncode == 1
        assert re.search(r"failed +write .* 1 upload failed.*0\.pt.*AccessDenied", doctor.stdout)
        data.s3.heal()
        assert b"cannot upload" not in job.communicate(b"\n")[1] + other.communicate(b"\n")[1]


def test_a_job_with_the_library_alone_hears_of_it_at_its_next_save(writable):
    data = writable()
    data.s3.inject(Fault.DENY, kind="PUT")
    job = {"ACCEL_JOB": "1" * 16}
    data.run(["sh", "-c", f"echo 1 > {data.path}/first"], env=job)
    wait_until(lambda: data.counter("failed_uploads"), "the upload to fail")
    code = "import sys; open(sys.argv[1], 'w').close()"
    said = [data.run(python_argv(code, data.path / name), env=job).stderr for name in "ab"]
    assert "cannot upload first" in said[0] and said[1] == ""
    data.s3.heal()
    data.daemon.accel("flush", check=True)


@pytest.mark.parametrize(
    ("refused", "line"),
    [
        (None, "ok +write .* can be written"),
        ("PUT", "failed +write .* cannot be written: .*AccessDenied"),
        ("DELETE", r"warning +write .* so \.accel-doctor-\w+ is left there"),
    ],
)
def test_doctor_tries_a_write_before_any_job_has(writable, refused, line):
    data = writable(files={"file": b"1"})
    if refused:
        data.s3.inject(Fault.DENY, kind=refused)
    doctor = data.daemon.accel("doctor")
    assert re.search(line, doctor.stdout), doctor.stdout
    assert doctor.returncode == (refused == "PUT")
    assert len(list(data.origin.iterdir())) == 1 + (refused == "DELETE")


def test_flush_gives_up_at_its_timeout_and_the_upload_goes_on(writable):
    data = writable()
    data.s3.inject(Fault.STALL, kind="PUT")
    data.run(["sh", "-c", f"echo 1 > {data.path}/file"])
    result = data.daemon.accel("flush", "--timeout", "200ms")
    assert result.returncode == 1 and "the time is up" in result.stderr
    with Terminal([ACCEL, "flush"], data.daemon.command_env) as terminal:
        terminal.expect(" of 2 B")
        data.s3.heal()
        assert terminal.finish() == 0
    assert (data.origin / "file").read_text() == "1\n"


def test_a_read_only_mount_says_once_how_to_make_it_writable(mount):
    data = mount(files={"module.py": b""})
    code = """
        import os, sys
        sys.path.insert(0, sys.argv[1]); sys.dont_write_bytecode = False
        import module
        assert not os.access(sys.argv[1], os.W_OK)
        print("asked", file=sys.stderr, flush=True)
        for change in (lambda path: open(path, "w")), os.mkdir:
            try:
                change(sys.argv[1] + "/new")
            except OSError as error:
                print(error.strerror)
    """
    result = data.run(python_argv(code, data.path))
    assert result.stdout == "Read-only file system\n" * 2
    asked, hint = result.stderr.splitlines()
    assert asked == "asked"
    assert hint.startswith(
        f"accel: {data.path}/new: the mount {data.path} is read-only; give it write=back"
    )
