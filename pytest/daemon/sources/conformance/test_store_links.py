"""Symbolic links in each writable store, with no daemon above it."""

import errno

import pytest

from harness.ufs import LINK, LIST_FLAT, REMOVE

pytestmark = pytest.mark.stores(where=lambda kind: kind.writable)
with_objects = pytest.mark.stores(where=lambda kind: kind.name != "file")


def target_of(source, key):
    attr = source.stat(key).ok().attr
    assert attr.is_link
    return source.read(key, attr.size, tag=attr.tag).ok().data


def test_a_link_is_stored_listed_copied_and_removed_under_its_own_name(source):
    made = source.store("d/a b", b"../step-900", expected="", entry_kind=LINK).ok().attr
    listed = source.list("d")["a b"]
    assert (made.is_link, listed.is_link, listed.size, listed.tag) == (True, True, 11, made.tag)
    assert target_of(source, "d/a b") == b"../step-900"
    assert source.read("d/a b", 100).error == errno.ENOENT
    assert source.stat("d/a b.rclonelink").error == errno.ENOENT
    assert source.copy("d/moved", "d/a b", made, expected="").ok().attr.is_link
    source.change(REMOVE, "d/a b", expected=made.tag).ok()
    assert list(source.list("d")) == ["moved"]
    assert target_of(source, "d/moved") == b"../step-900"
    source.change(REMOVE, "d/moved").ok()
    assert source.stat("d/moved").error == errno.ENOENT


def test_a_link_and_a_file_replace_each_other_and_each_change_may_be_repeated(source):
    tag = source.store("name", b"first").ok().attr.tag
    for number, is_link in enumerate([True, True, False, True], 1):
        data, kind = b"bytes %d" % number, LINK if is_link else 0
        tags = {source.store("name", data, expected=tag, id=number, entry_kind=kind).ok().attr.tag}
        tags.add(source.store("name", data, expected=tag, id=number, entry_kind=kind).ok().attr.tag)
        [(name, listed)] = source.list().items()
        assert (name, listed.is_link, {listed.tag}) == ("name", is_link, tags)
        tag = listed.tag
        assert source.read("name", len(data), tag=tag).ok().data == data
    source.change(REMOVE, "name", expected=tag).ok()
    assert source.stat("name").error == errno.ENOENT


def test_another_writers_file_or_link_is_kept(source):
    old = source.store("file", b"old").ok().attr
    theirs = source.store("file", b"theirs").ok().attr
    for expected in ["", old.tag]:
        refused = source.store("file", b"target", expected=expected, entry_kind=LINK)
        assert (refused.error, refused.attr.tag) == (errno.EEXIST, theirs.tag)
    old = source.store("link", b"old", entry_kind=LINK).ok().attr
    theirs = source.store("link", b"theirs", entry_kind=LINK).ok().attr
    for kind, expected in [(LINK, ""), (LINK, old.tag), (0, old.tag)]:
        refused = source.store("link", b"ours", expected=expected, entry_kind=kind)
        assert (refused.error, refused.attr.tag) == (errno.EEXIST, theirs.tag)
    assert source.change(REMOVE, "link", expected=old.tag).error == errno.EEXIST
    assert target_of(source, "link") == b"theirs"
    assert {name: attr.is_link for name, attr in source.list().items()} == {
        "file": False,
        "link": True,
    }


@with_objects
def test_a_link_is_the_object_that_rclone_makes(store, prefix, source):
    source.store("ours", b"target", entry_kind=LINK).ok()
    assert store.get(f"{prefix}/ours.rclonelink") == b"target"
    no_links = {"empty.rclonelink": b"", "long.rclonelink": b"x" * 4096, ".rclonelink": b"x"}
    for name, data in {"theirs.rclonelink": b"/etc", **no_links}.items():
        store.put(f"{prefix}/{name}", data)
    links = {name: attr.is_link for name, attr in source.list().items()}
    assert links == {"ours": True, "theirs": True} | dict.fromkeys(no_links, False)
    assert target_of(source, "theirs") == b"/etc"
    assert source.stat("long").error == errno.ENOENT
    assert source.stat("long.rclonelink").ok().attr.size == 4096
    assert source.read("theirs.rclonelink", 100).error == errno.ENOENT


@with_objects
def test_a_link_is_found_among_many_keys_that_start_with_its_name(store, prefix, source):
    for number in range(40):
        store.put(f"{prefix}/step-{number}", b"")
    assert source.stat("step").error == errno.ENOENT
    store.put(f"{prefix}/step.rclonelink", b"step-39")
    assert target_of(source, "step") == b"step-39"


@pytest.mark.stores(where=lambda kind: kind.name not in ("file", "webhdfs-mock"))
def test_a_flat_listing_shows_links(source):
    source.store("top/d/link", b"target", entry_kind=LINK).ok()
    assert source.page(LIST_FLAT, "top/").ok().entries["d/link"].is_link
