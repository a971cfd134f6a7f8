"""How a kernel mount is made, outlives its daemon, and is removed."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from kernel import PROGRAMS, as_user, fails_with, files_in

from harness.daemon import BUILD, Daemon
from harness.kernel_mount import kernel_mounts
from harness.process import PATIENCE, clean_environment, run, wait_until

pytestmark = [pytest.mark.root, pytest.mark.fuse]

LINUX = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
USER = 65534  # fusermount3 needs one that has a name


def reload_with(mount, **options):
    mount.daemon.policy["mounts"][str(mount.path)].update(options)
    mount.daemon.rewrite_policy(mount.daemon.policy)
    mount.daemon.accel("reload", check=True)


def refusal(daemon):
    with pytest.raises(AssertionError, match="as it started") as caught:
        daemon.start()
    return str(caught.value)


def test_a_stop_leaves_no_empty_directory_behind(mounted):
    mount = mounted({"a": b"a"})
    assert kernel_mounts() == [str(mount.path)]
    in_use = os.open(mount.path, os.O_PATH)
    mount.daemon.stop()
    os.close(in_use)
    assert kernel_mounts() == []
    assert not mount.path.parent.exists()


def test_the_next_daemon_clears_a_dead_mount(mounted, top):
    mount = mounted({"a": b"old"}, write="back")
    file = os.open(mount.path / "a", os.O_WRONLY | os.O_TRUNC)
    os.write(file, b"new")
    mount.daemon.kill()
    with fails_with("ENOTCONN"):
        os.close(file)
    mount.daemon.start()
    expected = {"a": b"old", ".a.partial": b"new"}
    wait_until(lambda: mount.stored() == expected, "the save to be set aside")
    assert (mount.path / "a").read_bytes() == b"old"

    policy = {"mounts": {str(mount.path): {"source": "s3://bucket/prefix", "fuse": True}}}
    other = Daemon(top / "other", policy, mount.s3.env)
    try:
        assert f"the daemon of {mount.daemon.run_dir} has mounted that path" in refusal(other)
        mount.daemon.kill()
        other.start()
        assert (mount.path / "a").read_bytes() == b"old"
    finally:
        other.close()
    assert kernel_mounts() == []


def test_reloads_add_change_and_remove_it(mounted):
    mount = mounted({"a": b"a", "sub/b": b"b"}, fuse=False, write="back")
    assert kernel_mounts() == []
    reload_with(mount, fuse=True)
    (mount.path / "new").write_text("new")
    assert mount.stored()["new"] == b"new"

    reload_with(mount, write="off")
    with fails_with("EROFS"):
        (mount.path / "newer").touch()
    reload_with(mount, source="s3://bucket/prefix/sub")
    assert [path.name for path in mount.path.iterdir()] == ["b"]

    run(["umount", mount.path], clean_environment())
    wait_until(lambda: not mount.path.exists(), "the daemon to notice")
    reload_with(mount)
    assert (mount.path / "b").exists()
    reload_with(mount, fuse=False)
    assert kernel_mounts() == []
    assert mount.run(["cat", mount.path / "b"]).stdout == "b"


def test_it_stays_mounted_while_it_moves_to_another_cache(configured, top):
    mount = configured({"a": b"a", "b": b"b"})
    mounts = {str(top / "first"): {"source": "s3://bucket/prefix"}} | mount.daemon.policy["mounts"]
    mount.daemon.rewrite_policy({**mount.daemon.policy, "mounts": mounts})
    mount.daemon.start()
    mount.daemon.accel("warm", top / "first/b", check=True)
    with (mount.path / "b").open("rb") as file:
        reload_with(mount, access={"group": 7000, "mode": "0700"})
        mount.s3.reset()
        assert file.read() == b"b"
    assert mount.s3.count() > 0, "it still shares the other mount's cache"


def replace_in_namespace(path, top, make):
    """Lays another file over one of the machine's, for this test's mount namespace alone."""
    if not (top / "over").exists():
        (top / "over").mkdir()
        run(["mount", "-t", "tmpfs", "over", top / "over"], clean_environment())
    make(own := top / "over" / Path(path).name)
    run(["mount", "--bind", own, path], clean_environment())
    return own


def test_a_user_mounts_through_fusermount3_or_is_told_what_to_do(configured, top):
    number = Path("/dev/fuse").stat().st_rdev
    device = replace_in_namespace("/dev/fuse", top, lambda p: os.mknod(p, stat.S_IFCHR, number))
    settings = replace_in_namespace("/etc/fuse.conf", top, lambda path: path.write_text("#\n"))
    access = {"group": USER, "mode": "0770"}
    mount = configured({"a": b"a"}, write="through", launcher=as_user(USER), access=access)
    mount.daemon.build = top / "build"
    mount.daemon.build.mkdir()
    for program in ("accel", "acceld"):
        shutil.copy(BUILD / program, mount.daemon.build)
    for directory in (top, mount.daemon.run_dir, mount.daemon.workdir):
        os.chown(directory, USER, USER)

    assert "let the daemon's user read and write it" in refusal(mount.daemon)
    device.chmod(0o666)
    assert "add the line user_allow_other to /etc/fuse.conf" in refusal(mount.daemon)
    settings.write_text("user_allow_other\n")
    mount.daemon.start()
    mount.shell("cp a b; ln -s b link", user=as_user(7002, USER))
    assert mount.get("b") == b"a"
    mount.shell("sh -c 'echo lost; kill -9 $$' > a || true", user=as_user(7002, USER))
    wait_until(lambda: mount.stored().get(".a.partial") == b"lost\n", "the save to be set aside")
    assert mount.get("a") == b"a"

    mount.daemon.kill()
    mount.daemon.start()
    assert (mount.path / "link").read_bytes() == b"a"
    mount.daemon.stop()
    assert kernel_mounts() == []


class Job:
    """`accel run` with a daemon of its own, around a program that waits for the test."""

    def __init__(self, mount):
        self.daemon = mount.daemon
        argv = [self.daemon.build / "accel", "run", "-q", "-c", self.daemon.policy_file, "--"]
        with self.daemon.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*argv, "sh", "-c", "grep Seccomp_filters /proc/self/status; exec cat"],
                env=self.daemon.daemon_env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.filters = self.process.stdout.readline()

    def daemon_pid(self):
        status = self.daemon.accel("status", "--json")
        return json.loads(status.stdout)["pid"] if status.returncode == 0 else None

    def end_daemon(self, how=signal.SIGKILL):
        pid = wait_until(self.daemon_pid, "a daemon")
        os.kill(pid, how)
        wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the daemon to end")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0
        assert kernel_mounts() == []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGUSR2], ids=["crash", "restart"])
def test_open_files_listings_and_locks_outlive_the_daemon(configured, how):
    names = [f"{number:04}" * 20 for number in range(1000)]
    files = {"old": b"old", "object": b"0123456789", **{f"d/{name}": b"" for name in names}}
    mount = configured(files, write="back")
    with (
        Job(mount) as job,
        mount.talking(preloaded=False) as one,
        mount.talking(preloaded=False) as other,
    ):
        assert job.filters in Path("/proc/self/status").read_text(), "a filter catches renames"
        one("(w := os.open('old', os.O_WRONLY | os.O_TRUNC)), os.write(w, b'before ')")
        one("(r := os.open('object', 0)), (d := os.scandir('d')), (first := next(d))")
        one("(u := os.open('gone', os.O_RDWR | os.O_CREAT)), os.write(u, b'u'), os.unlink('gone')")
        one("fcntl.flock(r, fcntl.LOCK_EX), fcntl.lockf(w, fcntl.LOCK_EX), os.chdir('d')")
        job.end_daemon(how)
        assert one("os.pread(r, 3, 5), os.write(u, b'v'), os.pread(u, 9, 0)") == (
            "(b'567', 1, b'uv')"
        )
        assert one("[first.name, *(entry.name for entry in d)]") == repr(names)
        assert other("fcntl.flock(os.open('object', 0), fcntl.LOCK_SH | fcntl.LOCK_NB)") == "EAGAIN"
        assert other("fcntl.lockf(os.open('old', 0), fcntl.LOCK_SH | fcntl.LOCK_NB)") == "EAGAIN"
        assert one("os.write(w, b'after'), os.close(w), len(os.listdir())") == "(5, None, 1000)"
        assert mount.stored() == files | {"old": b"before after"}


@pytest.mark.skipif(LINUX < [6, 9], reason="the kernel cannot send a request again")
def test_requests_in_flight_are_made_exactly_once(configured):
    mount = configured(write="back")
    with Job(mount) as job:
        workers = [
            subprocess.Popen(
                [sys.executable, PROGRAMS / "steady_writer.py", mount.path / name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            for name in "ab"
        ]
        for rounds in range(1, 6):
            log = mount.path / "a/log"
            size = log.stat().st_size if rounds > 1 else 0
            wait_until(lambda log=log, size=size: log.exists() and log.stat().st_size > size + 9)
            job.end_daemon()
        counts = [int(worker.communicate(timeout=PATIENCE)[0]) for worker in workers]
        expected = {}
        for name, count in zip("ab", counts, strict=True):
            expected[f"{name}/log"] = "".join(f"{n}\n" for n in range(count)).encode()
            expected |= {f"{name}/{n}": str(n).encode() for n in range(count)}
        assert files_in(mount.path) == expected
        assert mount.stored() == expected
