"""Programs print the same, and leave the same files, as in a local directory."""

import shutil
import sys

import pytest
from outputs import BARE, MODES, PROGRAMS, PUBLISHING, files_in

from harness.process import clean_environment, run

FILES = {"old": b"it was there", "tree/a": b"a", "tree/deep/b": b"b" * 5000}

REDIRECTIONS = """
echo stale > log; echo start > log; for i in 1 2; do echo $i >> log; done
exec 3>> log; sh -c 'echo child >&3'; tail -n 1 log; echo end >&3; exec 3>&-
(exec seq 1000 > numbers); sh -c 'seq 3 > by-dash; { echo x; seq 2; } >> by-dash'
{ echo one; echo two >> /dev/stdout; } >> again
{ yes | head -n 1; } > piped 2>&1
: > empty; touch touched; sed -i s/start/begin/ log; tee -a old < log > copy
flock lock sh -c 'flock -n lock true || echo held'
printf '#!/bin/sh\\necho script\\n' > run; chmod +x run; ./run; cp /bin/echo echo; ./echo program
"""
TOOLS = """
mkdir -p "$WORK/source/d"; seq 9 > "$WORK/source/d/f"; chmod 640 "$WORK/source/d/f"
chmod 750 "$WORK/source/d"; touch -d @1234567890.5 "$WORK"/source/d/f "$WORK"/source/d
cp -a "$WORK/source" copied; tar -C "$WORK" -c source | tar -xp
mv tree moved; mv moved/deep/b b; rmdir moved/deep 2> /dev/null || true; cp -r moved tree2
mv "$WORK/source/d/f" from-outside; mv old "$WORK/out"; cat "$WORK/out"
install -m 711 b c/ 2>&1 || true
rm -r tree2; dd if=b of=b2 bs=1k seek=3 conv=fsync status=none; truncate -s 10 b; sort -o b2 b2
stat -c '%n %a %.1Y' copied/d copied/d/f from-outside; stat -c '%n %a %Y' source/d source/d/f
"""
PYTHON = """
"$PYTHON" - <<'END'
import fcntl, importlib, multiprocessing, os, shutil, sqlite3, sys, tempfile, zipfile
from pathlib import Path
with sqlite3.connect("db") as db:
    db.execute("create table t(x)")
    for i in range(3):
        db.execute("insert into t values (?)", (i,)); db.commit()
print(sqlite3.connect("db").execute("select sum(x) from t").fetchall())
with tempfile.TemporaryDirectory(dir=".") as scratch, tempfile.TemporaryFile(dir=scratch) as file:
    file.write(b"scratch")
    shutil.copytree("tree", f"{scratch}/tree"); shutil.move(f"{scratch}/tree", "kept")
with zipfile.ZipFile("a.zip", "w") as archive:
    archive.writestr(zipfile.ZipInfo("x"), "y")
sys.dont_write_bytecode = True
for name in "first", "second":
    Path(f"{name}.py").write_text(f"print('{name}')"); importlib.import_module(name)
def work(rank):
    global log
    log = open(f"rank{rank}", "w"); print(rank, file=log, flush=True)
    for _ in range(5):
        with open("count.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            Path("count").write_text(str(int(Path("count").read_text()) + 1))
Path("count").write_text("0")
workers = [multiprocessing.get_context("fork").Process(target=work, args=(n,)) for n in range(3)]
[worker.start() for worker in workers], [worker.join() for worker in workers]
END
"""
SUMMARY = "\nfind . -type f -print0 | sort -z | xargs -0 cksum"


def compare(out, tmp_path, argv_for):
    local = shutil.copytree(out.origin, tmp_path / "local")
    env = {"PYTHON": sys.executable, "LC_ALL": "C"}
    expected = run(argv_for(local), {**clean_environment(), **env, "WORK": str(tmp_path / "w1")})
    result = out.run(argv_for(out.path), env={**env, "WORK": str(tmp_path / "w2")})
    assert result.stdout.splitlines() == expected.stdout.splitlines()
    assert result.stderr == expected.stderr
    is_local = out.daemon.status()["mounts"][0]["write"] == "local"
    assert out.stored() == (FILES if is_local else files_in(local))
    return local


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("script", ["REDIRECTIONS", "TOOLS", "PYTHON"])
def test_a_script(output, tmp_path, mode, script):
    text = f'cd "$0"; umask 022\n{globals()[script]}{SUMMARY}'
    compare(output(mode, files=FILES), tmp_path, lambda root: ["bash", "-ec", text, root])


@pytest.mark.parametrize("mode", MODES)
def test_the_calls_of_libc(output, tmp_path, mode):
    program = tmp_path / "calls"
    run(["cc", "-o", program, PROGRAMS / "calls.c"], clean_environment())
    compare(output(mode, files=FILES), tmp_path, lambda root: [program, root])


@pytest.mark.parametrize("mode", PUBLISHING)
def test_torch_saves_and_loads(output, mode):
    out = output(mode)
    printed = out.code("""
        import torch
        os.mkdir("staging")
        torch.save(torch.arange(5 << 20), "staging/model.tmp")
        os.replace("staging/model.tmp", "staging/model.pt")
        os.rename("staging", "step-1")
        print(int(torch.load("step-1/model.pt").sum()))
    """)
    assert int(printed) == sum(range(5 << 20))
    assert out.stored() == {"step-1/model.pt": out.read("step-1/model.pt")}
    assert out.s3.count("GET") == 0


def test_a_directory_as_the_source(output, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(output("off", files=FILES).origin, source)
    local = shutil.copytree(source, tmp_path / "local")
    out = output("through", source=f"file://{source}")
    script = f'cd "$0"\n{REDIRECTIONS}mv tree moved; mkdir hollow'
    run(["bash", "-ec", script, local], clean_environment())
    out.run(["bash", "-ec", script, out.path])
    assert files_in(source) == files_in(local)
    assert sorted(p.name for p in source.iterdir()) == sorted(p.name for p in local.iterdir())


def test_what_a_store_cannot_hold_is_refused_as_tools_expect(output, tmp_path):
    out, other = output("through", files=FILES), tmp_path / "elsewhere"
    other.write_text("x")
    printed = out.code(f"""
        print(error_of(os.link, "old", "hard"), error_of(os.mkfifo, "pipe"),
              error_of(os.setxattr, "old", "user.x", b"y"),
              error_of(os.rename, "old", "{other}"), error_of(os.rename, "{other}", "new"),
              error_of(os.rmdir, "tree"), error_of(open, "/".join(["x" * 200] * 6), "w"))
        with open("new", "w") as file:
            print(os.listxattr(file.fileno()), os.statvfs(".").f_flag & os.ST_RDONLY)
    """)
    assert printed == "EPERM EPERM ENOTSUP EXDEV EXDEV ENOTEMPTY ENOENT\n[] 0\n"


def test_a_link_into_the_mount_leads_to_the_overlay_and_not_past_it(output, tmp_path):
    out, alias = output("through", files=FILES), tmp_path / "alias"
    alias.symlink_to(out.path)
    script = f"""
        cd {tmp_path}
        echo new > alias/new; chmod 600 alias/new; rm alias/old; echo more >> alias/tree/a
        ls alias alias/tree; stat -c %a alias/new; realpath alias/new
        test -e alias/old || echo gone
    """
    assert out.run(["bash", "-ec", script]).stdout.split() == [
        *("alias:", "new", "tree", "alias/tree:", "a", "deep"),
        *("600", f"{out.path}/new", "gone"),
    ]
    assert files_in(out.origin) == {
        "new": b"new\n",
        "tree/a": b"amore\n",
        "tree/deep/b": b"b" * 5000,
    }


def test_a_name_that_a_bare_rename_has_left_does_not_come_back(output):
    code = """
    for i in range(300):
        first, second, third = (b"%s/%s-%d" % (top, name, i) for name in (b"a", b"b", b"c"))
        with open(first, "wb") as file:
            file.write(b"bytes")
            assert bare("renameat", HERE, first, HERE, second) == 0
        assert bare("renameat", HERE, second, HERE, third) == 0
        assert not any(os.path.exists(second) for _ in range(50)), second
    """
    out = output("local")
    out.code(BARE + code)
    assert sorted(out.names()) == sorted(f"c-{i}" for i in range(300))
