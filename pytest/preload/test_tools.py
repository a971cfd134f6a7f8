"""Everyday programs print on a mount what they print on a local copy."""

import sqlite3

import pytest
from differential import ROOT, shell

from harness.mount import python_argv

SCRIPTS = {
    "listing": """
        ls -AR | cksum
        ls -l dir | wc -l
        echo */ dir/*/*.txt many/19?
        find . -type f -size +1k -printf '%P %s\\n' | sort
        find dir -type f -execdir cat {} + | sort
        du --bytes --total ./*.bin
        df . > /dev/null
    """,
    "filters": """
        sha256sum ./*.bin
        wc lines.txt
        sort -r lines.txt | cksum
        tac lines.txt | cksum
        tail -c 100 large.bin | od -An -tx1
        sed -n 2000p lines.txt
        grep -r -c -e leaf dir | sort
        dd if=large.bin bs=1000 skip=3000 status=none | cksum
    """,
    "redirections": """
        wc -c < large.bin
        { read -r first; head -n 1; read -r third; echo "$first, $third"; } < lines.txt
        exec 5< lines.txt
        (read -r -u 5 line; echo "$line")
        head -n 2 <&5
        cksum /dev/fd/5 /dev/stdin < hello.txt
        sh -c 'read -r line; echo "$line"' <&5
    """,
    "copying": """
        cp -a . "$SCRATCH/copy"
        diff -r . "$SCRATCH/copy"
        chmod -R u+w "$SCRATCH"
        cat large.bin > "$SCRATCH/large"
        cmp large.bin "$SCRATCH/large"
        tar --sparse --xattrs --sort=name -cf - . | tar -xO | cksum
    """,
    "working_directories": """
        cd dir/deep && pwd -P && env pwd -P && realpath ../../hello.txt
        ln -s "$1/dir" "$SCRATCH/link"
        cd "$SCRATCH/link/deep" && cat leaf.txt && cd -P .. && pwd
        ls "$SCRATCH/link/"
        [ ../hello.txt -ef "$1/hello.txt" ] && [ ! inner.txt -ef ../hello.txt ]
    """,
    "stripped_environment": """
        env -i ls dir
        env -u LD_PRELOAD sh -c 'echo *; cat hello.txt'
        env -u ACCEL_DIR cat hello.txt
    """,
    "perl": """
        perl -MFile::Find -e 'find(sub { $size += -s if -f }, "."); print "$size\\n"'
        perl -e 'open STDIN, "<", "lines.txt" or die; sysseek STDIN, 70, 0; exec "head", "-n1"'
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_shell(twins, name):
    twins().compare(shell(SCRIPTS[name]))


PYTHON = {
    "walking": """
        import glob, os, pathlib, shutil, sys
        root = pathlib.Path(sys.argv[1])
        print(sorted((top, sorted(names)) for top, _, names in os.walk(root / "dir")))
        walk = os.fwalk(root)
        print(sum(os.stat(name, dir_fd=fd).st_size for *_, names, fd in walk for name in names))
        print(sorted(glob.glob("**/*.txt", root_dir=root, recursive=True)))
        copy = shutil.copytree(root / "dir", pathlib.Path("copy"))
        print(sorted((str(path), path.read_bytes()) for path in copy.rglob("*.txt")))
    """,
    "children": """
        import os, subprocess, sys
        with open(sys.argv[1] + "/lines.txt", "rb", buffering=0) as file:
            print(subprocess.check_output(["head", "-n", "2"], stdin=file), file.read(7))
            command = ["wc", "-c", f"/dev/fd/{file.fileno()}"]
            print(subprocess.check_output(command, pass_fds=[file.fileno()], env={}))
        print(subprocess.check_output(["ls"], cwd=sys.argv[1] + "/dir", env={}))
        print(os.listdir())
    """,
}


@pytest.mark.parametrize("name", PYTHON)
def test_python(twins, name):
    twins().compare(python_argv(PYTHON[name], ROOT))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_python_workers(twins, method):
    code = """
        import multiprocessing, os, pathlib, sys, zlib
        os.chdir(sys.argv[1])
        pathlib.Path("hello.txt").read_bytes()
        with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
            contents = pool.map(pathlib.Path.read_bytes, sorted(pathlib.Path("many").iterdir()))
        print(len(contents), zlib.crc32(b"".join(contents)))
    """
    twins().compare(python_argv(code, ROOT, method))


def test_sqlite(twins):
    database = sqlite3.connect(":memory:")
    database.execute("create table sample (number integer primary key, text)")
    database.executemany("insert into sample values (?, ?)", ((n, "x" * n) for n in range(3000)))
    code = """
        import sqlite3, sys
        for mapped in (0, 1 << 30):
            database = sqlite3.connect(f"file:{sys.argv[1]}/samples.db?mode=ro", uri=True)
            database.execute(f"pragma mmap_size = {mapped}")
            print(database.execute("select count(*), sum(length(text)) from sample").fetchone())
    """
    lines = twins({"samples.db": database.serialize()}).compare(python_argv(code, ROOT))
    assert lines[0] == str((3000, sum(range(3000))))
