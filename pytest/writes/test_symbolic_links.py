"""Symbolic links through the library: on the node that made them, and on a fresh one."""

import os
import shutil
import subprocess
import sys

import pytest
from outputs import MODES, PROGRAMS

from harness.process import clean_environment, run

CALLS = 1000
HEAD = '#include <stdio.h>\n#include <stdlib.h>\n#define LIST "LD_LIBRARY_PATH"\n'
WALK = """
mkdir -p walk/d/e; echo one > walk/d/f; echo other > "$OUTSIDE/o"; cd walk
ln -s d/f to-file; ln -s d to-dir; ln -s "$PWD/d/e" absolute; ln -s nowhere dangling
ln -s to-file chain; ln -s .. d/e/up; ln -s "$OUTSIDE/o" out
"""


def compile_c(output, *arguments):
    subprocess.run(["cc", "-D_GNU_SOURCE", "-w", "-o", output, *arguments], check=True)
    return output


@pytest.fixture
def forget(tmp_path):
    """Restarts the daemon of an output as a node that has only the bucket."""

    def restart(out):
        out.daemon.stop()
        shutil.rmtree(out.tier)
        out.daemon.lose_run_dir()
        out.daemon.start()

    return restart


@pytest.mark.parametrize("seed", range(int(os.environ.get("ACCEL_TEST_SEEDS", "3"))))
def test_random_calls_end_as_on_a_local_disk(output, forget, tmp_path, seed):
    mode = MODES[seed % len(MODES)]
    out = output(mode, attributes=True)
    program = [sys.executable, PROGRAMS / "random_links.py"]
    local = [*program, tmp_path / "local", tmp_path / "beside-local", seed, CALLS]
    mounted = [*program, out.path, tmp_path / "beside-mount", seed, CALLS]
    expected = run(local, clean_environment()).stdout
    assert out.run(mounted, timeout=300).stdout.splitlines() == expected.splitlines()
    assert "ELOOP" in expected and expected.count("lrwx") > 3, "there were hardly any links"
    if mode != "local":
        forget(out)
    expected = run([*local, "reads"], clean_environment()).stdout
    assert out.run([*mounted, "reads"], timeout=300).stdout.splitlines() == expected.splitlines()


def test_libc_walks_alike_and_a_warm_link_is_a_hit(output, forget, tmp_path):
    out, local = output("back", metadata_ttl="never", timeout="2s"), tmp_path / "local"
    local.mkdir()
    env = {"OUTSIDE": str(tmp_path)}
    run(["bash", "-ec", WALK], {**clean_environment(), **env}, cwd=local)
    out.shell(WALK, env=env)
    walks = compile_c(tmp_path / "walks", PROGRAMS / "walks.c")
    expected = run([walks, local], clean_environment()).stdout.replace(str(local), str(out.path))

    def check():
        assert sorted(out.run([walks, out.path]).stdout.splitlines()) == sorted(
            expected.splitlines()
        )

    check()
    forget(out)
    check()
    assert out.get("walk/chain.rclonelink") == b"to-file"
    with out.daemon.paused():
        through_links = [out.path / "walk/chain", out.path / "walk/absolute/up/../to-dir/f"]
        assert out.run(["cat", *through_links]).stdout == "one\none\n"


def test_a_node_that_has_seen_nothing_writes_through_links(output):
    files = {"latest.rclonelink": b"step-9", "step-9/old": b"", "note.rclonelink": b"step-9/note"}
    out = output("back", files=files)
    out.shell("echo a > latest/new; echo b >> note; mv latest/old latest/moved")
    del files["step-9/old"]
    written = {"step-9/new": b"a\n", "step-9/note": b"b\n", "step-9/moved": b""}
    assert out.stored() == files | written


def test_a_link_is_replaced_and_a_tarball_keeps_its_links(output, tmp_path):
    out = output("back")
    script = f"""
        mkdir step-1 step-2 {tmp_path}/t; echo 2 > step-2/n
        ln -s step-1 latest; ln -sfn step-2 latest
        echo a > {tmp_path}/t/a; ln -s a {tmp_path}/t/l; ln -s /etc/nothing {tmp_path}/t/m
        tar c -C {tmp_path}/t . | tar x; cp -a latest copy; cat l copy/n; readlink m
    """
    assert out.shell(script).stdout == "a\n2\n/etc/nothing\n"
    assert out.stored()["latest.rclonelink"] == b"step-2"


def test_a_venv_is_used_on_a_fresh_node(output, forget):
    out = output("back")
    out.shell(f"""
        {sys.executable} -m venv --without-pip venv; echo 'print("imported")' > venv/lib64/m.py
        mv venv/lib64/m.py venv/lib64/python*/site-packages
        printf '#!%s/venv/bin/python\\nimport m, sys; print(sys.prefix)' "$PWD" > venv/bin/tool
        chmod +x venv/bin/tool
    """)
    script = ". venv/bin/activate; tool; python3 -c 'import sys; print(sys.executable)'"
    expected = f"imported\n{out.path}/venv\n{out.path}/venv/bin/python3\n"
    assert out.shell(script).stdout == expected
    forget(out)
    assert out.shell(script).stdout == expected


def test_a_git_clone_is_clean_on_a_fresh_node(output, forget, tmp_path):
    out = output("back", attributes=True)
    env = {"GIT_CONFIG_GLOBAL": "/dev/null"}
    make = """
        git init -q origin; cd origin; mkdir d; echo a > d/a.py; echo b > run; chmod +x run
        ln -s d/a.py link; ln -s missing dangling; git add .
        git -c user.name=a -c user.email=a@b commit -qm a
    """
    run(["bash", "-ec", make], {**clean_environment(), **env}, cwd=tmp_path)
    out.shell(f"git clone -q {tmp_path}/origin clone", env=env)
    forget(out)
    script = "cd clone; git status --short; git fsck; cat link; git config core.symlinks || echo on"
    assert out.shell(script, env=env).stdout == "a\non\n"


@pytest.mark.root
def test_another_users_directory_is_not_used_for_a_library(output, tmp_path):
    out = output("back")
    (tmp_path / "base.c").write_text("int base(void) { return 40; }")
    base = compile_c(tmp_path / "base.so", tmp_path / "base.c", "-shared", "-fPIC")
    out.shell(f"cp {base} base.so; ln -s base.so link.so")
    mount_id = out.staging_dir.name
    theirs = out.daemon.run_dir / f"mounts/{mount_id}/clients/aliases.0/.accel-code.{mount_id}"
    theirs.mkdir(parents=True)
    (theirs / "base.so").touch()
    os.chown(theirs.parent, 1234, 1234)
    load = "import ctypes; print([ctypes.CDLL(f'./{n}.so').base() for n in ('link', 'base')])"
    assert out.code(load) == "[40, 40]\n"
    assert os.listdir(theirs) == ["base.so"]


def test_programs_and_libraries_are_found_through_links(output, forget, tmp_path):
    """As in a conda environment: each name that the loader asks for is a link to a longer one."""
    sources = {
        "base": "int base(void) { return 40; }",
        "mid": "int base(void); int mid(void) { return base() + 2; }",
        "tool": 'int mid(void); int main() { printf("%d %s\\n", mid(), getenv(LIST)); }',
    }
    for name, text in sources.items():
        (tmp_path / f"{name}.c").write_text(f"{HEAD}{text}")
    origin = "-Wl,-rpath,$ORIGIN/../lib"
    shared = [tmp_path / "base.c", "-shared", "-fPIC", "-Wl,-soname,libbase.so.1"]
    base = compile_c(tmp_path / "libbase.so.1", *shared)
    shared = [tmp_path / "mid.c", base, "-shared", "-fPIC", "-Wl,-soname,libmid.so.1", origin]
    mid = compile_c(tmp_path / "libmid.so.1", *shared)
    compile_c(tmp_path / "tool", tmp_path / "tool.c", mid, origin, f"-Wl,-rpath-link,{tmp_path}")
    (tmp_path / "script").write_text('#!/bin/sh\necho "$0"\n')
    (tmp_path / "script").chmod(0o755)
    out = output("back")
    out.shell(f"""
        mkdir -p env/bin env/lib blobs; cp {tmp_path}/tool env/bin/tool-1; ln -s env/bin/tool-1 tool
        cp {base} env/lib/libbase.so.1.2; ln -s libbase.so.1.2 env/lib/libbase.so.1
        cp {mid} blobs/1234; ln -s ../../blobs/1234 env/lib/libmid.so.1
        ln -s {tmp_path}/script script
    """)
    load = "import ctypes; print(ctypes.CDLL('env/lib/libmid.so.1').mid())"
    script = f'./tool; ./script; {sys.executable} -c "{load}"'
    assert out.shell(script).stdout == "42 \n./script\n42\n"
    forget(out)
    assert out.shell(script).stdout == "42 \n./script\n42\n"
