"""Runs the tests that need root for a user who is not root."""

import sys

import pytest

from harness.daemon import BUILD, REPOSITORY
from harness.process import clean_environment, run


@pytest.mark.sudo
def test_the_tests_that_need_root_pass_through_sudo():
    as_root = ["sudo", "-n", "env", f"ACCEL_TEST_BUILD={BUILD}", "PYTHONDONTWRITEBYTECODE=1"]
    tests = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-m", "root"]
    run([*as_root, *tests], clean_environment(), cwd=REPOSITORY, timeout=600)
