"""On a mount that users share, a mode that shows is enforced: through the library, in the daemon's
files, and on the next node."""

import contextlib
import errno
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import messages
import pytest
from rig import BLOCK, fails_with

from harness.daemon import BUILD, Daemon
from harness.process import clean_environment, run, wait_until
from harness.vfs import LAUNCHER, Vfs

pytestmark = pytest.mark.root

ALICE, BOB, GROUP = 61001, 61002, 61000
SECRETS = ["secret-name", "secret-bytes", "secret-target"]
WRITES = """
    echo public-bytes > public
    (umask 077; echo secret-bytes > private; mkdir home)
    echo secret-bytes > home/secret-name
    mkdir home/secret-name.d; yes secret-bytes | head -c 5000000 > home/secret-name.d/large
    ln -s secret-target home/link
"""
READS = """
    cat public private home/secret-name; ls home; readlink home/link
    grep -c secret-bytes home/secret-name.d/large
"""
READ = "public-bytes secret-bytes secret-bytes link secret-name secret-name.d secret-target 384615"
FORBIDDEN = [
    "cat private",
    "cat home/secret-name",
    "cat home/secret-name.d/large",
    "stat home/secret-name",
    "stat home/no-such-name",
    "ls home",
    "readlink -v home/link",
    "env -C home true",
]


@dataclass
class Node:
    top: Path
    tier: Path
    daemon: Daemon

    @property
    def path(self):
        return self.top / "mount"

    def as_user(self, uid, argv, env):
        ids = [f"--reuid={uid}", f"--regid={GROUP}", "--clear-groups"]
        return run(["setpriv", *ids, *argv], env, check=False, cwd="/")

    def attempt(self, uid, script):
        env = {**self.daemon.env, "LD_PRELOAD": str(self.top / "libaccel.so")}
        return self.as_user(uid, ["sh", "-ec", f"cd {self.path}\n{script}"], env)

    def do(self, uid, script):
        result = self.attempt(uid, script)
        assert (result.returncode, result.stderr) == (0, "")
        return " ".join(result.stdout.split())

    def refuses(self, uid, scripts, error=errno.EACCES):
        for script in scripts:
            result = self.attempt(uid, script)
            assert result.returncode and os.strerror(error) in result.stderr, (script, result)
            assert result.stdout == "", script

    def found_by(self, uid, words):
        """Without the library, in all that the daemon keeps on this machine."""
        program = [sys.executable, self.top / "search_files.py", ",".join(words)]
        places = [self.daemon.run_dir, self.tier]
        result = self.as_user(uid, [*program, *places], clean_environment())
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.splitlines()

    def ask(self, uid, key):
        [socket] = self.daemon.run_dir.glob("mounts/*/socket")
        argv = [sys.executable, self.top / "ask_daemon.py", socket, key]
        return self.as_user(uid, argv, clean_environment()).stdout.strip()

    def keeps_secrets(self):
        self.refuses(BOB, FORBIDDEN)
        assert self.found_by(BOB, SECRETS) == []
        assert self.found_by(BOB, ["public-bytes"]), "the search cannot see the cache"

    def retire(self):
        """Hands what was written over to the source and the index, and empties the cache."""
        self.daemon.accel("flush", check=True)
        self.daemon.accel("free", self.path, check=True)


@pytest.fixture
def node(s3):
    """Starts a daemon with an empty cache. Each has the same source, at the same path."""

    def start(**options):
        tier = Path(tempfile.mkdtemp(dir=top))
        tier.chmod(0o755)
        mount = {"source": "s3://bucket/prefix", "access": {"group": GROUP, "mode": "0770"}}
        policy = {
            "cache": {"memory": "64MiB", "disks": [{"path": tier, "size": "256MiB"}]},
            "mounts": {str(top / "mount"): mount | options},
        }
        daemon = Daemon(f"{tier}.daemon", policy, s3.env, launcher=LAUNCHER)
        stack.callback(lambda: print(daemon.log_text(), end=""))  # shown if the test fails
        return Node(top, tier, stack.enter_context(daemon))

    with contextlib.ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        top.chmod(0o755)
        shutil.copy(BUILD / "libaccel.so", top)
        shutil.copy(messages.__file__, top)
        shutil.copytree(Path(__file__).with_name("programs"), top, dirs_exist_ok=True)
        (s3.root / "bucket/prefix").mkdir()
        yield start


@pytest.mark.parametrize("write", ["through", "back", "local"])
def test_private_files_stay_private_while_staged_and_once_cached(node, write):
    first = node(write=write)
    first.do(ALICE, WRITES)
    for stage in "staged", "recovered", "retired", "restarted":
        if stage == "retired" and write != "local":
            first.retire()
        if stage in ("recovered", "restarted"):
            (first.daemon.kill if stage == "recovered" else first.daemon.stop)()
            first.daemon.start()
        assert first.do(ALICE, READS) == READ, stage
        assert first.do(BOB, "cat public; ls; stat -c '%a %u' private home") == (
            f"public-bytes home private public 600 {ALICE} 700 {ALICE}"
        )
        first.keeps_secrets()


@pytest.mark.parametrize("write", ["off", "back"])
def test_they_stay_private_on_a_fresh_node(node, s3, write):
    first = node(write="back")
    first.do(ALICE, WRITES)
    first.daemon.stop()
    fresh = node(write=write)
    fresh.refuses(BOB, FORBIDDEN[::-1])
    fresh.daemon.accel("warm", fresh.path, check=True)
    assert fresh.do(ALICE, READS) == READ
    fresh.keeps_secrets()
    s3.reset()
    assert fresh.do(ALICE, READS) == READ
    assert s3.data_bytes() == 0, "private files are cached too, and public ones once"


def test_a_cold_path_below_a_closed_directory_is_refused(node):
    first = node(write="through")
    first.do(ALICE, "mkdir -m 700 home; mkdir -m 777 home/open; echo secret-bytes > home/open/file")
    first.daemon.stop()
    for script in "cat home/open/file", "echo > home/open/new", "rm home/open/file":
        fresh = node(write="through")
        fresh.refuses(BOB, [script])
        assert fresh.found_by(BOB, SECRETS) == []
        fresh.daemon.stop()


@pytest.mark.parametrize("write", ["through", "back", "local"])
@pytest.mark.parametrize(
    "change",
    [
        "chmod 700 dir; chmod 600 file",
        "mkdir -m 700 home; mv dir file home",
        "mkdir home; mv dir file home; chmod 700 home",
    ],
    ids=["chmod", "rename", "both"],
)
def test_a_change_withdraws_what_was_shared(node, s3, write, change):
    secret = b"secret-bytes\n"
    files = {"file": secret, "dir/secret-name": secret * (BLOCK // 8), "public": b"public-bytes"}
    for name, data in files.items():
        s3.put("bucket", f"prefix/{name}", data)
    first = node(write=write)
    first.do(BOB, "cat public file dir/* > /dev/null")
    first.daemon.stop()  # which copies the index and the blocks to the disk
    first.daemon.start()
    first.do(BOB, "cat public file dir/* > /dev/null")
    assert {line.split()[0] for line in first.found_by(BOB, SECRETS)} == set(SECRETS[:2])
    first.do(ALICE, change)
    top = "home" if "home" in change else "."
    for _ in range(2):
        assert first.found_by(BOB, SECRETS) == []
        first.refuses(BOB, [f"cat {top}/file", f"ls {top}/dir", f"cat {top}/dir/secret-name"])
        assert (
            first.do(ALICE, f"cat {top}/file; tail -1 {top}/dir/*") == "secret-bytes secret-bytes"
        )
        assert first.do(BOB, "cat public") == "public-bytes"
        first.daemon.accel("flush", check=True)
    assert first.found_by(BOB, SECRETS) == []
    first.do(ALICE, f"chmod 755 {top}/file {top}/dir" + (" home" if "home" in change else ""))
    assert first.do(BOB, f"cat {top}/file; ls {top}/dir") == "secret-bytes secret-name"


def test_a_private_program_runs_and_its_copy_is_private(node):
    first = node(write="through")
    first.do(ALICE, "umask 077; cp /bin/echo tool; echo secret-bytes >> tool")
    first.retire()
    assert first.do(ALICE, "./tool ran") == "ran"
    first.refuses(BOB, ["./tool ran"])
    assert first.found_by(BOB, SECRETS) == []


def test_a_reload_that_shares_a_mount_withdraws_its_private_files(node):
    first = node(write="back")
    first.do(ALICE, WRITES)
    first.daemon.stop()
    fresh = node(attributes=True, access={"owner": ALICE})
    assert fresh.do(ALICE, READS) == READ
    [mount] = fresh.daemon.policy["mounts"].values()
    mount["access"] = {"group": GROUP}
    fresh.daemon.rewrite_policy(fresh.daemon.policy)
    fresh.daemon.accel("reload", check=True)
    assert fresh.do(ALICE, READS) == READ
    assert fresh.do(BOB, "cat public") == "public-bytes"
    fresh.keeps_secrets()


def test_each_call_of_the_vfs_is_held_to_the_modes(node):
    first = node(write="through")
    first.do(ALICE, WRITES + "mkdir -m 711 drop; echo known > drop/file; mkdir -m 1777 tmp")
    first.do(ALICE, "echo > tmp/hers; chmod 666 tmp/hers; mkdir -m 744 list; echo > list/name")
    bob = Vfs(first.daemon.run_dir, uid=BOB, gid=GROUP)
    with contextlib.ExitStack() as stack:
        stack.callback(bob.disconnect)
        for _ in range(2):
            for call, key, *arguments in [
                (bob.open, "private", os.O_RDONLY),
                (bob.open, "public", os.O_WRONLY),
                (bob.open, "home/secret-name", os.O_RDONLY),
                (bob.open, "drop/new", os.O_CREAT | os.O_WRONLY),
                (bob.stat, "home/secret-name"),
                (bob.stat, "home/no-such-name"),
                (bob.readlink, "home/link"),
                (bob.listdir, "home"),
                (bob.items, "drop"),
                (bob.unlink, "home/secret-name"),
                (bob.rename, "drop/file", "taken"),
            ]:
                with fails_with(errno.EACCES):
                    call(first.path / key, *arguments)
            for call, key, *arguments in (bob.unlink, "tmp/hers"), (bob.chmod, "private", 0o666):
                with fails_with(errno.EPERM):
                    call(first.path / key, *arguments)
            file = bob.open(first.path / "drop/file", os.O_RDONLY)
            assert bob.pread(file, 99, 0) == b"known\n"
            bob.close(file)
            [item] = bob.items(first.path / "list")
            assert (item["name"], item["st_size"], item["st_uid"]) == ("name", 0, 0)
            first.retire()


def test_an_object_with_no_stored_mode_belongs_to_all_who_may_write(node, s3):
    s3.put("bucket", "prefix/dir/object", b"old\n")
    first = node(write="through")
    first.do(ALICE, "echo alice >> dir/object; echo > dir/new")
    first.do(BOB, "echo bob >> dir/object; rm -f dir/new; mv dir moved")
    assert first.do(BOB, "cat moved/*; stat -c %a moved moved/*") == "old alice bob 775 775"


def test_nobody_takes_over_or_closes_the_root(node):
    first = node(write="through")
    first.refuses(BOB, ["chmod 700 .", "chmod 777 ."], errno.EPERM)
    first.refuses(0, ["chmod 700 ."], errno.EPERM)
    assert first.do(0, "chmod 1777 .; stat -c '%a %u' .") == "1777 0"


def test_the_socket_gives_a_closed_object_to_nobody_who_has_replaced_its_name(node):
    first = node(write="through")
    first.do(ALICE, WRITES)
    first.daemon.stop()
    fresh = node(write="local")
    ask = fresh.ask
    assert (ask(ALICE, "private"), ask(BOB, "public")) == ("secret-bytes", "public-bytes")
    assert ask(BOB, "private") == ask(BOB, "home/secret-name") == "EACCES"
    fresh.do(BOB, "mv private moved; echo mine > private")
    assert ask(BOB, "private") == "EACCES"
    fresh.do(BOB, "rm -f moved")
    assert ask(BOB, "private") == "ESTALE"


def test_a_private_file_can_be_mapped(node):
    first = node(write="through")
    first.do(ALICE, WRITES)
    first.daemon.stop()
    fresh = node()
    code = "import mmap; f = open('home/secret-name.d/large'); "
    code += "print(mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)[:].count(b'secret-bytes'))"
    assert fresh.do(ALICE, f'{sys.executable} -c "{code}"') == "384615"
    assert fresh.found_by(BOB, SECRETS) == []


def test_what_a_killed_writer_left_stays_private_also_in_the_status(node, s3):
    first = node(write="back")
    first.do(ALICE, WRITES)
    code = "import os; names = 'private', 'home/secret-name'; "
    code += "[os.write(os.open(name, os.O_WRONLY | os.O_TRUNC), b'secret-bytes') for name in names]"
    first.attempt(ALICE, f'{sys.executable} -c "{code}; os.kill(os.getpid(), 9)"')
    origin = s3.root / "bucket/prefix"
    wait_until(lambda: len(list(origin.rglob(".*.partial-*"))) == 2, "the partial files")
    wait_until(lambda: first.ask(BOB, "").count('"partial"') == 2, "their report")
    assert "secret-name" in first.ask(ALICE, "")
    assert "secret-name" not in first.ask(BOB, "")
    [partial] = origin.glob(".private.partial-*")
    first.daemon.accel("refresh", first.path, check=True)
    assert first.do(ALICE, f"cat {partial.name}") == "secret-bytes"
    first.refuses(BOB, [f"cat {partial.name}"])
    assert first.found_by(BOB, SECRETS) == []
