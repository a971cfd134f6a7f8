"""Stored modes, owners and times in each writable store, with no daemon above it."""

import errno

import pytest
from rig import MiB, content

from harness.ufs import (
    DIRECTORY,
    LINK,
    MAKE_DIRECTORY,
    OWN_ATTRIBUTES,
    REMOVE,
    REMOVE_DIRECTORY,
    SET_ATTRIBUTES,
)

pytestmark = pytest.mark.stores(where=lambda kind: kind.writable)

PRIVATE = {"mode": 0o600, "owner": [1234, 4321], "mtime_ns": 1_500_000_000_123_456_789}
SETUID = {"mode": 0o4055, "owner": [7, 8]}
CLOSED = {"mode": 0o700, "owner": [1234, 4321]}


@pytest.fixture
def node(open_source):
    """Opens the source anew, as another node would."""
    return lambda: open_source(attributes=OWN_ATTRIBUTES)


@pytest.mark.parametrize("size", [10, 17 * MiB])
def test_they_ride_on_the_upload_and_show_in_every_kind_of_reply(node, open_source, size):
    writer = node()
    assert writer.store("a/b/file", content(1, size), stored=PRIVATE).ok().attr.stored == PRIVATE
    writer.store("a/b/plain", b"x").ok()
    assert node().stat("a/b/file").ok().attr.stored == PRIVATE
    assert node().read("a/b/file", 10).ok().attr.stored == PRIVATE
    listed = {name: attr.stored for name, attr in node().list("a/b").items()}
    assert listed == {"file": PRIVATE, "plain": {}}
    without = open_source()
    assert [list(without.list(key)) for key in ["", "a"]] == [["a"], ["b"]]
    assert without.read("a/b/file", 10).ok().attr.stored == {}


def test_a_later_change_keeps_the_bytes_and_tests_the_version(node, store, prefix):
    source = node()
    attr = source.store("file", b"bytes", stored=PRIVATE).ok().attr
    for _ in range(2):
        changed = source.change(
            SET_ATTRIBUTES, "file", size=5, expected=attr.tag, id=7, stored=SETUID
        ).ok()
    seen = node().stat("file").ok().attr
    assert (seen.stored, seen.tag) == (changed.attr.stored, changed.attr.tag)
    assert (seen.stored, store.get(f"{prefix}/file")) == (SETUID, b"bytes")
    store.put(f"{prefix}/file", b"other")
    late = source.change(SET_ATTRIBUTES, "file", size=5, expected=seen.tag, stored=PRIVATE)
    assert (late.error, store.get(f"{prefix}/file")) == (errno.EEXIST, b"other")
    assert node().stat("file").ok().attr.stored == {}


def test_a_copy_takes_the_given_ones_to_a_new_directory(node):
    source = node()
    attr = source.store("file", b"bytes", stored=PRIVATE).ok().attr
    source.copy("new/copy", "file", attr, stored=SETUID).ok()
    assert node().list("new")["copy"].stored == SETUID


@pytest.mark.root
def test_a_link_has_an_owner(node):
    stored = {"owner": [0, 4321]}
    node().store("link", b"target", entry_kind=LINK, stored=stored).ok()
    for seen in node().stat("link").ok().attr, node().list()["link"]:
        assert (seen.is_link, seen.stored) == (True, stored)


def test_those_of_the_directories_above_come_with_any_name(node, store, prefix):
    source = node()
    source.change(MAKE_DIRECTORY, "a/closed", stored=CLOSED).ok()
    source.change(MAKE_DIRECTORY, "a/closed", stored={"mode": 0o777}).ok()
    store.put(f"{prefix}/a/closed/below/file", b"x")
    asks = [
        lambda fresh: fresh.stat("a/closed/below/file").ok(),
        lambda fresh: fresh.read("a/closed/below/file", 1).ok(),
        lambda fresh: fresh.list("a/closed/below"),
    ]
    for ask in asks:
        ask(fresh := node())
        known = [fresh.known_directory(key).stored for key in ["a", "a/closed", "a/closed/below"]]
        assert known == [{}, CLOSED, {}]
    sticky = {"mode": 0o1777, "owner": [0, 0]}
    for key in ["a/closed", "a/closed/below"]:
        source.change(SET_ATTRIBUTES, key, entry_kind=DIRECTORY, stored=sticky).ok()
    assert node().list("a")["closed"].stored == sticky
    assert node().stat("a/closed/below").ok().attr.stored == sticky


def test_a_removed_directory_is_gone_and_one_that_stays_is_still_closed(node):
    source = node()
    source.change(MAKE_DIRECTORY, "d", stored=CLOSED).ok()
    attr = source.store("d/file", b"x", stored=PRIVATE).ok().attr
    source.change(REMOVE_DIRECTORY, "d").ok()
    assert node().list()["d"].stored == CLOSED
    source.change(REMOVE, "d/file", expected=attr.tag).ok()
    assert node().list("d") == {}
    node().change(REMOVE_DIRECTORY, "d").ok()
    assert node().list() == {}
    assert node().stat("d").error == errno.ENOENT


def test_a_node_that_found_no_flag_sees_those_of_a_newer_file(node, store, prefix):
    store.put(f"{prefix}/old", b"x")
    early = node()
    early.list()
    source = node()
    source.change(MAKE_DIRECTORY, "d", stored=CLOSED).ok()
    source.store("d/file", b"x", stored=SETUID).ok()
    assert early.stat("d/file").ok().attr.stored == SETUID
    assert early.known_directory("d").stored == CLOSED
