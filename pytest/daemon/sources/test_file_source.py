"""file://, for NFS and Lustre."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import remote_calls
from rig import BLOCK, KiB, content, dataset, fails_with, size_of, unused_path

from harness.process import clean_environment, run, wait_until
from harness.ufs import LINK, LIST, Attr, Source

FILES = dataset("train", 8, 10 * KiB) | {"large": content(0, 4 * BLOCK + 3), "empty": b""}


@pytest.fixture
def source(tmp_path):
    top = tmp_path / "nfs"
    for name, body in FILES.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(body)
    return top


@pytest.mark.parametrize("over_its_source", [False, True], ids=["elsewhere", "over its source"])
def test_a_directory_is_cached(source, acceld, program, over_its_source):
    path = source if over_its_source else unused_path()
    daemon = acceld({path: {"source": f"file://{source}"}})
    assert program(daemon).walk(path) == remote_calls.walk(source)
    program(daemon).check(path, FILES)
    with daemon.paused():
        program(daemon).check(path, FILES)
    assert daemon.counter("origin_bytes") == daemon.counter("cached_bytes") == size_of(FILES)


def test_links_show_and_special_files_left_out(source, acceld, program):
    odd = source / "odd"
    odd.mkdir()
    (odd / "link").symlink_to("../large")
    (odd / "dangling").symlink_to("nowhere")
    (odd / "loop").symlink_to("loop")
    os.mkfifo(odd / "fifo")
    path = unused_path()
    reader = program(acceld({path: {"source": f"file://{odd}"}}))
    with fails_with(errno.ENOENT):
        reader.read(path / "fifo")
    targets = {name: reader(os.readlink, path / name) for name in reader.listdir(path)}
    assert targets == {"link": str(source / "large"), "dangling": "nowhere", "loop": "loop"}
    reader.check(path, {"link": FILES["large"]})


def test_the_daemon_follows_no_link(source, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_bytes(b"secret")
    (source / "directory").symlink_to(tmp_path / "outside")
    (source / "file").symlink_to("../outside/secret")
    with Source(f"file://{source}") as opened:
        link = opened.stat("file").ok().attr
        refused = [opened.read("file", 9), opened.read("directory/secret", 9)]
        refused += [opened.stat("directory/secret"), opened.page(LIST, "directory")]
        assert [each.error for each in refused] == [errno.ENOENT] * 4
        secret = Attr(6, 0, False, None)
        assert opened.copy("copy", "directory/secret", secret).error == errno.ESTALE
        assert opened.read("file", 4095, tag=link.tag).data == bytes(tmp_path / "outside/secret")


def test_a_link_that_a_mount_made_is_real_and_keeps_its_target(source, tmp_path):
    (tmp_path / "outside").touch()
    with Source(f"file://{source}") as opened:
        made = opened.store("link", b"../outside", entry_kind=LINK).ok().attr
        assert os.readlink(source / "link") == "../outside"
        assert opened.read("link", 4095, tag=made.tag).ok().data == b"../outside"


def test_a_rewrite_that_keeps_size_and_time_is_noticed(source, acceld, program):
    path = unused_path()
    reader = program(acceld({path: {"source": f"file://{source}", "prefetch": "off"}}))
    fd = reader(os.open, path / "large", os.O_RDONLY)
    reader(os.pread, fd, 10, 0)
    before, new = (source / "large").stat(), content(1, len(FILES["large"]))
    (source / "large").write_bytes(new)
    os.utime(source / "large", ns=(before.st_atime_ns, before.st_mtime_ns))
    with fails_with(errno.ESTALE):
        reader(os.pread, fd, 10, 3 * BLOCK)
    reader.check(path, {"large": new})


def test_a_missing_source_is_an_error_and_no_empty_directory(tmp_path, acceld, program):
    path = unused_path()
    reader = program(acceld({path: {"source": f"file://{tmp_path}/unmounted"}}))
    with fails_with(errno.EIO):
        reader.listdir(path)
    assert f"there is no directory {tmp_path}/unmounted" in reader.stderr()


@pytest.fixture
def hung(source, s3, acceld, tmp_path):
    """A daemon with a mount whose server hangs until `flag` is removed, and two that work."""
    library, flag, healthy = tmp_path / "hung_server.so", tmp_path / "flag", tmp_path / "healthy"
    compiler = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE"]
    run([*compiler, "-o", library, Path(__file__).with_name("hung_server.c")], clean_environment())
    flag.touch()
    healthy.mkdir()
    (healthy / "file").write_bytes(b"bytes")
    s3.put("bucket", "file", b"bytes")
    env = {
        **s3.env,
        "LD_PRELOAD": str(library),
        "HUNG_DIRECTORY": str(source),
        "HUNG_FLAG": str(flag),
    }

    def start(timeout):
        top = unused_path()
        mounts = {
            top / "hung": {"source": f"file://{source}", "timeout": timeout},
            top / "local": {"source": f"file://{healthy}"},
            top / "remote": {"source": "s3://bucket"},
        }
        return SimpleNamespace(daemon=acceld(mounts, env=env), top=top, flag=flag)

    return start


def test_a_hung_server_stalls_no_other_mount(hung, program):
    node = hung(timeout="60s")
    waiters = {name: program(node.daemon) for name in FILES}  # more than libuv has workers
    for name, waiter in waiters.items():
        waiter.begin_check(node.top / "hung", {name: FILES[name]})
    wait_until(lambda: node.flag.stat().st_size >= len(waiters), "the calls to hang")
    for other in ["local", "remote"]:
        assert program(node.daemon).read(node.top / other / "file") == b"bytes"
    assert not any(waiter.has_result() for waiter in waiters.values())
    node.flag.unlink()
    for name, waiter in waiters.items():
        waiter.end_check({name: FILES[name]})


def test_a_hung_server_times_out_and_does_not_hold_up_the_exit(hung, program):
    node = hung(timeout="1s")
    reader = program(node.daemon)
    with fails_with(errno.EIO):
        reader.listdir(node.top / "hung")
    assert "timed out" in reader.stderr()
    node.daemon.stop()
