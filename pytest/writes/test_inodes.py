"""A file keeps its inode number, and no two files have the same one."""

import shutil

import pytest
from outputs import MODES

from harness.process import wait_until

NUMBERS = """
    def walk(top):
        for entry in os.scandir(top):
            assert entry.inode() == os.lstat(entry.path).st_ino, entry.path
            yield entry.path[2:], entry.inode()
            if entry.is_dir(follow_symlinks=False):
                yield from walk(entry.path)
    for name, number in walk("."):
        print(name, number)
"""


def numbers(out):
    return dict(line.split() for line in out.code(NUMBERS).splitlines())


@pytest.mark.parametrize("mode", MODES)
def test_numbers_last_through_upload_rename_and_restart(output, mode):
    out = output(mode, files={"old": b"old", "kept": b"kept"})
    out.shell("mkdir d; echo a > d/f; ln -s f d/l; echo b > g")
    first = numbers(out)
    out.retire()
    assert numbers(out) == first
    out.shell("echo more >> kept; echo anew > g; mv old new; mv d e")
    renamed = {"old": "new", "d": "e", "d/f": "e/f", "d/l": "e/l"}
    expected = {renamed.get(name, name): number for name, number in first.items()}
    assert numbers(out) == expected
    out.retire()
    out.daemon.kill()
    out.daemon.start()
    assert numbers(out) == expected


def test_a_new_file_has_the_number_that_a_fresh_node_shows(output):
    out = output("back")
    out.shell("mkdir d; echo a > d/f")
    first = numbers(out)
    out.daemon.stop()
    shutil.rmtree(out.tier)
    out.daemon.lose_run_dir()
    out.daemon.start()
    assert numbers(out) == first


def test_the_next_file_of_a_name_gets_another_number(output):
    out = output("back")
    printed = out.code("""
        files = []
        for step in lambda: os.rename("log", "log.1"), lambda: os.unlink("log"), lambda: None:
            files.append(open("log", "w")); step()
        print(len({os.fstat(file.fileno()).st_ino for file in files}))
    """)
    assert printed == "3\n"


def test_a_renamed_file_gives_its_number_back_to_an_object_of_its_old_name(output):
    out = output("back", files={"a": b"1"}, metadata_ttl="1s")
    out.shell("mv a b")
    out.retire()
    out.s3.put(out.bucket, f"{out.prefix}/a", b"2")
    distinct = "stat -c %i a b 2> /dev/null | sort -u | wc -l"
    wait_until(lambda: out.shell(distinct).stdout == "2\n", "two numbers")
