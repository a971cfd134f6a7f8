"""Listings, held against a sorted list of the keys."""

import random

from s3_gateway import refused

from harness.http import Fault


def expected(keys, prefix, delimiter, marker):
    rows = set()
    for key in keys:
        head, found, _ = key[len(prefix) :].partition(delimiter) if delimiter else (key, "", "")
        if key.startswith(prefix):
            rows.add(prefix + head + found if found else key)
    return sorted(row for row in rows if row > marker)


def listed(it, operation, page_size, **options):
    rows = []
    pages = it.boto.get_paginator(operation).paginate(
        Bucket="bucket", PaginationConfig={"PageSize": page_size}, **options
    )
    for page in pages:
        keys = [each["Key"] for each in page.get("Contents", page.get("Versions", []))]
        prefixes = [each["Prefix"] for each in page.get("CommonPrefixes", [])]
        assert keys == sorted(keys) and prefixes == sorted(prefixes)
        assert len(keys + prefixes) == page_size or not page["IsTruncated"]
        rows += sorted(keys + prefixes)
    return rows


def test_pages_are_in_the_order_of_keys(gateway):
    """The names have bytes on both sides of the slash, where that order differs from the names'."""
    chance = random.Random(2)
    names = ["a", "a-", "a-b", "a.b", "a.b-c", "a0", "ab", "b", "b b", "-"]
    keys = {"/".join(chance.choices(names, k=chance.randint(1, 3))) for _ in range(120)}
    keys = sorted(key for key in keys if not any(other.startswith(key + "/") for other in keys))
    keys += ["a!", "a-a", "b.", "c/"]
    it = gateway(dict.fromkeys(keys, b""))
    markers = {"list_objects": "Marker", "list_objects_v2": "StartAfter"}
    markers["list_object_versions"] = "KeyMarker"
    assert listed(it, "list_objects_v2", 1) == sorted(keys)
    for _ in range(150):
        prefix = chance.choice(keys)[: chance.choice([0, 0, 1, 2, 3, 4, 6])]
        marker = chance.choice(keys)[: chance.choice([0, 1, 2, 4, 99])] + chance.choice(
            ["", "", "/"]
        )
        delimiter = chance.choice(["", "/", "/", "-", "b/", "a"])
        operation = chance.choice([*markers])
        options = {"Prefix": prefix, "Delimiter": delimiter, markers[operation]: marker}
        rows = listed(it, operation, chance.choice([3, 20, 1000]), **options)
        assert rows == expected(keys, prefix, delimiter, marker), (operation, options)


def test_an_entry_says_what_head_says(gateway, s3):
    it = gateway({"a/b": b"12345"})
    [entry] = it.boto.list_objects_v2(Bucket="bucket")["Contents"]
    head = it.head("a/b")
    assert (entry["Size"], entry["ETag"]) == (5, head["ETag"])
    assert entry["LastModified"] == head["LastModified"]
    assert s3.count() == s3.count("LIST")
    for prefix in ["missing/", "a/b/", "../", "a//", "/", "x" * 2000]:
        assert it.keys(Prefix=prefix) == []
    assert it.boto.list_objects_v2(Bucket="bucket", MaxKeys=0)["KeyCount"] == 0
    assert it.signed("GET", "/bucket?max-keys=many").code == "InvalidArgument"


def test_later_pages_ask_the_source_nothing(gateway, s3):
    it = gateway({f"{i:03}": b"" for i in range(50)}, write="through")
    assert len(listed(it, "list_objects_v2", 5)) == 50
    assert s3.count() == 1


def test_a_listing_that_fails_is_not_taken_for_a_short_one(gateway, s3):
    it = gateway({"a/1": b"", "b/2": b""}, prefetch="off")
    it.keys(Delimiter="/")
    s3.inject(Fault.DENY, times=None)
    with refused("AccessDenied"):
        it.keys()


def test_only_what_a_mount_covers_is_served(gateway, s3, tmp_path):
    it = gateway(
        {"in/side/a": b"a", "in/sider": b"hidden"}, source="s3://bucket/in/side", write="through"
    )
    assert it.keys(Prefix="in/side/") == ["in/side/a"]
    assert it.keys(Prefix="in/side/", StartAfter="in/a") == ["in/side/a"]
    assert it.keys(Prefix="in/side/", StartAfter="in/t") == []
    s3.reset()
    for prefix in ["", "in/", "in/side"]:
        with refused("AccessDenied", "add a mount"):
            it.keys(Prefix=prefix)
    for call in (it.get, it.put):
        with refused("AccessDenied", "add a mount"):
            call("in/sider")
        with refused("NoSuchBucket", "`bucket: other`"):
            call("a", bucket="other")
    for target in ["in/side/../sider", "in/side/%2E%2E/sider", "in/side//a", "in/side/a%00"]:
        assert it.signed("GET", f"/bucket/{target}").code == "InvalidArgument"
    it.put("in/")  # pyarrow makes each directory above its files
    it.boto.head_bucket(Bucket="bucket")
    it.boto.create_bucket(Bucket="bucket")
    with refused("AccessDenied"):
        it.boto.delete_bucket(Bucket="bucket")
    assert s3.count() == 0


def test_links_are_followed_within_the_mount_alone(gateway, tmp_path):
    (tmp_path / "outside").write_text("private")
    links = {"file": "dir/a", "to-dir": "dir", "out": tmp_path / "outside", "up": "../outside"}
    files = {f"{name}.rclonelink": str(target).encode() for name, target in links.items()}
    it = gateway({"dir/a": b"bytes", "loop.rclonelink": b"loop", **files})
    assert it.get("file") == it.get("to-dir/a") == b"bytes"
    entries = it.boto.list_objects_v2(Bucket="bucket")["Contents"]
    assert [(each["Key"], each["Size"]) for each in entries] == [("dir/a", 5), ("file", 5)]
    assert it.keys(Prefix="to-dir/") == ["to-dir/a"]
    for key in ("out", "up"):
        with refused("AccessDenied", "out of its mount"):
            it.get(key)
    with refused("NoSuchKey"):
        it.get("loop")
