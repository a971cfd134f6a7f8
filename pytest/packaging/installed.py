"""What the tests of the packaging share."""

import re
import shutil

from harness.daemon import BUILD, REPOSITORY
from harness.process import clean_environment, run

BINARIES = ["accel", "acceld", "libaccel.so"]
[VERSION] = re.findall(r'ACCEL_VERSION "(.*)"', (REPOSITORY / "base/macros.h").read_text())


def output(*argv, **options):
    return run(argv, clean_environment(), **options).stdout


def make(build, *arguments, tree=REPOSITORY):
    """Runs make on copies of the binaries under test, so that it builds and changes none."""
    build.mkdir(exist_ok=True)
    kept = [f"--old-file={shutil.copy(BUILD / name, build)}" for name in BINARIES]
    argv = ["env", "-u", "MAKEFLAGS", "make", "-s", f"BUILD={build}", "LDCONFIG=true"]
    return output(*argv, *kept, *arguments, cwd=tree)


def files_in(top):
    return {str(path.relative_to(top)) for path in top.rglob("*") if not path.is_dir()}


def flags_by_command():
    """The long flags of "acceld", "accel" and each "accel COMMAND", from their --help."""
    listed = output(BUILD / "accel", "--help").partition("Commands:\n")[2].partition("\n\n")[0]
    commands = [["accel", line.split()[0]] for line in listed.splitlines()]
    assert ["accel", "warm"] in commands
    return {
        " ".join([program, *words]): set(
            re.findall(
                r"(?m)^ +(?:-\w, )?(--[a-z0-9-]+)", output(BUILD / program, *words, "--help")
            )
        )
        for program, *words in [["acceld"], ["accel"], *commands]
    }


def switched_on(policy):
    """The example policy, with each setting that is commented out."""
    return re.sub(r"(?m)^( *)#(?! \S|$|     )", r"\1", policy)
