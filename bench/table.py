"""The results as Markdown."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.contest import BASELINE, Outcome, Row
from bench.rig import CONNECTION_RATE, Settings

HEADINGS = {"accel-4k": "accel, 4 KiB pages", "rclone": "rclone mount"}


def describe_run(settings: Settings, repeats: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    scaled = "" if settings.scale == 1 else f" Sizes are scaled by {settings.scale:g}."
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores,"
        f" Linux {platform.release()}, load {os.getloadavg()[0]:.1f} at the start."
        f" Medians of {repeats}; the origin takes {settings.latency * 1000:g} ms a request"
        f" and sends {CONNECTION_RATE / 1e6:g} MB/s a connection.{scaled}\n"
    )


def header(contestants: Sequence[str]) -> str:
    names = [HEADINGS.get(name, name) for name in contestants]
    cells = ["Work", "Threads", "Baseline", "Target", "Met", *names]
    return _line(cells) + "\n" + _line("---" for _ in cells)


def line(outcome: Outcome, contestants: Sequence[str]) -> str:
    row, medians = outcome.row, outcome.medians
    target = row.targets[outcome.threads]
    met = ""
    if target and BASELINE in medians and "accel" in medians:
        met = "yes" if target.is_met(medians["accel"].seconds, medians[BASELINE].seconds) else "no"
    baseline = _cell(outcome, BASELINE)
    cells = [row.title, str(outcome.threads), baseline and f"{row.baseline}: {baseline}"]
    return _line([*cells, str(target or ""), met, *(_cell(outcome, name) for name in contestants)])


def notes(outcomes: Sequence[Outcome]) -> list[str]:
    found = []
    for outcome in outcomes:
        found += [f"- {name} cannot mount: {why}" for name, why in outcome.unmounted.items()]
        found += [
            f"- {name} failed in {outcome.row.name}: {why}" for name, why in outcome.failed.items()
        ]
    return list(dict.fromkeys(found))


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def _cell(outcome: Outcome, name: str) -> str:
    if name in outcome.unmounted:
        return "cannot mount"
    if name in outcome.failed:
        return "failed"
    if name not in outcome.medians:
        return ""
    sample, baseline = outcome.medians[name], outcome.medians.get(BASELINE)
    text = _amount(outcome.row, sample.seconds)
    if sample.requests:
        text += f", {sample.requests} requests"
    target = outcome.row.targets[outcome.threads]
    if name == BASELINE or not target or not baseline:
        return text
    return f"**{target.compare(sample.seconds, baseline.seconds)}** ({text})"


def _amount(row: Row, seconds: float) -> str:
    if row.operation_bytes:
        return f"{row.operation_bytes / seconds / 1e9:.3g} GB/s"
    for unit, factor in (("µs", 1e6), ("ms", 1e3)):
        if round(seconds * factor) < 1000:
            return f"{seconds * factor:.3g} {unit}"
    return f"{seconds:.3g} s"
