"""Links, modes, owners and times that a program sets on one node, as a fresh node shows them."""

import pytest

from harness.process import run

pytestmark = [pytest.mark.stores(where=lambda kind: kind.writable), pytest.mark.root]

MAKE = """
    mkdir -p open/gone; mkdir -m 700 closed; mkdir -m 1777 sticky
    echo 1 > open/tool; chmod 4751 open/tool; echo 2 > closed/file; chown 1234:4321 closed/file
    echo 3 > open/gone/file; chmod 600 open/gone/file; rm -r open/gone
    echo 4 > was-file; ln -sf open/tool was-file; ln -s x was-link; rm was-link; echo 5 > was-link
    ln -s ../closed open/up; ln -s /nowhere dangling; mv dangling moved
"""
CHANGE = """
    chmod 640 was-link; chmod 750 open; touch -d @1500000000.25 open/tool
    mv closed/file closed/new
"""
SHOW = """
    find . -mindepth 1 -printf '%P %M %U:%G %l\\n' | sort
    stat -c %.2Y open/tool; cat was-file was-link open/up/new
"""


def test_a_fresh_node_shows_what_a_local_disk_would(store, prefix, acceld, tmp_path):
    path, local = tmp_path / "mount", tmp_path / "local"
    local.mkdir()
    settings = store.settings(prefix) | {"write": "through", "access": {"mode": "0755"}}
    for script in MAKE, CHANGE, SHOW:
        with acceld({path: settings}, env=store.env or {"TZ": "UTC"}, start=False) as daemon:
            on_mount = run(["sh", "-ec", f"cd {path}; {script}"], daemon.env).stdout
            assert daemon.counter("origin_requests") > 0
        assert on_mount == run(["sh", "-ec", script], daemon.command_env, cwd=local).stdout
