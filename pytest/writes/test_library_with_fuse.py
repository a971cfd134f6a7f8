"""What the library keeps for itself, and what it leaves to the kernel, on a mount with `fuse`."""

import textwrap

import pytest
from outputs import BARE

from harness.process import clean_environment, run

pytestmark = pytest.mark.fuse

FILES = {"a": b"first", "d/b": b"second"}
RUST_TOOLS = "/usr/lib/cargo/bin/coreutils"
WRITES = ["off", "back"]
BARE_READ = """
import ctypes
def bare_read(fd):
    buffer = ctypes.create_string_buffer(9)
    ctypes.CDLL("libc.so.6").read(fd, buffer, 9)
    return buffer.value
"""


@pytest.fixture(autouse=True)
def known_leaks(tmp_path, monkeypatch):
    """libfuse loses a few bytes at each mount, which a sanitized daemon would report."""
    (tmp_path / "leaks").write_text("leak:libfuse3.so\n")
    monkeypatch.setenv("LSAN_OPTIONS", f"suppressions={tmp_path}/leaks:print_suppressions=0")


@pytest.mark.parametrize("write", WRITES)
def test_a_hit_still_needs_no_daemon(output, write):
    out = output(write, files=FILES, fuse=True, metadata_ttl="never", timeout="2s")
    argv = ["cat", out.path / "a", out.path / "d/b"]
    assert out.run(argv).stdout == "firstsecond"
    with out.daemon.paused():
        assert out.run(argv, timeout=10).stdout == "firstsecond"


def test_both_ways_in_show_the_same_files(output):
    out = output("back", files=FILES, fuse=True)
    out.shell("echo new > d/c; ln -s a link; mkdir e")
    script = f"cd {out.path}; stat -c '%n %d %i %f %s' a d d/b d/c link e - < d/c; pwd -P"
    assert out.shell(script).stdout == run(["bash", "-ec", script], clean_environment()).stdout


@pytest.mark.parametrize("write", WRITES)
def test_what_slips_past_the_library_works(output, write):
    out = output(write, files=FILES, fuse=True)
    code = """
        os.chdir("d")
        print(bare_read(bare("openat", HERE, b"b", 0)), os.path.lexists("/proc/self/fd/1023"))
        fd = os.open("../a", os.O_RDONLY)
        os.read(fd, 2)
        print(os.path.lexists("/proc/self/fd/1023"), flush=True)
        without = {**os.environ, "ACCEL_DISABLE": "1"}
        subprocess.run(["bash", "-c", f"cat <&{fd}; cat b"], pass_fds=[fd], env=without)
    """
    printed = out.code(BARE_READ + textwrap.dedent(BARE) + textwrap.dedent(code))
    assert printed == "b'second' False\nFalse\nrstsecond"


def test_a_ring_is_allowed_and_gets_real_descriptors(output):
    code = """
        before = os.open("a", os.O_RDONLY)
        os.read(before, 2)
        parameters = ctypes.create_string_buffer(120)
        ring = ctypes.CDLL(None).syscall(425, 4, parameters)
        direct = ctypes.CDLL("libc.so.6").syscall(425, 4, ctypes.create_string_buffer(120))
        print((ring > 0) == (direct > 0), bare_read(before), bare_read(os.open("d/b", os.O_RDONLY)))
    """
    out = output("back", files=FILES, fuse=True)
    assert out.code(BARE_READ + textwrap.dedent(code)) == "True b'rst' b'second'\n"


@pytest.mark.parametrize(("head", "is_served"), [("head", True), (f"{RUST_TOOLS}/head", False)])
def test_a_rust_program_gets_real_descriptors(output, tmp_path, head, is_served):
    out, trace = output("off", files=FILES, fuse=True), tmp_path / "trace"
    script = f"{head} -c 9 a; {head} -c 9 < d/b"
    assert out.shell(script, env={"ACCEL_TRACE": str(trace)}).stdout == "firstsecond"
    assert [f"read {out.path}/{name} =" in trace.read_text() for name in FILES] == [is_served] * 2


@pytest.mark.parametrize(("write", "redirection"), [("off", "<"), ("back", "<"), ("back", ">>")])
def test_a_lock_holds_across_the_two_ways_in(output, write, redirection):
    out = output(write, files=FILES, fuse=True)
    other = "env -u LD_PRELOAD ACCEL_DISABLE=1 flock -n a echo free || echo held"
    script = f"exec 9{redirection} a; flock 9; ({other}) 9<&-; exec 9<&-; {other}"
    assert out.shell(script).stdout == "held\nfree\n"


def test_a_program_runs_from_its_own_path(output):
    out = output("back", fuse=True)
    script = "cp /bin/readlink tool; ln -s tool link; ACCEL_DISABLE=1 ./link /proc/self/exe"
    assert out.shell(script).stdout == f"{out.path}/tool\n"
