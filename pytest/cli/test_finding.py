"""Commands find a job's own daemon, a source's URL, and the paths of a list as people type it."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from commandline import ACCEL, FILES, accel, cached, read_line, started, unused_path

from harness.process import clean_environment, run, wait_until

WAIT = ["sh", "-c", 'echo "$ACCEL_DIR"; read line']


@pytest.fixture
def alone(tmp_path):
    """A launcher whose /dev/shm is its own, so that it finds no other test's daemon."""
    script = "mount -t tmpfs tmpfs /dev/shm && echo ready && read line"
    with started(["unshare", "-rm", "sh", "-c", script], clean_environment()) as holder:
        assert read_line(holder) == "ready"
        yield ["nsenter", "--preserve-credentials", "-U", "-m", "-t", holder.pid]


@pytest.fixture
def env(s3, tmp_path):
    s3.put("bucket", "set/file", b"content")
    return {**clean_environment(), **s3.env, "TMPDIR": str(tmp_path), "HOME": str(tmp_path)}


@pytest.mark.namespaces
def test_commands_find_the_daemon_of_one_job_and_list_those_of_several(alone, env):
    def command(*words):
        return run([*alone, ACCEL, *words], env, check=False)

    assert "no daemon is running in /dev/shm/accel;" in command("status").stderr
    first, second = unused_path(), unused_path()
    job = [*alone, ACCEL, "run", "-q", "--mount"]
    with started([*job, f"{first}=s3://bucket/set", *WAIT], env) as one:
        run_dir = read_line(one)
        status = command("status", "--json")
        assert [each["path"] for each in json.loads(status.stdout)["mounts"]] == [str(first)]
        assert run_dir in status.stderr
        assert command("top", "--interval", "10ms").returncode == 0
        assert f"serves in {run_dir}" in command("doctor").stdout
        assert command("status", "--wait", "--timeout", "50ms").returncode == 1
        with started([*job, f"{second}=s3://bucket", *WAIT], env) as two:
            other_dir = read_line(two)
            listed = command("top")
            assert (listed.returncode, listed.stdout) == (1, "")
            assert f"ACCEL_DIR={run_dir}  {first} <- s3://bucket/set" in listed.stderr
            assert f"ACCEL_DIR={other_dir}  {second} <- s3://bucket" in listed.stderr
            two.communicate(b"\n")
        one.communicate(b"\n")


def descendants(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(each for child in children for each in descendants(int(child)))]


@pytest.mark.namespaces
def test_the_next_run_reclaims_a_killed_jobs_cache_and_keeps_its_writes(alone, env, s3, tmp_path):
    path = unused_path()
    mount = f"{path}=s3://bucket/set,write=back"
    script = f'head -c 300000 /dev/zero > {path}/saved; echo "$ACCEL_DIR"; read line'
    argv = [*alone, ACCEL, "run", "--mount", f"{mount},bandwidth=1kB/s", "sh", "-c", script]
    with started(argv, env) as job:
        run_dir = read_line(job)
        whole_job = descendants(job.pid)
        for how in signal.SIGSTOP, signal.SIGKILL:
            for pid in whole_job:
                os.kill(pid, how)
        # A process shows as ended while its last threads still hold its files.
        for lock in run_dir, f"{run_dir}/lock":
            run([*alone, "flock", lock, "true"], env)
    assert Path(run_dir).name in run([*alone, "ls", "/dev/shm"], env).stdout
    run([*alone, ACCEL, "run", "--mount", f"{unused_path()}=s3://bucket", "true"], env)
    assert run([*alone, "ls", "/dev/shm"], env).stdout == ""
    [disk] = tmp_path.glob("accel-*")
    assert [each.name for each in disk.iterdir()] == ["writes"]
    run([*alone, ACCEL, "run", "--mount", mount, "true"], env)
    assert s3.get("bucket", "set/saved") == bytes(300000)
    assert list(tmp_path.glob("accel-*")) == []


def test_one_line_is_enough_to_write_back(env, s3):
    path = unused_path()
    code = f"open('{path}/a,b=c/new', 'w').write('saved')"
    s3.put("bucket", "x,y=1/a,b=c/old", b"")
    flag = f"{path}=s3://bucket/x,y=1,write=back,timeout=30s"
    accel(env, "run", "--mount", flag, sys.executable, "-c", code, check=True)
    assert s3.get("bucket", "x,y=1/a,b=c/new") == b"saved"


def source_of(mount):
    return mount.daemon.status()["mounts"][0]["source"]


def test_a_sources_url_stands_for_its_path(data):
    url = source_of(data)
    data.daemon.accel("warm", f"{url}/train/a/".replace("s3", "S3", 1), check=True)
    assert (cached(data, "train/a"), cached(data)) == (3000, 3000)
    assert f"{data.path}/readme" in data.daemon.accel("ls", url, check=True).stdout
    data.daemon.accel("flush", url, check=True)
    data.daemon.accel("free", "--from-file", "-", input=f"{url}/train/a/1\n", check=True)
    assert cached(data) == 2000


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("2/train", "no mount's source covers"),
        ("/../other", '".." part'),
        ("/a?X-Amz-Signature=hunter2", "a signature"),
    ],
)
def test_a_url_that_no_mount_covers_is_refused(data, rest, cause):
    result = data.daemon.accel("free", source_of(data) + rest)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "hunter2" not in result.stderr


TYPED = {
    "trailing spaces": "{}  \n",
    "indented": "\t  {}\t\r\n",
    "no-break spaces": "{}\u00a0\n",
    "joined files with byte order marks": "\ufeff{}\n \n",
    "carriage returns alone": "{}\r",
}


@pytest.mark.parametrize("form", TYPED)
@pytest.mark.parametrize("command", [["plan"], ["warm", "--from-file"]], ids=["plan", "warm"])
def test_a_list_as_typed_gives_the_clean_ones_result(mount, tmp_path, command, form):
    data, names = mount(files=FILES), ["train/a/2", "val/4"]
    text = "".join(TYPED[form].format(data.path / name) for name in names)
    (tmp_path / "list").write_bytes(text.encode())
    assert data.daemon.accel(*command, tmp_path / "list", check=True).stderr == ""
    wait_until(lambda: cached(data) == 6000, "both files to be cached")


def test_a_list_with_nuls_keeps_the_space_in_a_name(mount):
    data = mount(files={"a ": b"12", "a": b"1"}, prefetch="off")
    data.daemon.accel("warm", "--from-file", "-", input=f"{data.path}/a \0", check=True)
    assert cached(data) == 2


def test_a_plan_of_lines_that_are_not_just_paths_is_warned_of(mount):
    data = mount(files=FILES)
    labelled = "".join(f"{data.path / name} 7\n" for name in FILES)
    said = data.daemon.accel("plan", "-", input=labelled).stderr
    assert f'do not exist, such as "{data.path}/train/a/1 7"' in said
    one_missing = f"{data.path}/gone\n{data.path}/readme\n"
    assert data.daemon.accel("plan", "-", input=one_missing).stderr == ""
