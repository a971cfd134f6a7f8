"""On a shared mount, the modes that show bind each change, with the library and without."""

import os
import subprocess

import pytest
from outputs import BARE, MODES
from users import ALICE, BOB, CAROL, TEAM, User

from harness.process import wait_until

pytestmark = pytest.mark.root


@pytest.fixture
def shared(public, output):
    def make(mode="back", access=None, **options):
        out = output(mode, access=access or {"mode": "0777"}, under=public, **options)
        return out, User(out, public, ALICE, (TEAM,)), User(out, public, BOB, (TEAM,))

    return make


def what_shows_to(user, out):
    """Every name, link and byte that the user can get at below the tier and the run directory.

    Root lists the paths, so a name that merely cannot be guessed protects nothing.
    """
    paths = [
        os.path.join(above, name)
        for top in (out.tier, out.daemon.run_dir)
        for above, directories, files in os.walk(top)
        for name in directories + files
    ]
    code = """if 1:
        import contextlib, os, sys
        def read(path):
            with open(path, "rb", buffering=0) as file:
                while True:
                    file.seek(file.tell(), os.SEEK_DATA)
                    print(file.read(1 << 20).replace(bytes(1), b""))
        for path in sys.argv[1:]:
            for look in read, os.listdir, os.readlink:
                with contextlib.suppress(OSError):
                    print(look(path))
    """
    argv = ["/usr/bin/python3", "-c", code, *paths]
    options = {"user": user.uid, "group": user.uid, "extra_groups": list(user.groups)}
    return subprocess.run(argv, capture_output=True, text=True, check=True, **options).stdout


@pytest.mark.parametrize("mode", MODES)
def test_changes_need_the_rights_that_a_disk_asks_for(shared, mode):
    out, alice, bob = shared(mode)
    alice.does("""
        mkdir -m 700 closed; mkdir open open/sub; mkdir -m 1777 tmp; mkdir -m 777 all all/d
        for d in closed open tmp all; do echo a > $d/f; ln -s f $d/l; done; mkdir all/own
    """)
    refused = [
        *("echo > closed/new", "rm closed/f", "rm closed/none", "mkdir closed/f", "touch closed/f"),
        *("echo >> open/f", "echo > open/new", "rm -f open/f", "ln -s x open/x", "rmdir open/sub"),
        *("mv open/f x", "mv all/f open/x", "chmod 666 open/f", "touch open/f"),
        "touch -hd @1 open/l",
        *("rm -f tmp/f", "rm tmp/l", "mv tmp/f x", "mv -f all/f tmp/f", "mv all/own all/d/x"),
    ]
    for _ in "staged", "retired":
        assert [change for change in refused if not bob.is_refused(change)] == []
        out.retire()
    bob.does("echo b > tmp/b; mv tmp/b tmp/c; rm -f all/f all/l; mv all/own all/other")
    assert alice.does("cat closed/f open/f tmp/f; rm -f tmp/c") == "a\na\na\n"


def test_a_fresh_node_refuses_a_blind_replace_of_a_private_file(shared):
    out, alice, _ = shared()
    alice.does("umask 077; echo secret > f; mkdir d")
    out.flush()
    _, alice, bob = shared(source=f"s3://{out.bucket}/{out.prefix}")
    assert bob.is_refused("echo > f")
    assert bob.is_refused("echo > d/new")
    assert alice.does("cat f; echo anew > f; stat -c %a f") == "secret\n600\n"


def test_a_setgid_directory_passes_its_group_on(shared):
    _, alice, bob = shared()
    alice.does(f"mkdir d; chgrp {TEAM} d; chmod 2775 d")
    printed = bob.does("mkdir d/e; echo > d/e/f; ln -s f d/l; stat -c '%a %u %g' d/e d/e/f d/l")
    assert printed.splitlines() == [f"{mode} {BOB} {TEAM}" for mode in (2755, 644, 777)]


@pytest.mark.parametrize("write", ["echo x >> f", ": > f", "truncate -s 1 f", "sh -c 'echo' 1<> f"])
def test_a_write_clears_setuid_and_setgid(shared, write):
    out, alice, bob = shared()
    alice.does("echo old > f; chmod 6777 f")
    assert bob.does(f"stat -c %a f; {write}; stat -c %a f") == "6777\n777\n"
    out.shell(f"chmod 6777 f; {write}")
    out.flush()
    assert out.shell("stat -c %a f").stdout == "6777\n"


def test_a_setuid_bit_outlasts_the_writes_before_it(shared):
    _, alice, _ = shared()
    assert alice.does("echo x > a; chmod 4755 a; cp -p a b; stat -c %a b") == "4755\n"


def test_whoever_creates_a_file_may_write_to_it_whatever_its_mode(shared):
    out, alice, _ = shared()
    assert alice.does("umask 777; echo x > f; stat -c '%a %s' f") == "0 2\n"
    assert alice.is_refused("cat f")
    assert alice.is_refused("echo >> f")
    wait_until(lambda: not list(out.staging_dir.glob("users/*/*")), "the grant to end")


@pytest.mark.parametrize("mode", ["back", "local"])
def test_the_real_files_give_away_no_byte_and_no_name(shared, public, mode):
    out, alice, bob = shared(mode)
    alice.does(f"""
        echo for-all > public; echo for-team > team; chgrp {TEAM} team; chmod 640 team
        (umask 077; echo secret-1 > private); echo secret-2 > later; chmod 600 later
        mkdir d; echo secret-3 > d/secret-name; ln -s secret-target d/l; chmod 700 d
    """)
    held = f"""
        os.setuid({ALICE})
        with open("d/open", "w") as f:
            f.write("secret-4"); f.flush(); pause()
    """
    with out.started(held):
        seen = what_shows_to(bob, out)
        assert ("for-all" in seen, "for-team" in seen, "secret" in seen) == (True, True, False)
        assert "for-team" not in what_shows_to(User(out, public, CAROL), out)
    out.retire()
    seen = what_shows_to(bob, out)
    assert ("for-all" in seen, "secret" in seen) == (True, False)


def test_the_upper_tree_cannot_be_changed_by_hand(shared):
    out, alice, bob = shared()
    alice.does("mkdir d; mkdir -m 1777 tmp; echo a > d/f; echo a > tmp/f; echo a > f")
    by_hand = ["rm -f d/f", "mv d/f x", "echo > d/x", "rm -f tmp/f", "mv -f f tmp/f", "echo >> f"]
    assert [change for change in by_hand if not bob.is_refused(change, library=False)] == []
    assert {name for name, data in out.stored().items() if data == b"a\n"} == {"d/f", "tmp/f", "f"}


def test_a_reader_of_the_mount_cannot_write_to_a_file_that_all_may(shared, public):
    out, alice, bob = shared(access={"group": TEAM, "mode": "0775"})
    alice.does("umask 0; mkdir d; echo a > d/f")
    bob.does("echo b >> d/f")
    carol = User(out, public, CAROL)
    assert carol.does("cat d/f", library=False) == "a\nb\n"
    for change in "echo >> d/f", "rm -f d/f", "mkdir d/e":
        assert carol.is_refused(change, library=False), change


def test_a_user_still_renames_a_save_without_libc(shared):
    out, alice, _ = shared(access={"group": TEAM, "mode": "0770"})
    alice.does("mkdir d; echo old > d/model")
    code = f"""
    os.setgroups([{TEAM}]); os.setuid({ALICE})
    with open("d/tmp", "w") as f:
        f.write("new")
        print(bare("renameat", HERE, top + b"/d/tmp", HERE, top + b"/d/model"))
    """
    assert out.code(BARE + code) == "0\n"
    assert out.stored()["d/model"] == b"new"


def test_a_descriptor_keeps_its_rights_when_the_user_changes(shared):
    out, alice, _ = shared("through")
    code = f"""
        log = open("log", "w")
        if not os.fork():
            os.setuid({BOB}); log.write("forked\\n"); log.flush(); os.fsync(log.fileno())
            os._exit(0)
        assert os.wait()[1] == 0
        subprocess.run(["dd", "status=none", "conv=fsync"], input=b"started\\n", stdout=log,
                       user={BOB}, check=True)
        log.close()
    """
    out.code(code, env={"LD_PRELOAD": str(alice.public / "libaccel.so")})
    assert out.get("log") == b"forked\nstarted\n"


def test_a_user_who_may_not_write_cannot_publish_anothers_save(shared):
    out, alice, _ = shared("through")
    code = "f = open('save', 'w'); f.write('half'); f.flush(); pause(); f.write(' and half')"
    with out.started(code + "; f.close()") as writer, (out.upper / "save").open("a") as handed:
        env = {**out.env, "LD_PRELOAD": str(alice.public / "libaccel.so")}
        sync = ["/usr/bin/python3", "-c", "import os; os.fsync(1)"]
        result = subprocess.run(
            sync, stdout=handed, stderr=subprocess.PIPE, env=env, user=BOB, check=False
        )
        assert (b"PermissionError" in result.stderr, out.get("save")) == (True, None)
        handed.close()
        writer.finish()
    assert out.stored() == {"save": b"half and half"}
