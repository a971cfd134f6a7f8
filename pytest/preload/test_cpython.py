"""CPython's own tests of files and processes end alike with the library and without it."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from harness.process import run

SUITES = ["test_os", "test_posix", "test_io", "test_shutil", "test_mmap", "test_subprocess"]

# Reading a file first makes the library open all that it keeps open, and shows that it is at work.
RUNNER = """
import sys
from test.libregrtest import main
with open(sys.argv.pop(1)) as file:
    assert file.read() == "bytes"
main()
"""


def outcomes(suite, env, file, scratch, only=()):
    """For each test, "passed", "failure", "error" or "skipped"."""
    directory = tempfile.mkdtemp(dir=scratch)
    report = Path(directory, "report.xml")
    options = ["--junit-xml", report, *(f"--match={name}" for name in only)]
    argv = [sys.executable, "-c", RUNNER, file, *options, suite]
    result = run(argv, env, check=False, cwd=directory, timeout=600, start_new_session=True)
    assert report.exists(), f"{suite} broke off:\n{result.stdout[-2000:]}{result.stderr[-2000:]}"
    verdicts = ("failure", "error", "skipped")
    return {
        case.get("name"): next((part.tag for part in case if part.tag in verdicts), "passed")
        for case in ElementTree.parse(report).iter("testcase")
    }


def differences(plain, preloaded):
    return {
        name: (plain.get(name), preloaded.get(name))
        for name in plain | preloaded
        if plain.get(name) != preloaded.get(name)
    }


def test_same_outcomes(mount, tmp_path):
    made = mount(files={"file": b"bytes"})
    sides = [(made.daemon.command_env, made.origin / "file"), (made.env, made.path / "file")]

    def run_both(suite, only=()):
        with ThreadPoolExecutor(len(sides)) as pool:
            return list(pool.map(lambda side: outcomes(suite, *side, tmp_path, only), sides))

    def lasting_differences(suite):
        plain, preloaded = run_both(suite)
        assert list(plain.values()).count("passed") > 30, f"{suite} hardly ran"
        # Some of these tests depend on timing, so a difference has to show twice.
        suspects = differences(plain, preloaded)
        return suspects and differences(*run_both(suite, suspects))

    with ThreadPoolExecutor(len(SUITES)) as pool:  # they sleep most of the time
        found = dict(zip(SUITES, pool.map(lasting_differences, SUITES), strict=True))
    assert found == {suite: {} for suite in SUITES}
