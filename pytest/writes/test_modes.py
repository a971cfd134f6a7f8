"""A mode that shows is enforced through the library, as on a local disk."""

import shutil
import sys

import pytest
from outputs import PROGRAMS
from users import ALICE, BOB, User

from harness.process import clean_environment, run

pytestmark = pytest.mark.root

TREE = """
umask 022; mkdir closed unlisted unsearchable sticky
for f in open private group none drop {closed,unlisted,unsearchable,sticky}/f
do echo "in $f" > $f; done
seq 700000 > large; cp /bin/echo echo; cp echo closed/echo; cp echo not-a-program
ln -s f closed/link; ln -s f unsearchable/link; chown -hR 1234:4321 *
chmod 600 private large; chmod 644 unsearchable; chmod 622 drop
chmod 640 group; chmod 0 none; chmod 644 not-a-program
chmod 700 closed echo; chmod 711 unlisted; chmod 1777 sticky; chmod 666 sticky/f
"""


def test_each_user_gets_what_a_local_disk_gives(public, output):
    out, local = output("back", access={"mode": "0777"}, under=public), public / "local"
    local.mkdir()
    run(["bash", "-ec", TREE], clean_environment(), cwd=local)
    out.shell(TREE)
    program, env = (
        [sys.executable, PROGRAMS / "as_another.py"],
        {"LD_PRELOAD": f"{public}/libaccel.so"},
    )
    expected = {
        uid: run([*program, local, uid], clean_environment()).stdout for uid in (1236, 1235, 1234)
    }
    assert "read private EACCES" in expected[1235] and "read private b'in priv" in expected[1234]

    def check():
        for uid, lines in expected.items():
            assert (
                out.run([*program, out.path, uid], env=env).stdout.splitlines()
                == lines.splitlines()
            )

    check()
    out.retire()
    check()
    out.daemon.stop()
    shutil.rmtree(out.tier)
    out.daemon.lose_run_dir()
    out.daemon.start()
    check()


@pytest.mark.namespaces
@pytest.mark.parametrize("inside", ["--map-root-user", "--map-user=77"])
def test_a_user_namespace_neither_gains_nor_loses_rights(public, output, inside):
    out = output("back", access={"mode": "0777"}, under=public)
    out.shell("umask 077; echo secret > f; chown 1234 f")
    out.retire()
    script = f"unshare {inside} sh -c 'test -r $OUT/f && echo may; cat $OUT/f'"
    assert User(out, public, ALICE).does(script) == "may\nsecret\n"
    stranger = User(out, public, BOB).run(script)
    assert stranger.stdout == "" and "Permission denied" in stranger.stderr


def test_the_only_user_of_a_mount_is_held_to_modes_too(public, output):
    out = output(
        "back", files={"d/old": b"1"}, access={"owner": 1234, "mode": "0700"}, under=public
    )
    printed = out.code("""
        os.setuid(1234)
        Path("d/new").write_text("2"), Path("f").write_text("3")
        os.chmod("d", 0o600), os.chmod("f", 0o200)
        print(*[error_of(open, name) for name in ("d/old", "d/new", "f")], error_of(os.chdir, "d"))
        os.chmod("d", 0o700)
        print(Path("d/old").read_text(), error_of(os.execv, "f", ["f"]))
    """)
    assert printed == "EACCES EACCES EACCES EACCES\n1 EACCES\n"


@pytest.mark.parametrize(
    "change",
    ["os.write(fd, b'x')", "os.ftruncate(fd, 1)", "os.open('f', os.O_WRONLY | os.O_TRUNC)"],
)
def test_a_write_clears_setuid(public, output, change):
    out = output("back", access={"mode": "0777"}, under=public)
    printed = out.code(f"""
        os.setuid(1234)
        fd = os.open("f", os.O_WRONLY | os.O_CREAT)
        os.write(fd, b"first")
        os.fchmod(fd, 0o6755)
        before = os.stat("f").st_mode
        {change}
        print(oct(before), oct(os.stat("f").st_mode))
    """)
    assert printed == "0o106755 0o100755\n"


def test_inode_numbers_last_through_staging_upload_rename_and_restart(output):
    out = output("back", files={"old": b"1", "d/old": b"2"})
    numbers = """
        names = sorted(Path().rglob("*"), key=lambda path: path.name)
        for path in names:
            (entry,) = [each for each in os.scandir(path.parent) if each.name == path.name]
            opened = os.fstat(os.open(path, os.O_PATH | os.O_NOFOLLOW))
            assert entry.inode() == opened.st_ino == path.lstat().st_ino, path
        print(sorted(path.lstat().st_ino for path in names))
    """
    out.shell("mkdir e; echo 3 > e/new; ln -s old link; echo 4 >> old")
    first = out.code(numbers)
    out.retire()
    assert out.code(numbers) == first
    out.shell("mv e e2; mv d/old d/older; mv link link2")
    assert out.code(numbers) == first
    out.retire()
    out.daemon.stop()
    out.daemon.start()
    assert out.code(numbers) == first
