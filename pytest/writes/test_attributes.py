"""How modes, owners and times reach the source."""

import time

import pytest
from outputs import FLAG, MIB, PUBLISHING, UPLOADS

from harness.process import wait_until
from harness.s3 import Fault

pytestmark = pytest.mark.root
SHARED = {"mode": "0777"}
STAT = "stat -c '%n %a %u:%g' "


def stored(out, name):
    """The permissions and the owner that an object has in the bucket, or None."""
    headers = out.s3.metadata(out.bucket, f"{out.prefix}/{name}")
    if "x-amz-meta-file-permissions" not in headers:
        return None
    return int(headers["x-amz-meta-file-permissions"], 8) & 0o7777, int(
        headers["x-amz-meta-file-owner"]
    )


def changes_of(out, name):
    return [kind for kind, key in out.commits() if key == name]


def fresh_node(out, output, **options):
    return output("back", source=f"s3://{out.bucket}/{out.prefix}", **options)


@pytest.mark.parametrize("mode", PUBLISHING)
def test_they_ride_on_the_upload(output, mode):
    out = output(mode, attributes=True)
    out.code("""
        os.mkdir("d", 0o750)
        with open("d/f", "w") as f:
            f.write("x"); f.flush()
            os.fchown(f.fileno(), 7, 8); os.fchmod(f.fileno(), 0o640); os.utime(f.fileno(), (3, 4))
        os.symlink("f", "d/l"); os.lchown("d/l", 5, 6)
    """)
    out.flush()
    assert changes_of(out, "d/f") == ["PUT"]
    other = fresh_node(out, output, attributes=True)
    assert other.shell(STAT + "d d/f d/l; stat -c '%X %Y' d/f").stdout.splitlines() == [
        "d 750 0:0",
        "d/f 640 7:8",
        "d/l 777 5:6",
        "3 4",
    ]


@pytest.mark.parametrize("mode", PUBLISHING)
@pytest.mark.parametrize("retired", [False, True])
def test_a_later_change_reaches_the_source_and_moves_no_bytes(output, mode, retired):
    out = output(mode, files={"old/f": b"old"}, access=SHARED)
    out.shell("mkdir d; echo new > d/f; touch -d @9 d/f")
    out.retire() if retired else out.flush()
    sent = out.counter("uploaded_bytes")
    out.shell("chmod 600 d/f old/f; chown 7:8 d/f; chmod 700 d; chmod 711 old; touch -d @5 old/f")
    out.shell("mv d e")
    out.flush()
    assert out.counter("uploaded_bytes") == sent
    script = STAT + "e e/f old old/f; stat -c %Y e/f old/f; cat e/f old/f"
    expected = "e 700 0:0\ne/f 600 7:8\nold 711 0:0\nold/f 600 0:0\n9\n5\nnew\nold"
    assert fresh_node(out, output, access=SHARED).shell(script).stdout == expected
    out.retire()
    assert out.shell(script).stdout == expected


def test_the_defaults_store_nothing_and_can_come_back(output):
    out = output("back", attributes=True, file_mode="0644")
    out.shell("umask 022; mkdir d; echo a > d/plain; ln -s plain d/l")
    assert set(out.stored()) == {"d/plain", "d/l.rclonelink"}
    assert (stored(out, "d/plain"), list(out.origin.rglob(FLAG))) == (None, [])
    out.shell("chmod 600 d/plain")
    out.flush()
    out.shell("chmod 644 d/plain; echo more >> d/plain; mv d/plain f")
    out.flush()
    other = fresh_node(out, output, attributes=True, file_mode="0644")
    assert other.shell(STAT + "f").stdout == "f 644 0:0\n"


def test_without_attributes_a_chmod_stays_on_the_node(output):
    out = output("through", files={"f": b"x"})
    out.shell("chmod 600 f; mkdir -m 700 d")
    assert (out.commits(), stored(out, "f")) == ([], None)


def test_a_chmod_outlives_the_daemon(output):
    out = output("back", files={"f": b"x"}, access=SHARED)
    out.s3.inject(Fault.SLOW_DOWN, kind=UPLOADS)
    out.shell("chmod 600 f")
    out.daemon.kill()
    out.s3.heal()
    out.daemon.start()
    out.flush()
    assert stored(out, "f") == (0o600, 0)


def test_a_chmod_during_the_upload_follows_it(output):
    out = output("back", access=SHARED)
    out.s3.inject(Fault.STALL, kind="PUT", key="/f")
    out.shell("echo x > f")
    wait_until(lambda: any(e.kind == "PUT" and e.key.endswith("/f") for e in out.s3.log), "a try")
    out.shell("chmod 600 f")
    out.s3.heal()
    out.flush()
    assert stored(out, "f") == (0o600, 0)


def test_early_parts_never_land_with_wider_rights(output):
    out = output("through", access=SHARED)
    code = f"""
        with open("f", "wb", buffering=0) as f:
            pause()
            while sys.stdin.readline() == "\\n":
                f.write(bytes({12 * MIB})); print(flush=True)
            os.fchmod(f.fileno(), 0o600)
    """
    with out.started(code) as writer:
        writer.release()
        wait_until(lambda: writer.go_on() or out.s3.count("BEGIN"), "an early upload")
        assert writer.process.communicate("end\n")[1] == ""
    out.flush()
    assert (changes_of(out, "f"), stored(out, "f")) == (["COMPLETE"], (0o600, 0))


@pytest.mark.parametrize("existed", [False, True])
def test_nothing_enters_a_directory_before_its_mode(output, existed):
    out = output("back", files={"d/old": b""} if existed else {}, access=SHARED)
    out.s3.inject(Fault.DENY, kind=UPLOADS, key="/d/")
    out.shell("chmod 700 d" if existed else "mkdir -m 700 d")
    out.await_problem("failed")
    out.shell("echo secret > d/f")
    assert out.daemon.accel("flush").returncode == 1
    assert not any(e.key.endswith("d/f") for e in out.s3.log if e.kind in UPLOADS)
    out.s3.heal()
    assert out.stored()["d/f"] == b"secret\n"


def test_a_directory_that_is_made_again_has_its_new_mode(output):
    out = output("back", access=SHARED)
    out.shell("mkdir -m 755 d")
    out.retire()
    out.shell("rmdir d; mkdir -m 700 d")
    out.flush()
    assert fresh_node(out, output, access=SHARED).shell(STAT + "d").stdout == "d 700 0:0\n"


def test_partial_and_conflict_copies_keep_the_mode(output):
    out = output("back", files={"both": b"old"}, access=SHARED)
    code = """
        os.umask(0o077)
        both = open("both", "a"); os.chmod("both", 0o640); both.write("ours")
        killed = open("killed", "w"); killed.write("half"); killed.flush()
        pause(); both.close(); pause()
    """
    with out.started(code) as writer:
        out.flush()
        out.s3.put(out.bucket, f"{out.prefix}/both", b"theirs")
        writer.go_on()
        writer.kill()
    out.await_problem("partial")
    out.daemon.accel("flush")
    (conflict,) = out.origin.glob("both.conflict-*")
    (partial,) = out.origin.glob(".killed.partial-*")
    assert (stored(out, conflict.name), stored(out, partial.name)) == ((0o640, 0), (0o600, 0))


def test_a_chmod_does_not_touch_another_writers_object(output):
    out = output("back", files={"f": b"old"}, access=SHARED)
    out.read("f")
    out.s3.put(out.bucket, f"{out.prefix}/f", b"theirs")
    out.shell("chmod 600 f")
    assert out.daemon.accel("flush").returncode == 1
    assert (out.get("f"), stored(out, "f"), out.read("f")) == (b"theirs", None, b"theirs")


def test_another_nodes_chmod_shows_where_this_one_wrote(output):
    out = output("through", access=SHARED, metadata_ttl="1s")
    out.shell("mkdir d; echo x > d/f")
    out.retire()
    other = fresh_node(out, output, access=SHARED)
    other.shell("chmod 750 d; chmod 600 d/f")
    other.flush()
    wait_until(lambda: out.shell("stat -c %a d d/f").stdout == "750\n600\n", "the new modes")
    wait_until(lambda: (out.upper / "d").stat().st_mode & 0o7 == 0, "the real directory's")


def test_a_directory_keeps_its_mode_while_its_files_retire_before_it(output):
    out = output("through", access=SHARED, metadata_ttl="1s")
    with out.started("os.mkdir('d', 0o711); held = open('d/open', 'w'); pause()"):
        time.sleep(1.1)  # so that the file is of a later second than its directory
        out.shell("echo x > d/f")
        wait_until((out.upper / "d/f").is_symlink, "the file to retire")
        assert out.shell("echo > d/g; stat -c %a d").stdout == "711\n"
    out.retire()
    assert out.shell("stat -c %a d").stdout == "711\n"
