"""A writable kernel mount, alone and beside the library."""

import os
import shutil
import signal
import stat
import subprocess

import pytest
from kernel import MIB, as_user, fails_with

from harness.daemon import REPOSITORY
from harness.mount import python_argv
from harness.process import wait_until

pytestmark = [pytest.mark.root, pytest.mark.fuse]


def test_close_waits_for_the_upload_and_a_duplicate_publishes_nothing(mounted):
    mount = mounted({"a": b"old"}, write="through")
    with (mount.path / "a").open("wb", buffering=0) as file:
        file.write(b"first")
        os.close(os.dup(file.fileno()))
        subprocess.run(["true"], pass_fds=[file.fileno()], check=True)
        assert mount.get("a") == b"old"
        file.write(bytes(3 * MIB))
    assert mount.get("a") == b"first" + bytes(3 * MIB)
    for shell in ("bash", "dash"):
        mount.shell("{ echo one; /bin/echo two; } > a; touch $$.empty", shell=shell)
        assert mount.get("a") == b"one\ntwo\n"
    assert len(mount.stored()) == 3
    assert sum(commit.key == "prefix/a" for commit in mount.s3.commits) == 3


def test_links_times_and_unnamed_files(mounted):
    mount = mounted(write="back")
    mount.shell("mkdir d; echo a > d/a; ln -s d latest; touch -d @5 d/a; fallocate -l 9 d/a")
    assert (mount.path / "latest/a").read_bytes() == b"a\n" + bytes(7)
    assert mount.run(["readlink", mount.path / "latest"]).stdout == "d\n"
    with fails_with("EPERM"):
        os.link(mount.path / "d/a", mount.path / "b")
    with fails_with("EPERM"):
        os.mkfifo(mount.path / "b")
    with open(os.open(mount.path, os.O_TMPFILE | os.O_RDWR, 0o640), "wb", buffering=0) as file:
        file.write(b"whole")
        name = f"/proc/self/fd/{file.fileno()}"
        with open(name, "rb") as again:
            assert again.read() == b"whole"
        os.link(name, mount.path / "named", src_dir_fd=file.fileno(), follow_symlinks=True)
    assert stat.S_IMODE((mount.path / "named").stat().st_mode) == 0o640
    assert mount.stored() == {
        "d/a": b"a\n" + bytes(7),
        "latest.rclonelink": b"d",
        "named": b"whole",
    }


@pytest.mark.parametrize("mode", ["r+b", "a+b"])
def test_what_a_mapping_writes_is_published(mounted, mode):
    mount = mounted({"a": bytes(9000)}, write="through")
    with mount.talking(preloaded=False) as kernel:
        kernel(f"(m := mmap.mmap((f := open('a', '{mode}')).fileno(), 0)), f.close()")
        assert kernel("m.seek(5000), m.write(b'new'), m.close()") == "(None, 3, None)"
        assert mount.get("a") == bytes(5000) + b"new" + bytes(3997)


@pytest.mark.parametrize("writes_by_library", [True, False])
def test_each_way_in_sees_the_other_at_once(mounted, writes_by_library):
    mount = mounted({"d/a": b"0000", "b": b"object"}, write="back", metadata_ttl="never")
    with (
        mount.talking(preloaded=writes_by_library) as writer,
        mount.talking(preloaded=not writes_by_library) as reader,
    ):
        reader("(r := os.open('d/a', 0)), os.read(r, 9), (b := os.open('b', 0)), os.read(b, 1)")
        writer("(w := os.open('d/a', os.O_WRONLY))")
        for number in range(1000, 1300):
            writer(f"os.pwrite(w, b'{number}', 0)")
            assert reader("os.pread(r, 9, 0)") == f"b'{number}'"
        writer("os.pwrite(w, b'longer', 0), os.close(w), os.chmod('d/a', 0o600)")
        assert reader("os.fstat(r).st_size, os.stat('d/a').st_mode & 0o777") == "(6, 384)"

        writer("open('b', 'w').write('another')")
        assert reader("open('b').read(), os.pread(b, 9, 0)") == "('another', b'object')"

        writer("os.rename('d', 'e'), os.mkdir('d'), os.unlink('b')")
        assert reader("os.listdir('d'), os.listdir('e'), os.path.exists('b')") == (
            "([], ['a'], False)"
        )
        writer("os.rmdir('d')")
        assert reader("os.stat('d')") == "ENOENT"


def test_a_directory_that_the_source_has_lost_goes_at_a_refresh(mounted):
    mount = mounted({"d/e/a": b"a"}, write="back", metadata_ttl="never")
    assert (mount.path / "d/e/a").exists()
    shutil.rmtree(mount.origin / "d")
    mount.put("d", b"a file now")
    mount.daemon.accel("refresh", mount.path, check=True)
    assert (mount.path / "d").read_bytes() == b"a file now"


def test_a_working_directory_follows_the_librarys_rename(mounted):
    mount = mounted({"d/a": b"a"}, write="back")
    with mount.talking(preloaded=False) as kernel:
        kernel("os.chdir('d')")
        mount.run(["sh", "-c", 'mkdir "$0/x" && mv "$0/d" "$0/x/e"', mount.path])
        assert kernel("open('a').read()") == "'a'"


def test_a_reader_keeps_its_version_when_the_kernel_truncates(mounted):
    mount = mounted({"a": b"old" * MIB}, write="back")
    with (mount.path / "a").open("rb", buffering=0) as reader:
        assert reader.read(3) == b"old"
        (mount.path / "a").write_bytes(b"new" * MIB)
        assert reader.read() == b"old" * (MIB - 1)
    assert (mount.path / "a").read_bytes() == b"new" * MIB


def test_a_name_that_is_replaced_again_and_again_always_opens(mounted):
    mount = mounted({"a": b"0" * 100}, write="local")
    code = """
        import os, sys
        for number in range(1, 100):
            with open(sys.argv[1] + ".new", "w") as file:
                file.write(str(number % 10) * (100 + number))
            os.rename(sys.argv[1] + ".new", sys.argv[1])
    """
    for env in (mount.env, mount.daemon.command_env):
        with subprocess.Popen(python_argv(code, mount.path / "a"), env=env) as writer:
            while writer.poll() is None:
                text = (mount.path / "a").read_text()
                assert text == str(len(text) % 10) * len(text)
        assert writer.returncode == 0


LOCKS = {
    "flock": "fcntl.flock(f, fcntl.LOCK_{} | fcntl.LOCK_NB)",
    "fcntl": "fcntl.lockf(f, fcntl.LOCK_{} | fcntl.LOCK_NB, 10, 5)",
}


@pytest.mark.parametrize("kind", LOCKS)
def test_locks_meet_among_all_ways_in(mounted, kind):
    mount = mounted({f"{n}": b"object" for n in range(3)}, write="back")
    shared, exclusive = LOCKS[kind].format("SH"), LOCKS[kind].format("EX")
    for name, (first, second) in enumerate([(True, False), (False, True), (False, False)]):
        with mount.talking(preloaded=first) as one, mount.talking(preloaded=second) as other:
            one(f"(f := os.open('{name}', os.O_RDONLY))")
            assert one(shared) == "None"
            other(f"(f := os.open('{name}', os.O_WRONLY))")
            assert other(exclusive) == "EAGAIN"
            one("os.close(f)")
            assert other(exclusive.replace(" | fcntl.LOCK_NB", "")) == "None"
            one(f"(f := os.open('{name}', os.O_RDONLY))")
            assert one(shared) == "EAGAIN"
            other.process.kill()
            assert one(shared.replace(" | fcntl.LOCK_NB", "")) == "None"


def test_a_signal_ends_the_wait_for_a_lock(mounted):
    mount = mounted(write="back")
    assert mount.shell("flock a flock -w 0.2 a true", check=False).returncode == 1


def test_sqlite_with_a_shared_log_counts_every_write(mounted):
    mount = mounted(write="back")
    code = """
        import sqlite3, sys
        db = sqlite3.connect(sys.argv[1], timeout=50, isolation_level=None)
        for statement in sys.argv[2:]:
            rows = db.execute(statement).fetchall()
        print(rows)
    """
    argv = python_argv(code, mount.path / "db")
    mount.plain([*argv, "pragma journal_mode=wal", "create table t as select 0 as n"])
    updates = [*argv, "pragma synchronous=off", *["update t set n = n + 1"] * 25]
    writers = [subprocess.Popen(updates, env=env) for env in [mount.env, None] * 2]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert mount.run([*argv, "select n from t"]).stdout == "[(100,)]\n"


@pytest.mark.parametrize(
    ("name", "mode", "expected"),
    [
        ("old", "w", {"old": b"old", ".old.partial": b"new"}),
        ("fresh", "w", {"old": b"old", ".fresh.partial": b"new"}),
        ("old", "a", {"old": b"oldnew"}),
        ("old", "r+", {"old": b"new"}),
    ],
)
def test_a_killed_writer(mounted, name, mode, expected):
    mount = mounted({"old": b"old"}, write="back")
    with mount.talking(preloaded=False) as writer:
        writer(f"(f := open('{name}', '{mode}')).write('new'), f.flush()")
        writer.process.kill()
    wait_until(lambda: mount.stored() == expected, f"the bucket to have {expected}")
    assert (mount.path / "old").read_bytes() == expected["old"]


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_a_killed_commands_output_is_kept_but_replaces_nothing(mounted, shell):
    mount = mounted({"old": b"old"}, write="back")
    dies = "sh -c 'echo line; kill -9 $$'"
    mount.shell(f"{dies} > log || {dies} > old || true", shell=shell)
    expected = {"log": b"line\n", "old": b"old", ".old.partial": b"line\n"}
    wait_until(lambda: mount.stored() == expected, f"the bucket to have {expected}")


def test_a_killed_worker_and_an_exit_with_threads_interrupt_nothing(mounted):
    mount = mounted({"a": b"old"}, write="through")
    code = f"""
        import os, sys, threading, time
        file = os.open(sys.argv[1], os.O_WRONLY | os.O_TRUNC)
        if os.fork() == 0:
            os.kill(os.getpid(), {signal.SIGKILL})
        os.wait()
        os.write(file, b"new")
        for _ in range(4):
            threading.Thread(target=time.sleep, args=[99]).start()
        os._exit(0)
    """
    mount.plain(python_argv(code, mount.path / "a"))
    assert mount.stored() == {"a": b"new"}


def test_a_refused_save_replaces_nothing(mounted):
    mount = mounted({"a": b"old"}, write="back", timeout="1s")
    mount.daemon.rewrite_policy(
        {**mount.daemon.policy, "rules": [{"path": mount.path, "quota": "8MiB"}]}
    )
    mount.daemon.accel("reload", check=True)
    result = mount.shell("dd if=/dev/zero of=a bs=20M count=1", check=False)
    assert "quota" in result.stderr or "No space left" in result.stderr
    assert mount.stored()["a"] == b"old"


def test_a_save_larger_than_the_tier_spills(mounted):
    mount = mounted(write="back", size="64MiB")
    with (mount.path / "a").open("wb", buffering=0) as file:
        for number in range(80):
            file.write(bytes([number]) * MIB)
        os.pwrite(file.fileno(), b"head", 0)
    expected = b"head" + b"".join(bytes([number]) * MIB for number in range(80))[4:]
    assert mount.stored() == {"a": expected}
    file = os.open(mount.path / "a", os.O_WRONLY | os.O_TRUNC)
    os.write(file, bytes(80 * MIB))
    with fails_with("EIO"):
        os.pwrite(file, b"spilled", 12 * MIB)
    with fails_with("ENOSPC"):
        os.close(file)
    assert mount.stored()["a"] == expected


def test_modes_and_access_are_enforced(mounted):
    mount = mounted({"object": b"o"}, write="back", access={"group": 7000, "mode": "0770"})
    alice, bob = as_user(7001, 7000), as_user(7002, 7000)
    script = """
        mkdir -m 700 own; echo a > own/a; (umask 077; echo b > b)
        mkdir -m 1777 sticky; echo c > sticky/c; echo d > d; chmod 4777 d; echo more >> object
    """
    mount.shell(script, user=alice)
    for script in ("cat own/a", "ls own", "cat b", "echo > b", "rm -f sticky/c", "chmod 777 b"):
        errors = mount.shell(script, user=bob, check=False).stderr
        assert "Permission denied" in errors or "not permitted" in errors, script
    assert mount.shell("echo e >> d; stat -c '%a %u' d", user=bob).stdout == "777 7001\n"
    assert mount.shell("true", user=as_user(7003), check=False).returncode != 0


TOOLS = """
    $t mkdir -p a/b; $t seq 3000 > a/b/n; $t cp -r a c; $t mv c/b/n c/m; $t ln -s b/n a/link
    $t truncate -s 100000 c/m; $t touch c/e; $t chmod 640 c/e; $t rm -r c/b; $t cp old c/old
    $t sha256sum a/link c/m c/old; $t ls -R a c; $t stat -c '%a %s' c/e; $t readlink a/link
    $t sort -r a/b/n | $t tail -n 1
"""


@pytest.mark.parametrize("tool", ["/bin/busybox", "/usr/bin/coreutils"])
def test_tools_that_bypass_libc(mounted, top, tool):
    mount = mounted({"old": b"old"}, write="back")
    local = top / "local"
    local.mkdir()
    (local / "old").write_bytes(b"old")
    argv = ["bash", "-ec", f't={tool}; cd "$0"\n{TOOLS}']
    expected = mount.plain([*argv, local]).stdout
    assert mount.plain([*argv, mount.path]).stdout == expected
    mount.shell("rm -r a c")
    assert mount.run([*argv, mount.path]).stdout == expected


def test_rclone_copies_in_and_checks(mounted):
    mount = mounted(write="back")
    rclone = [REPOSITORY / ".tools/bin/rclone", "--config=/dev/null"]
    mount.plain([*rclone, "sync", REPOSITORY / "base", mount.path / "base"])
    mount.run([*rclone, "check", REPOSITORY / "base", mount.path / "base"])
    assert mount.stored()["base/attr.h"] == (REPOSITORY / "base/attr.h").read_bytes()
