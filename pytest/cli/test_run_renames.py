"""`accel run` catches renames that bypass libc, where a mount's path is no link to its files."""

import os
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
from commandline import ACCEL, has_ended, read_line, started

from harness.daemon import BUILD, Daemon
from harness.mount import python_argv
from harness.process import PATIENCE, clean_environment, run, wait_until

AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"
FILTERS = "grep -E '^(NoNewPrivs|Seccomp_filters):' /proc/self/status"

FLAG_OBJECT = ".accel-attributes"  # a shared mount leaves it where it has stored modes


@pytest.fixture(scope="module")
def programs():
    """Where any user can run them."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        source = Path(__file__).with_name("programs") / "bare.c"
        run(["cc", "-D_GNU_SOURCE", "-o", f"{directory}/bare", source], clean_environment())
        for name in ("accel", "libaccel.so"):
            shutil.copy(BUILD / name, directory)
        yield Path(directory)


class Site:
    """Scripts start in an ordinary directory. $M is a mount whose path a real directory blocks."""

    def __init__(self, top, s3, programs):
        self.top, self.s3, self.programs = top, s3, programs
        self.path = top / "out"
        self.path.mkdir()
        (self.path / "real").write_text("hidden by the mount")
        (top / "link").symlink_to("out")

    def daemon(self, **options):
        mount = {"source": "s3://bucket", "write": "back", **options}
        cache = {"memory": "64MiB", "disks": [{"path": self.top / "disk", "size": "256MiB"}]}
        policy = {"cache": cache, "mounts": {str(self.path): mount}}
        return Daemon(self.top / "daemon", policy, self.s3.env)

    def env(self, daemon):
        path = f"{self.programs}:{os.environ['PATH']}"
        return {**daemon.command_env, "M": str(self.path), "PATH": path}

    def job(self, daemon, script, launcher=()):
        argv = [*launcher, "accel", "run", "--quiet", "--", "sh", "-ec", script]
        return run(argv, self.env(daemon), cwd=self.top)

    def bucket(self):
        top = self.s3.root / "bucket"
        files = (path for path in top.rglob("*") if path.is_file() and path.name != FLAG_OBJECT)
        return {str(path.relative_to(top)): path.read_text() for path in files}


@pytest.fixture
def site(s3, programs):
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Site(Path(directory).resolve(), s3, programs)


@pytest.fixture
def daemon(site):
    with site.daemon() as running:
        yield running


def test_a_bare_rename_fails_without_accel_run(site, daemon):
    script = "echo new > $M/tmp; bare renameat $M/tmp $M/final"
    env = {**site.env(daemon), "LD_PRELOAD": daemon.env["LD_PRELOAD"]}

    assert run(["sh", "-ec", script], env).stdout == "ENOENT\n"


def test_each_call_and_each_spelling_of_a_path_reaches_the_bucket(site, daemon):
    site.s3.put("bucket", "1", b"old")
    script = """
        mkdir $M/d
        for n in 1 2 3 4 5 6 7; do echo new $n > $M/tmp$n; done
        bare rename $M/tmp1 $M/1
        bare renameat $M/tmp2 $M/d/2
        bare noreplace $M//./tmp3 $M/d/../3
        bare renameat out/tmp4 out/4
        bare renameat link/tmp5 link/5
        bare from-parent $M/.. out/tmp6 out/6
        cd $M; bare renameat tmp7 $M/7
        cat $M/1
    """

    assert site.job(daemon, script).stdout == "ok\n" * 7 + "new 1\n"

    assert site.bucket() == {key: f"new {key[-1]}\n" for key in ("1", "d/2", *"34567")}
    assert os.listdir(site.path) == ["real"]


@pytest.mark.parametrize("call", ["unlink", "unlinkat"])
def test_a_temporary_file_that_is_dropped_never_reaches_the_bucket(site, daemon, call):
    script = f"ls $M; exec 3> $M/tmp; echo part >&3; bare {call} $M/tmp; exec 3>&-; ls -A $M"

    assert site.job(daemon, script).stdout == "ok\n"
    assert site.s3.commits == []


def test_a_call_that_must_fail_gets_the_errno_of_a_local_disk(site, daemon):
    cases = {
        "renameat $M/a outside2": "EXDEV",
        "renameat outside $M/c": "EXDEV",
        "noreplace $M/a $M/b": "EEXIST",
        "renameat $M/absent $M/c": "ENOENT",
        "renameat $M/a $M/absent/c": "ENOENT",
        "renameat $M/a/ $M/c": "ENOTDIR",
        "renameat $M/a ''": "ENOENT",
        "unlinkat $M/absent": "ENOENT",
        "bad-address out/real": "EFAULT",
    }
    script = "echo a > $M/a; echo b > $M/b; touch outside; bare " + "; bare ".join(cases)

    assert dict(zip(cases, site.job(daemon, script).stdout.split(), strict=True)) == cases
    assert site.bucket() == {"a": "a\n", "b": "b\n"}


def test_files_that_the_kernel_has_are_left_to_it(site, daemon):
    script = "touch a b; bare renameat a c; bare unlinkat b; mv c d; bare renameat $M/real $M/moved"

    assert site.job(daemon, script).stdout == "ok\n" * 3

    assert [name for name in "abcd" if (site.top / name).exists()] == ["d"]
    assert os.listdir(site.path) == ["moved"]


def test_signals_do_not_interrupt_calls_outside_the_mounts(site, daemon):
    code = """
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        for _ in range(2000):
            open("a", "w").close()
            os.rename("a", "b")
            os.unlink("b")
        signal.setitimer(signal.ITIMER_REAL, 0)
        print("done")
    """

    assert site.job(daemon, shlex.join(python_argv(code))).stdout == "done\n"


@pytest.mark.parametrize("kind", ["linked", "read-only"])
def test_no_filter_is_installed_where_none_is_needed(site, kind):
    if kind == "linked":
        shutil.rmtree(site.path)
    with site.daemon(write="back" if kind == "linked" else "off") as daemon:
        result = site.job(daemon, FILTERS)

    assert result.stdout == run(["sh", "-c", FILTERS], clean_environment()).stdout
    assert result.stderr == ""


def test_a_daemon_of_the_jobs_own_is_covered_too(site):
    daemon = site.daemon()
    daemon.close()
    env = {**site.env(daemon), **site.s3.env}
    del env["ACCEL_DIR"]
    script = "echo new > $M/tmp; bare renameat $M/tmp $M/final"

    result = run([ACCEL, "run", "-c", daemon.policy_file, "--", "sh", "-ec", script], env)

    assert result.stdout == "ok\n"
    assert site.bucket() == {"final": "new\n"}


def test_a_nested_run_is_served_by_the_outer_one(site, daemon):
    inner = "echo new > $M/tmp; bare renameat $M/tmp $M/final; touch a; bare renameat a b"

    result = site.job(daemon, f"accel run --quiet -- sh -ec '{inner}' 2>&1")

    assert result.stdout == "ok\nok\n"
    assert site.bucket() == {"final": "new\n"}


def successors_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [it for it in children if Path(f"/proc/{it}/comm").read_text() == "accel-renames\n"]


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_child_that_outlasts_the_run_can_still_rename(site, daemon, ending):
    os.mkfifo(site.top / "go")
    late = "read line < go; touch a b; mv a c; rm b; bare renameat c done"
    script = f"({late}) > /dev/null 2>&1 & echo ready; read line"
    argv = [ACCEL, "run", "--quiet", "--", "sh", "-ec", script]
    with started(argv, site.env(daemon), cwd=site.top) as process:
        assert read_line(process) == "ready"
        (successor,) = wait_until(lambda: successors_of(process.pid))
        if ending == "kill":
            process.kill()
        process.communicate(b"\n", timeout=PATIENCE)  # so nothing holds the pipes

    (site.top / "go").write_text("\n")

    wait_until((site.top / "done").exists, "the late rename")
    assert not (site.top / "b").exists()
    wait_until(lambda: has_ended(successor), "the successor to leave with the job")


def test_where_seccomp_is_refused_the_job_runs_after_one_warning(site, daemon):
    result = site.job(daemon, "echo new > $M/tmp; mv $M/tmp $M/final", ["bare", "no-seccomp"])

    assert result.stderr.count("\n") == 1
    assert f"cannot catch renames that bypass libc, as those of safetensors do, on {site.path}" in (
        result.stderr
    )
    assert site.bucket() == {"final": "new\n"}


@pytest.mark.root
@pytest.mark.parametrize(
    ("mode", "launcher", "result"),
    [
        ("0770", AS_NOBODY, "EACCES"),
        ("0755", AS_NOBODY, "EACCES"),
        ("0777", AS_NOBODY, "ok"),
        ("0770", "setpriv --reuid=65534 --regid=65534 --groups=4242", "ok"),
        pytest.param(
            "0770", f"{AS_NOBODY} unshare --map-root-user", "EACCES", marks=pytest.mark.namespaces
        ),
    ],
)
def test_a_process_that_gave_up_root_renames_with_its_own_rights(site, mode, launcher, result):
    script = f"echo new > $M/a; {launcher} bare renameat $M/a $M/b"
    with site.daemon(access={"group": 4242, "mode": mode}) as daemon:
        assert site.job(daemon, script).stdout == f"{result}\n"

    assert site.bucket() == {"b" if result == "ok" else "a": "new\n"}


@pytest.mark.root
def test_a_user_without_privileges_is_told_of_no_new_privs(site):
    script = f"echo new > $M/a; bare renameat $M/a $M/b; {FILTERS}"
    with site.daemon(access={"mode": "0777"}) as daemon:
        result = site.job(daemon, script, AS_NOBODY.split())

    assert result.stdout.startswith("ok\nNoNewPrivs:\t1\n")
    assert "sudo and other setuid programs gain no rights" in result.stderr
    assert site.bucket() == {"b": "new\n"}
