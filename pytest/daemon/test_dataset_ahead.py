"""Misses that keep landing in one tree fetch the rest of it, into room that nobody uses."""

import itertools

import pytest
from rig import KiB, MiB, content, dataset, keys_fetched, settled, shuffled, size_of


def first(files, count):
    return dict(itertools.islice(files.items(), count))


@pytest.mark.parametrize("scans", [True, False], ids=["after a scan", "with no scan"])
@pytest.mark.parametrize("classes", [1, 30])
def test_a_cold_shuffled_epoch_mostly_hits_and_wastes_nothing(mount, program, scans, classes):
    train = dataset("train", 900, 4 * KiB, classes)
    others = dataset("test", 300, 4 * KiB) | {"train/all.tar": bytes(MiB), "labels": b"a,b"}
    data = mount(files=train | others)
    data.s3.latency = 0.01
    reader = program(data)
    if scans:
        reader.walk(data.path)
    reader.read(data.path / "labels")
    reader.check(data.path, shuffled(train, 0))
    settled(data)
    assert data.counter("misses") < len(train) / 3
    assert set(keys_fetched(data)) == {"labels", *train}
    assert len(keys_fetched(data)) <= 1.05 * len(train)


def test_a_few_reads_earn_nothing_and_a_few_more_earn_little(mount, program):
    files = shuffled(dataset("train", 3000, 4 * KiB, classes=10), 0)
    data = mount(files=files)
    reader = program(data)
    reader.walk(data.path)
    reader.check(data.path, first(files, 3))
    settled(data)
    assert len(keys_fetched(data)) == 3
    reader.check(data.path, first(files, 30))
    settled(data)
    assert 30 < len(keys_fetched(data)) < 400


def test_a_move_to_another_tree_leaves_the_third_alone(mount, program):
    train, val = dataset("train", 400, KiB), dataset("val", 400, KiB)
    data = mount(files=train | val | dataset("test", 1000, KiB))
    reader = program(data)
    reader.walk(data.path)
    reader.check(data.path, shuffled(train, 0))
    reader.check(data.path, shuffled(val, 0))
    settled(data)
    assert sum(key.startswith("test/") for key in keys_fetched(data)) < 50


@pytest.mark.parametrize("policy", ["auto", "lru"])
def test_speculation_evicts_no_tree_in_use(mount, program, policy):
    used, new = dataset("used", 100, 100 * KiB), shuffled(dataset("new", 600, 100 * KiB), 0)
    data = mount({"memory": "32MiB", "eviction": policy}, files=used | new)
    regular, newcomer = program(data), program(data)
    newcomer.walk(data.path)
    data.daemon.accel("warm", data.path / "used", check=True)
    regular.check(data.path, used)
    data.s3.reset()
    for count in range(5, 45, 5):
        newcomer.check(data.path, first(new, count))
        regular.check(data.path, used)
    assert 100 < len(keys_fetched(data)) < 300
    assert not set(keys_fetched(data)) & set(used)


@pytest.mark.parametrize("bound", ["cache", "quota"])
def test_a_dataset_that_does_not_fit_is_not_fetched_twice_in_an_epoch(mount, program, bound):
    files = dataset("train", 1000, 96 * KiB, classes=10)
    half = size_of(files) // 2
    limits = ({"memory": half}, None) if bound == "cache" else (None, [{"path": "", "quota": half}])
    data = mount(*limits, files=files)
    data.s3.latency = 0.002
    reader = program(data)
    reader.walk(data.path)
    reader.check(data.path, shuffled(files, 0))
    assert data.s3.data_bytes() <= 1.05 * size_of(files)


def test_random_reads_of_one_large_file_fetch_the_rest_of_that_file(mount, program):
    body = content(0, 64 * MiB)
    data = mount(files={"db/data": body, "db/other": bytes(8 * MiB)})
    code = """
        import os, random, sys
        fd, chance = os.open(sys.argv[1], os.O_RDONLY), random.Random(0)
        for _ in range(24):
            os.pread(fd, 100, chance.randrange(1, 16000) * 4096 + 1)
    """
    data.python(code, data.path / "db/data")
    settled(data)
    assert set(keys_fetched(data)) == {"db/data"}
    assert data.counter("cached_bytes") > data.counter("misses") * 2 * MiB
