"""The bench runs, and its checks catch what they should. Nothing here depends on a speed."""

import http.client
import os
import re
import sys
import time

import pytest

from bench import chart, publish, samples, saves, table
from bench.budgets import Figure
from bench.contest import BASELINE, Outcome, Sample, run_contest
from bench.copiers import COPIERS
from bench.jobs import CHUNK, Dataset, Job, JobFailed, Place, PythonJob, create, full_pass
from bench.rig import Rig, Settings
from bench.rows import ROWS
from harness.daemon import BUILD, REPOSITORY
from harness.link import LinkProcess
from harness.process import clean_environment, run

ROW = {row.name: row for row in ROWS}
FILES = Dataset("files", 3, 10_000)
LARGE = Dataset("large", 1, 2 * CHUNK)
TINY = Settings(scale=0.002, latency=0.001, package="PIL", wrapper=())


def run_bench(*flags, check=True):
    argv = [sys.executable, "-m", "bench.run", "--repeats", 1, "--scale", TINY.scale]
    argv += ["--latency", 1, "--package", TINY.package, *flags]
    env = {**clean_environment(), "ACCEL_TEST_BUILD": str(BUILD)}
    return run(argv, env, cwd=REPOSITORY, timeout=600, check=check)


def parse_table(output):
    lines = [line[1:-1].split("|") for line in output.splitlines() if line.startswith("|")]
    headings, _, *rows = ([cell.strip() for cell in line] for line in lines)
    return [dict(zip(headings, row, strict=True)) for row in rows]


def first_file(root, dataset):
    return root / dataset.name / "0000/000000.bin"


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def test_every_row_gets_a_figure_and_only_cold_rows_and_through_reach_the_origin():
    output = run_bench("--contestants", "accel", "accel-4k").stdout
    contests, costs, clusters = output.split("\n\n")[1:]
    lines = parse_table(contests)

    expected = [(row.title, str(threads)) for row in ROWS for threads in row.targets]
    assert [(line["Work"], line["Threads"]) for line in lines] == expected
    for line in lines:
        reached_origin = "request" in line["accel"] + line["accel, 4 KiB pages"]
        assert reached_origin == ("cold" in line["Work"] or "through" in line["Work"]), line
        if line["Target"] and not re.search("the better mount, or|s5cmd", line["Target"]):
            assert line["Met"].startswith(("yes", "no")), line
        assert line["Target"] or not line["Met"], line
        assert line["accel"].startswith("**"), line
    titles = " ".join(line["Cost"] for line in parse_table(costs))
    for words in ("files fetched", "8 KB samples", "rank's", "disk tier", "idle", "loop thread"):
        assert words in titles
    assert "`webhdfs://`" in titles and "`accel refresh PATH`" in titles
    kinds = {line["Cluster"].split()[0] for line in parse_table(clusters)}
    assert kinds == {"read", "plain", "4", "longest", "ring"}
    for line in parse_table(costs) + parse_table(clusters):
        assert re.match(r"\*\*-?\d", line["accel"]), line

    page = (REPOSITORY / "docs/performance.md").read_text()
    published = publish.with_results(page, f"cc -o reader\n{output}make: Leaving directory\n")
    assert f"{publish.START}\n{output}\n{publish.END}" in published
    assert published.startswith(page[:100]) and published.endswith(page[-3000:])
    with pytest.raises(ValueError, match="whole run"):
        publish.with_results(page, output.replace(clusters, ""))


def test_a_peer_that_cannot_mount_is_reported_with_its_reason(tmp_path, monkeypatch):
    s3fs = tmp_path / "s3fs"
    s3fs.write_text("#!/bin/sh\necho 'fuse: device not found' >&2\nexit 1\n")
    s3fs.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    output = run_bench("--rows", "stat", "--threads", 1, "--contestants", "s3fs").stdout

    assert [line["s3fs"] for line in parse_table(output)] == ["cannot mount"]
    assert "s3fs cannot mount: fuse: device not found" in output


def test_a_failed_measurement_fails_the_run():
    result = run_bench("--rows", "import", "--package", "no_such_package", check=False)

    assert result.returncode == 1
    assert parse_table(result.stdout)[0]["accel"] == "failed"
    assert "no package called no_such_package" in result.stdout


def test_a_contestant_that_serves_a_wrong_bit_gets_no_figure():
    row = ROW["110k"]
    with Rig(TINY) as rig:
        dataset = rig.provide(row.experiment.dataset.scaled(TINY.scale))
        path = first_file(rig.tmpfs.root, dataset)
        flip_bit(path, 54_321)
        rig.lasting_mount("accel").load(dataset.name)
        flip_bit(path, 54_321)  # now only the cache has the wrong bit

        outcome = run_contest(rig, row, 1, ["accel"], repeats=1)

    assert list(outcome.medians) == [BASELINE]
    assert "wrong bytes" in outcome.failed["accel"]


@pytest.mark.parametrize("name", ["save-back", "save-through", "save-small-local"])
def test_a_save_that_leaves_a_wrong_bit_gets_no_figure(name):
    row = ROW[name]
    with Rig(TINY) as rig:
        dataset = rig.provide(row.experiment.dataset.scaled(TINY.scale))
        flip_bit(first_file(rig.tmpfs.root, dataset), 5_001)  # which the saver then writes

        outcome = run_contest(rig, row, 1, ["accel"], repeats=1)

    assert not outcome.medians
    assert "wrong bytes" in outcome.failed["accel"]


@pytest.mark.parametrize("name", ["tls-map", "cpu-fresh"])
def test_a_cold_file_with_a_wrong_bit_that_no_timed_call_looks_at_gets_no_figure(name):
    row = ROW[name]
    with Rig(TINY) as rig:
        dataset = rig.provide(row.experiment.dataset.scaled(TINY.scale))
        flip_bit(first_file(rig.tmpfs.root, dataset), 5_001)

        outcome = run_contest(rig, row, 1, ["accel", *COPIERS], repeats=1)

    for contestant in {"accel", *COPIERS} - outcome.unavailable.keys():
        assert "wrong bytes" in outcome.failed[contestant]
    assert "accel" not in outcome.medians


def test_a_save_is_in_the_bucket_only_when_every_file_is_whole(tmp_path):
    create(FILES, tmp_path)
    assert saves.arrival(tmp_path, FILES) == pytest.approx(time.time(), abs=60)

    os.truncate(first_file(tmp_path, FILES), 0)
    assert saves.arrival(tmp_path, FILES) is None
    first_file(tmp_path, FILES).unlink()
    assert saves.arrival(tmp_path, FILES) is None


@pytest.mark.parametrize(
    ("job", "offset"),
    [
        (full_pass(FILES, 2), 5_001),
        (full_pass(LARGE, 2), CHUNK + 5_001),
        (Job("map", FILES, 3, 1), 5_001),
        (Job("stdio", FILES, 3, 1, check="all"), 5_001),
        (Job("sendfile", FILES, 3, 1, check="all"), 5_001),
        # Sampling looks at the last word of each read, and moves over the others.
        (Job("read", FILES, 3, 1), 9_999),
        (Job("read", FILES, 3 * 512, 1), 5_001),
        (Job("latency", FILES, 3, 1), 9_999),
        (Job("sequential", LARGE, 2, 1), 2 * CHUNK - 1),
        (Job("random", LARGE, 10_000, 2), CHUNK - 1),
    ],
    ids=lambda value: f"{value.work}-{value.check}" if isinstance(value, Job) else value,
)
def test_the_reader_catches_one_wrong_bit(tmp_path, job, offset):
    create(job.dataset, tmp_path)
    assert job.run(Place(tmp_path)) > 0

    flip_bit(first_file(tmp_path, job.dataset), offset)

    with pytest.raises(JobFailed, match=r"000000\.bin: wrong bytes"):
        job.run(Place(tmp_path))


@pytest.mark.parametrize("kind", ["files", "pread", "pread-tokens", "memmap"])
def test_a_dataset_catches_a_wrong_bit_at_the_end_of_a_sample(tmp_path, kind):
    create(LARGE, tmp_path)
    path = first_file(tmp_path, LARGE)
    dataset = samples.KINDS[kind](str(path))
    size = sum(dataset[index] for index in range(len(dataset)))

    with path.open("r+b") as file:  # in place, since it is mapped
        os.pwrite(file.fileno(), bytes([path.read_bytes()[size - 1] ^ 1]), size - 1)

    with pytest.raises(ValueError, match=f"sample {len(dataset) - 1}: wrong bytes"):
        dataset[len(dataset) - 1]


@pytest.mark.parametrize("work", ["read", "stat", "map"])
def test_the_reader_catches_a_short_file(tmp_path, work):
    create(FILES, tmp_path)
    os.truncate(first_file(tmp_path, FILES), FILES.size - 8)

    with pytest.raises(JobFailed, match="its size is 9992, not 10000"):
        Job(work, FILES, 3, 1).run(Place(tmp_path))


@pytest.fixture
def two_copies(tmp_path):
    served, reference = tmp_path / "served", tmp_path / "reference"
    create(FILES, served)
    create(FILES, reference)
    return served, reference


def test_both_listers_catch_a_wrong_name(two_copies):
    served, reference = two_copies
    jobs = [Job("readdir", FILES, 3, 1), PythonJob("walk", FILES, 3, 1, reference=reference)]
    assert all(job.run(Place(served)) > 0 for job in jobs)

    first_file(served, FILES).rename(first_file(served, FILES).with_name("000009.bin"))

    for job in jobs:
        with pytest.raises(JobFailed, match="wrong names"):
            job.run(Place(served))


def test_both_readers_catch_the_bytes_of_another_file(two_copies):
    served, reference = two_copies
    jobs = [Job("read", FILES, 3, 2), PythonJob("python", FILES, 3, 2, reference=reference)]
    assert all(job.run(Place(served)) > 0 for job in jobs)

    path = first_file(served, FILES)
    path.write_bytes(path.with_name("000001.bin").read_bytes())

    for job in jobs:
        with pytest.raises(JobFailed, match=r"000000\.bin: wrong bytes"):
            job.run(Place(served))


@pytest.mark.parametrize(
    ("name", "baseline", "accel", "cells"),
    [
        ("10k", 4e-6, 1e-6, "| yes | **4.00x** (1 µs) |"),
        ("10k", 4e-6, 2.5e-6, "| no | **1.60x** (2.5 µs) |"),
        ("outside-stat", 1e-6, 1.04e-6, "| yes | **+4.0 %** (1.04 µs) |"),
        ("outside-stat", 1e-6, 1.06e-6, "| no | **+6.0 %** (1.06 µs) |"),
        ("start", 1e-3, 1.2e-3, "| yes | **+0.20 ms** (1.2 ms) |"),
        ("start", 1e-3, 1.4e-3, "| no | **+0.40 ms** (1.4 ms) |"),
        ("sequential", CHUNK / 5e9, CHUNK / 15e9, "| yes | **3.00x** (15 GB/s) |"),
    ],
)
def test_the_table_judges_a_time_against_its_target(name, baseline, accel, cells):
    outcome = Outcome(ROW[name], 1, {BASELINE: Sample(baseline), "accel": Sample(accel)})

    assert table.line(outcome, ["accel"]).endswith(cells)


@pytest.mark.parametrize(("accel", "met"), [(1.0, "yes; yes (9.0x)"), (2.5, "no; no (3.6x)")])
def test_a_cold_row_is_judged_against_plain_gets_and_the_better_peer(accel, met):
    seconds = {BASELINE: 1.0, "accel": accel, "rclone": 9.0, "s3fs": 30.0}
    medians = {name: Sample(value) for name, value in seconds.items()}

    assert f"| {met} |" in table.line(Outcome(ROW["cold-scanned"], 4, medians), ["accel"])


@pytest.mark.parametrize(
    ("seconds", "met"),
    [
        ({"accel": 1.1, "s3fs": 1.5, "s5cmd": 1.0, "awscrt": 2.0}, "yes (1.4x); no (0.9x)"),
        ({"accel": 1.5, "s3fs": 3.0, "s5cmd": 3.0, "awscrt": 1.5}, "yes (2.0x); yes (1.0x)"),
        ({"accel": 1.5, "s3fs": 2.7}, "no (1.8x); ?"),
        ({"accel": 1.5}, ""),
    ],
)
def test_a_large_file_may_meet_either_of_two_targets_and_is_also_judged_by_copiers(seconds, met):
    medians = {name: Sample(value) for name, value in {BASELINE: 1.0, **seconds}.items()}

    assert f"| {met} |" in table.line(Outcome(ROW["tls-map"], 1, medians), ["accel"])


@pytest.mark.parametrize(
    ("target", "cells"),
    [
        ({"floor": 0.6}, "| ≥ 60% | no |"),
        ({"floor": 0.4}, "| ≥ 40% | yes |"),
        ({"limit": 0.6}, "| ≤ 60% | yes |"),
        ({"limit": 0.4}, "| ≤ 40% | no |"),
    ],
)
def test_a_figure_is_judged_against_its_floor_or_its_limit(target, cells):
    assert table.budget_line(Figure("share", 0.5, "{:.0%}", **target)).endswith(cells)


def test_the_chart_shows_the_published_table():
    rows = chart.read_rows((REPOSITORY / "docs/performance.md").read_text())

    assert len(rows) >= 5 and all(len(shares) == 3 for shares in rows.values())
    assert chart.draw(rows) == (REPOSITORY / "docs/cold.svg").read_text()


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_the_proxy_counts_delays_and_paces(s3, method):
    data = os.urandom(500_000) + b"\r\n\r\n" + os.urandom(500_000)
    sent, received = (None, data) if method == "GET" else (data, b"")
    s3.anonymous = True
    s3.put("bucket", "key", received)
    with LinkProcess(s3.address, latency=0.1, rate=10e6) as proxy:
        connection = http.client.HTTPConnection(proxy.url.removeprefix("http://"), timeout=60)
        started = time.monotonic()
        for _ in range(3):
            connection.request(method, "/bucket/key", sent)
            assert connection.getresponse().read() == received
        elapsed = time.monotonic() - started
        connection.close()

        assert proxy.requests == s3.count() == 3
    assert s3.get("bucket", "key") == data
    assert elapsed > 3 * (0.1 + 0.09)
