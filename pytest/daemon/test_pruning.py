"""The listings of idle trees with nothing cached leave the index."""

import os

from harness.process import wait_until


def fill(data, top, count):
    (data.origin / top).mkdir()
    for i in range(count):
        (data.origin / top / f"{i:0200}").write_bytes(b"x")


def test_long_expired_listings_go_unless_data_is_cached(mount, program):
    data = mount(metadata_ttl="1s", prefetch="off")
    fill(data, "idle", 2000)
    fill(data, "cached", 100)
    reader = program(data)
    everything = reader.walk(data.path)
    fd = reader(os.open, data.path / f"idle/{7:0200}", os.O_RDONLY)
    reader.read(data.path / f"cached/{0:0200}")
    assert data.counter("files") == 2100

    wait_until(lambda: data.counter("files") == 100, "the idle tree to go")

    assert reader(os.read, fd, 9) == b"x"
    assert reader.walk(data.path) == everything


def test_a_crowding_index_keeps_the_tree_that_is_in_use(mount, program):
    data = mount({"memory": "4MiB"}, metadata_ttl="never", prefetch="off")
    fill(data, "idle", 3000)
    fill(data, "used", 1000)
    reader = program(data)
    reader.walk(data.path)
    data.s3.reset()
    names = iter(range(10**6))

    def is_pruned():
        reader(os.stat, data.path / f"used/{next(names) % 1000:0200}")
        return data.counter("files") == 1000

    wait_until(is_pruned, "the idle tree to go")
    assert len(reader.listdir(data.path / "used")) == 1000
    assert data.s3.count() == 0
