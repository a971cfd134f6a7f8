"""inotify reports this node's changes to a mount as it would on a local disk."""

import shutil
import sys
import textwrap

import pytest

from harness.mount import python_argv
from harness.process import clean_environment, run

FILES = {"old": b"1", "gone": b"2", "dir/inner": b"3", "other/far": b"4"}
WATCHER = """
    import ctypes, errno, os, select, struct, subprocess, sys
    os.chdir(sys.argv[1])
    libc = ctypes.CDLL(None, use_errno=True)
    events = libc.inotify_init()
    MODIFY, ONLY_DIRECTORY, CHANGES = 0x2, 0x1000000, 0xFCC
    def watch(path, mask=CHANGES):
        number = libc.inotify_add_watch(events, path.encode(), mask)
        return number if number >= 0 else errno.errorcode[ctypes.get_errno()]
    def take(seconds=0):
        found, cookies = [], {0: 0}
        while select.select([events], [], [], 0 if found else seconds)[0]:
            data = os.read(events, 65536)
            while data:
                number, mask, cookie, size = struct.unpack_from("iIII", data)
                name, data = data[16 : 16 + size].rstrip(b"\\0").decode(), data[16 + size :]
                found.append((number, hex(mask), cookies.setdefault(cookie, len(cookies)), name))
        return found
"""
CHANGES = """
    print(watch("."), watch("dir"), watch("old"))
    print(watch("missing"), watch("old", ONLY_DIRECTORY | 2))
    for script in sys.argv[2:]:
        subprocess.run(script, shell=True, check=True)
        os.mkdir("other/fence"), os.rmdir("other/fence")  # they are answered after earlier events
        print(script, take())
"""
SCRIPTS = [
    "echo a > new",
    "echo b >> old",
    "chmod 600 new",
    "mv new dir/moved",
    "rm gone",
    "mkdir sub; echo c > sub/unseen",
    "mv other/far near; mv dir/inner other/",
    "ln -s old link",
    "mv old older",
    "mv dir folder; echo d > folder/later",
    "rm older",
    "rm folder/later folder/moved; rmdir folder",
]


@pytest.mark.parametrize("mode", ["back", "local"])
def test_other_processes_raise_the_events_of_a_local_disk(output, tmp_path, mode):
    out = output(mode, files=FILES)
    local = shutil.copytree(out.origin, tmp_path / "local")
    expected = run(python_argv(WATCHER + CHANGES, local, *SCRIPTS), clean_environment()).stdout
    assert out.python(WATCHER + CHANGES, out.path, *SCRIPTS).splitlines() == expected.splitlines()


def test_an_open_log_is_reported_as_it_grows_and_after_a_restart(output):
    out = output("back")
    code = """
        watch(".", MODIFY)
        with open("log", "ab", buffering=0) as log:
            log.write(b"1")
            pause(take(20)[0])
            take()
            log.write(b"2")
            print(take(20)[0])
    """
    with out.started(textwrap.dedent(WATCHER) + textwrap.dedent(code)) as program:
        assert program.said == "(1, '0x2', 0, 'log')"
        out.daemon.kill()
        out.daemon.start()
        assert program.finish() == "(1, '0x2', 0, 'log')"


def test_a_reader_follows_a_file_that_leaves_staging_between_appends(output):
    out = output("back", metadata_ttl="1s")
    code = """
        def append(text):
            with open("events", "ab") as file:
                file.write(text)
        append(b"1")
        reader = open("events", "rb", buffering=0)
        append(b"2")
        pause(reader.read())
        append(b"3")
        pause()
        print(reader.read())
    """
    with out.started(code) as program:
        assert program.said == "b'12'"
        out.retire()
        program.go_on()
        out.retire()
        assert program.finish() == "b'3'"


def test_a_clone_fails_so_that_tools_copy(output):
    out = output("back", files={"old": b"x" * 8192})
    printed = out.code(f"""
        import fcntl, struct
        CLONE, CLONE_RANGE = 0x40049409, 0x4020940D
        old, new = os.open("old", os.O_RDONLY), os.open("new", os.O_RDWR | os.O_CREAT)
        local = os.open("{sys.executable}", os.O_RDONLY)
        scratch = os.open("{out.tier.parent}/scratch", os.O_WRONLY | os.O_CREAT)
        across = [(new, local), (scratch, old), (scratch, new)]
        for to, source in [(new, old), (new, new), *across, (new, 99)]:
            whole = error_of(fcntl.ioctl, to, CLONE, source)
            part = error_of(fcntl.ioctl, to, CLONE_RANGE, struct.pack("qQQQ", source, 0, 4096, 0))
            print(whole if whole == part else (whole, part))
    """)
    assert printed.split() == ["ENOTSUP"] * 2 + ["EXDEV"] * 3 + ["EBADF"]
