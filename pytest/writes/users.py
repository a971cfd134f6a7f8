"""Runs commands on a shared mount as users other than root."""

from dataclasses import dataclass
from pathlib import Path

from outputs import Output

ALICE, BOB, CAROL = 1234, 1235, 1236
TEAM = 4321


@dataclass
class User:
    out: Output
    public: Path  # has a copy of the library
    uid: int
    groups: tuple[int, ...] = ()

    def run(self, script, *, library=True):
        groups = f"--groups={','.join(map(str, self.groups))}" if self.groups else "--clear-groups"
        argv = ["setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", groups, "sh", "-ec"]
        env = {"LD_PRELOAD": str(self.public / "libaccel.so"), "OUT": str(self.out.path)}
        if not library:
            env["ACCEL_DISABLE"] = "1"
        start = "cd $OUT" if library else f"cd {self.out.upper}"
        return self.out.run([*argv, f"umask 022; {start}; {script}"], env=env, check=False)

    def does(self, script, **options):
        result = self.run(script, **options)
        assert (result.returncode, result.stderr) == (0, ""), script
        return result.stdout

    def is_refused(self, script, **options):
        error = self.run(script, **options).stderr
        return "Permission denied" in error or "not permitted" in error
