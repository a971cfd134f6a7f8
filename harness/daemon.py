"""An acceld of one's own, with a private run directory."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from harness.process import PATIENCE, Argument, clean_environment, run, wait_until

REPOSITORY = Path(__file__).resolve().parent.parent
BUILD = REPOSITORY / os.environ.get("ACCEL_TEST_BUILD", "build")

SANITIZER_REPORT = re.compile(r"(ERROR|SUMMARY): \w+Sanitizer|: runtime error: ")


class Daemon:
    """Runs for the length of a `with` block, which fails if the daemon crashed, did not exit with 0
    on SIGTERM, or logged a sanitizer's report.

    `workdir` gets the policy, the log and the daemon's temporary files. `env` adds to the daemon's
    environment. `launcher` is a command that execs the daemon, such as setpriv with its flags.
    The attribute `env` is the whole environment for a preloaded program; it has no credentials.
    """

    def __init__(
        self,
        workdir: str | os.PathLike[str],
        policy: Mapping[str, Any],
        env: Mapping[str, str] | None = None,
        *,
        launcher: Sequence[Argument] = (),
        build: Path = BUILD,
    ) -> None:
        self.workdir = Path(workdir).absolute()
        self.workdir.mkdir(parents=True, exist_ok=True)
        self.policy_file = self.workdir / "policy.yaml"
        self.log_file = self.workdir / "acceld.log"
        self.log_file.write_bytes(b"")
        self.rewrite_policy(policy)
        self.launcher = launcher
        self.build = build
        self.run_dir = Path(tempfile.mkdtemp(prefix="accel-test-", dir="/dev/shm"))
        self.run_dir.chmod(0o755)
        self.command_env = {**clean_environment(), "ACCEL_DIR": str(self.run_dir)}
        self.env = {**self.command_env, "LD_PRELOAD": str(build / "libaccel.so")}
        self.daemon_env = {**self.command_env, "TMPDIR": str(self.workdir), **(env or {})}
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the daemon if it runs, and removes the run directory."""
        try:
            self.stop()
        finally:
            shutil.rmtree(self.run_dir, ignore_errors=True)

    @property
    def pid(self) -> int:
        assert self._process, "the daemon is not running"
        return self._process.pid

    def rewrite_policy(self, policy: Mapping[str, Any]) -> None:
        """Writes the file and no more: the daemon reads it at its next start or reload."""
        self.policy = policy
        text = json.dumps(policy, indent=2, default=str, ensure_ascii=False)  # JSON is YAML
        self.policy_file.write_text(text + "\n", encoding="utf-8")

    def start(self, *, wait: bool = True) -> None:
        assert not self._process, "the daemon is running already"
        argv = [*self.launcher, self.build / "acceld", "-c", self.policy_file]
        with self.log_file.open("ab") as log:
            self._process = process = subprocess.Popen(
                [str(word) for word in argv],
                env=self.daemon_env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def serves() -> bool:
            if process.poll() is not None:
                self._process = None
                raise self._failure(f"exited with {process.returncode} as it started")
            return self.accel("status", "--json").returncode == 0

        if wait:
            wait_until(serves, "acceld to serve")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        process, self._process = self._process, None
        if process:
            process.send_signal(signal.SIGCONT)
            process.send_signal(how)
            try:
                process.wait(PATIENCE)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                raise self._failure(f"did not stop on {how.name}") from None
            if process.returncode != 0:
                raise self._failure(f"exited with {process.returncode}")
        if SANITIZER_REPORT.search(self.log_text()):
            raise self._failure("logged a sanitizer's report")

    def kill(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            if process.wait() != -signal.SIGKILL:
                raise self._failure(f"had exited with {process.returncode} already")

    def lose_run_dir(self) -> None:
        """Empties the run directory, as a reboot does."""
        shutil.rmtree(self.run_dir)
        self.run_dir.mkdir(0o755)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Holds the daemon under SIGSTOP."""
        pid = self.pid
        os.kill(pid, signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        try:
            yield
        finally:
            if self._process:
                self._process.send_signal(signal.SIGCONT)

    def log_text(self) -> str:
        """What this daemon has printed, over all its starts."""
        return self.log_file.read_text(encoding="utf-8", errors="surrogateescape")

    def accel(
        self, *args: Argument, check: bool = False, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Runs the command against this daemon."""
        env = options.pop("env", self.command_env)
        result = run([self.build / "accel", *args], env, check=check, **options)
        assert not SANITIZER_REPORT.search(str(result.stderr)), result.stderr
        return result

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self.accel("status", "--json", check=True).stdout)
        return status

    def counter(self, name: str, mount: str | os.PathLike[str] | None = None) -> int:
        """A field of `accel status --json` for one mount, or its sum over all."""
        mounts = self.status()["mounts"]
        values = [each[name] for each in mounts if mount is None or each["path"] == str(mount)]
        assert values, f"no mount at {mount}"
        return int(sum(values))

    def _failure(self, what: str) -> AssertionError:
        return AssertionError(f"acceld {what}; its log ends:\n{self.log_text()[-8000:]}")
