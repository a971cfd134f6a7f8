"""`accel run --s3`: the job's environment, and who may use its gateway."""

import json
import sys
import textwrap

import pytest

from harness.daemon import BUILD
from harness.process import clean_environment, run

GET = """
import json, os, select, signal, subprocess, sys, urllib.error, urllib.request

def get(**headers):
    url = os.environ["AWS_ENDPOINT_URL_S3"] + "/bucket/prefix/file"
    try:
        return urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code
"""


@pytest.fixture
def job(s3):
    s3.put("bucket", "prefix/file", b"contents")

    def run_job(code, **env):
        argv = [BUILD / "accel", "run", "--s3", "--mount", "/accel-test-s3=s3://bucket/prefix"]
        argv += ["--", sys.executable, "-c", GET + textwrap.dedent(code)]
        return run(argv, {**clean_environment(), **s3.env, **env})

    return run_job


def test_the_job_and_the_library_share_one_copy(job, s3):
    result = job("print(get(), open('/accel-test-s3/file').read(), get())")

    assert result.stdout == "contents contents contents\n"
    assert s3.count("GET") == 1


def test_the_closing_report_counts_what_the_gateway_served(job):
    assert "/accel-test-s3: read " in job("get()").stderr


def test_the_job_keeps_its_credentials_and_gets_no_socket(job, s3):
    result = job(
        """
        print(json.dumps(dict(os.environ)))
        os.system("ls -l /proc/self/fd >&2")
        print(get())
        """,
        NO_PROXY="example.test",
    )

    env = json.loads(result.stdout.splitlines()[0])
    assert s3.env.items() <= env.items()
    assert env["S3_ENDPOINT_URL"] == env["AWS_ENDPOINT_URL_S3"] != s3.url
    assert env["no_proxy"] == env["NO_PROXY"] == "example.test,127.0.0.1,localhost"
    assert "ACCEL_GATEWAY_FD" not in env
    assert "/proc/" in result.stderr and "socket:" not in result.stderr


def test_a_web_page_is_refused(job):
    result = job("print(get(Origin='http://page.test'), get(Host='rebound.test'), get())")

    assert result.stdout == "403 403 contents\n"


@pytest.mark.root
def test_another_user_is_refused(job):
    result = job("print(get()); os.setuid(65534); print(get())")

    assert result.stdout == "contents\n403\n"


def test_the_endpoint_outlasts_a_daemon_that_dies(job):
    result = job(f"""
        status = subprocess.check_output(["{BUILD}/accel", "status", "--json"])
        pid = json.loads(status)["pid"]
        ended = os.pidfd_open(pid)
        os.kill(pid, signal.SIGKILL)
        select.select([ended], [], [])
        print(get())
        """)

    assert result.stdout == "contents\n"


def test_it_needs_a_daemon_of_its_own():
    result = run([BUILD / "accel", "run", "--s3", "--", "true"], clean_environment(), check=False)

    assert result.returncode == 125 and "--mount" in result.stderr
