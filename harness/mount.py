"""A mount as a test sees it: the path that programs use, the directory behind it, its servers."""

import subprocess
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.daemon import Daemon
from harness.process import Argument, run
from harness.s3 import S3Server


def python_argv(code: str, *args: Argument) -> list[Argument]:
    """`code` may be indented."""
    return [sys.executable, "-c", textwrap.dedent(code), *args]


@dataclass
class Mount:
    path: Path  # only preloaded programs have it
    bucket: str
    prefix: str
    s3: S3Server
    daemon: Daemon

    @property
    def origin(self) -> Path:
        return self.s3.root / self.bucket / self.prefix

    @property
    def env(self) -> dict[str, str]:
        return self.daemon.env

    def put(self, name: str, data: bytes) -> None:
        """Stores an object in one step, under any name."""
        self.s3.put(self.bucket, f"{self.prefix}/{name}", data)

    def delete(self, name: str) -> None:
        self.s3.delete(self.bucket, f"{self.prefix}/{name}")

    def counter(self, name: str) -> int:
        return self.daemon.counter(name, self.path)

    def run(
        self, argv: Sequence[Argument], *, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Runs a preloaded program, which must succeed unless `check=False`. `env` adds to its
        environment, and the other options are subprocess.run's."""
        return run(argv, {**self.env, **(env or {})}, **options)

    def python(self, code: str, *args: Argument, **options: Any) -> str:
        """Runs preloaded Python, which must succeed, and returns what it printed."""
        return self.run(python_argv(code, *args), **options).stdout
