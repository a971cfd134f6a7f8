"""Hands a list of paths to `accel plan`."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

PATIENCE_SECONDS = 120


class PlanError(Exception):
    """The plan did not reach a daemon. Reading works without one, only more slowly."""


def _find_command() -> str | None:
    """The command that came with the preloaded library speaks the same version as that does."""
    for library in map(Path, re.split("[: ]", os.environ.get("LD_PRELOAD", ""))):
        if library.name == "libaccel.so" and library.is_absolute():
            for directory in (library.parent, library.parent.parent / "bin"):
                if found := shutil.which("accel", path=directory):
                    return found
    return shutil.which("accel")


def plan(paths: Iterable[str | bytes | os.PathLike[str]], *, name: str = "") -> None:
    """Announces that this job will read `paths` in that order.

    It replaces the job's earlier plan of the same `name`; no paths withdraw that. It returns once
    the daemon has the list, before anything is fetched.
    """
    command = _find_command()
    if not command:
        raise PlanError("cannot find the `accel` command; put it on PATH")
    listed = b"".join(os.fsencode(path) + b"\0" for path in paths)
    try:
        result = subprocess.run(
            [command, "plan", "--quiet", f"--name={name}", "-"],
            input=listed,
            capture_output=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PlanError(f"cannot run {command}: {error}") from error
    if result.returncode != 0:
        reason = result.stderr.decode(errors="replace").strip()
        raise PlanError(reason or f"{command} exited with {result.returncode}")
