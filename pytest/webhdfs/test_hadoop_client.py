"""Hadoop's WebHdfsFileSystem and FsShell, against the gateway."""

import contextlib
import getpass
import os
import random
from pathlib import Path

import pytest
from namenode import SECRET, gateway_section

from harness.cluster import Cluster
from harness.hadoop import JAVA, hadoop_jvm, oauth_settings
from harness.process import clean_environment, run, wait_until
from harness.s3.tls import make_certificate

pytestmark = [pytest.mark.hadoop, pytest.mark.xdist_group("hadoop")]

MIB = 1 << 20
DATA = random.Random(1).randbytes(5 * MIB + 123)


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    with hadoop_jvm(tmp_path_factory.mktemp("hadoop")) as gateway:
        yield gateway


class Client:
    def __init__(self, java, address, secret=SECRET, tls=False):
        self.java, self.package = java, java.jvm.org.apache.hadoop.fs
        self.url = f"{'swebhdfs' if tls else 'webhdfs'}://{address}"
        self.settings = java.jvm.org.apache.hadoop.conf.Configuration()
        oauth = oauth_settings(f"{'https' if tls else 'http'}://{address}", "spark", secret)
        for name, value in oauth.items() if secret else ():
            self.settings.set(name, value)
        self.fs = self.package.FileSystem.newInstance(
            java.jvm.java.net.URI(self.url), self.settings
        )

    def path(self, path):
        return self.package.Path(f"{self.url}{path}")

    def array(self, kind, items):
        array = self.java.new_array(kind, len(items))
        for index, item in enumerate(items):
            array[index] = item
        return array

    def shell(self, *words):
        words = [f"{self.url}{word}" if isinstance(word, os.PathLike) else word for word in words]
        return self.package.FsShell(self.settings).run(self.array(self.java.jvm.String, words))

    def write(self, path, data, overwrite=True):
        with contextlib.closing(self.fs.create(self.path(path), overwrite)) as stream:
            stream.write(data)

    def read(self, path):
        with contextlib.closing(self.fs.open(self.path(path))) as stream:
            return bytes(stream.readAllBytes())

    def names(self, path):
        return [each.getPath().getName() for each in self.fs.listStatus(self.path(path))]

    def rename(self, old, new):
        return self.fs.rename(self.path(old), self.path(new))

    def hosts(self, path):
        blocks = self.fs.getFileBlockLocations(self.path(path), 0, 2**63 - 1)
        return [(it.getOffset(), it.getLength(), list(it.getHosts())) for it in blocks]


@pytest.fixture
def client(java, node):
    return Client(java, node.address)


@contextlib.contextmanager
def throws(name, words=""):
    with pytest.raises(Exception, match="An error occurred while calling") as caught:
        yield
    thrown = caught.value.java_exception
    assert thrown.getClass().getSimpleName() == name, caught.value
    assert words in thrown.getMessage()


def test_reads_and_seeks_share_the_cache_with_the_library(node, client):
    node.put("data/a b/ü+%41=.bin", DATA)
    path = node.data / "a b/ü+%41=.bin"

    assert client.read(path) == DATA
    node.s3.reset()
    with contextlib.closing(client.fs.open(client.path(path))) as stream:
        for offset in (len(DATA) - 8, 0, 2 * MIB - 4):
            stream.seek(offset)
            assert stream.readLong() == int.from_bytes(DATA[offset : offset + 8], signed=True)
        stream.seek(len(DATA))
        assert stream.read() == -1

    assert (
        node.daemon.accel(
            "run", "--", "cmp", path, node.s3.root / "bucket" / path.relative_to(node.data.parent)
        ).returncode
        == 0
    )
    assert node.s3.count("GET") == 0


def test_a_read_of_a_footer_does_not_fetch_the_start(node, client):
    node.put("data/table", DATA * 8)

    with contextlib.closing(client.fs.open(client.path(node.data / "table"))) as stream:
        stream.seek(8 * len(DATA) - 1)
        assert stream.read() == DATA[-1]

    assert node.s3.data_bytes() <= 2 * MIB


def test_statuses_and_listings(node, client):
    names = [f"{number:04}" for number in range(1003)]
    for name in names:
        node.put(f"data/many/{name}", b"abc")

    status = client.fs.getFileStatus(client.path(node.data / "many/0007"))
    assert (status.isFile(), status.getLen(), status.getOwner()) == (True, 3, getpass.getuser())
    stored = (node.s3.root / "bucket/data/many/0007").stat().st_mtime
    assert status.getModificationTime() // 1000 == int(stored)
    assert client.names(node.data / "many") == names
    iterator, seen = client.fs.listStatusIterator(client.path(node.data / "many")), []
    while iterator.hasNext():
        seen.append(iterator.next().getPath().getName())
    assert seen == names
    assert len(client.fs.globStatus(client.path(node.data / "m*/100?"))) == 3
    summary = client.fs.getContentSummary(client.path(node.data))
    assert (summary.getDirectoryCount(), summary.getFileCount()) == (2, 1003)
    assert summary.getLength() == 3009
    assert client.names(node.data.parent) == ["data", "out"]
    assert not client.fs.exists(client.path(node.data / "many/0007/below"))
    assert not client.fs.exists(client.path("/no/mount"))
    assert client.fs.getHomeDirectory().toUri().getPath() == f"/user/{getpass.getuser()}"
    assert 0 < client.fs.getStatus(client.path(node.out)).getRemaining() <= 1 << 30


def test_a_file_shows_when_it_is_closed_and_may_be_appended_to(node, client):
    path = node.out / "new/folder/file"

    with contextlib.closing(client.fs.create(client.path(path))) as stream:
        stream.write(DATA)
        stream.flush()
        assert client.names(path.parent) == []
    assert node.stored("out/new/folder/file") == DATA
    with contextlib.closing(client.fs.append(client.path(path))) as stream:
        stream.write(b"more")
    assert node.stored("out/new/folder/file") == client.read(path) == DATA + b"more"
    assert client.fs.truncate(client.path(path), 10)
    assert node.stored("out/new/folder/file") == DATA[:10]
    client.write(path, b"")
    assert node.stored("out/new/folder/file") == client.read(path) == b""


def test_renames_follow_hdfs(node, client):
    for name in ("a", "b", "folder/c"):
        client.write(node.out / name, name.encode())

    assert not client.rename(node.out / "a", node.out / "b")
    assert not client.rename(node.out / "missing", node.out / "d")
    assert not client.rename(node.out / "a", node.out / "missing/a")
    assert not client.rename(node.out / "folder", node.out / "folder/inside")
    assert client.rename(node.out / "a", node.out / "a")
    assert client.rename(node.out / "a", node.out / "folder")
    assert client.rename(node.out / "folder", node.out / "x+y z")
    assert client.names(node.out / "x+y z") == ["a", "c"]
    assert (node.stored("out/x+y z/a"), node.stored("out/folder/a")) == (b"a", None)

    option = client.package.Options.Rename
    old, new = client.path(node.out / "b"), client.path(node.out / "x+y z/a")
    with throws("FileAlreadyExistsException"):
        client.fs.rename(old, new, client.array(option, [option.NONE]))
    client.fs.rename(old, new, client.array(option, [option.OVERWRITE]))
    assert node.stored("out/x+y z/a") == b"b"


def test_deletes_follow_hdfs(node, client):
    keys = [f"out/tree/{folder}{number}" for folder in ("", "a/", "a/b/") for number in range(70)]
    for key in [*keys, "out/treetop"]:
        node.put(key, b"x")
    assert client.fs.mkdirs(client.path(node.out / "tree/empty/too"))

    with throws("PathIsNotEmptyDirectoryException"):
        client.fs.delete(client.path(node.out / "tree"), False)
    with throws("AccessControlException", "top of a mount"):
        client.fs.delete(client.path(node.out), True)
    assert client.fs.delete(client.path(node.out / "tree"), True)
    assert not client.fs.delete(client.path(node.out / "tree"), True)

    assert client.names(node.out) == ["treetop"]
    assert not any(node.stored(key) for key in keys)


def test_failures_are_the_exceptions_of_hdfs(node, client):
    client.write(node.out / "file", b"kept")

    with throws("FileNotFoundException", "missing"):
        client.read(node.out / "missing")
    with throws("FileNotFoundException", "not a file"):
        client.read(node.out)
    with throws("FileNotFoundException"):
        client.fs.append(client.path(node.out / "missing"))
    with throws("FileAlreadyExistsException"):
        client.fs.create(client.path(node.out / "file"), False)
    with throws("FileAlreadyExistsException"):
        client.fs.mkdirs(client.path(node.out / "file"))
    with throws("ParentNotDirectoryException"):
        client.fs.create(client.path(node.out / "file/below"))
    with throws("AccessControlException", "read-only"):
        client.fs.create(client.path(node.data / "file"))
    with throws("AccessControlException", "is in no mount"):
        client.fs.mkdirs(client.path("/no/mount"))
    with throws("IOException", "outside its mount"):
        client.rename(node.out / "file", node.data / "file")
    client.fs.access(client.path(node.data), client.package.permission.FsAction.READ_EXECUTE)
    with throws("AccessControlException"):
        client.fs.access(client.path(node.data), client.package.permission.FsAction.WRITE)
    assert node.stored("out/file") == b"kept"


def test_the_shell(node, client, tmp_path):
    (tmp_path / "local").write_bytes(DATA)
    file = node.out / "a/b/file"

    for words in (
        ("-mkdir", "-p", file.parent),
        ("-put", str(tmp_path / "local"), file),
        ("-appendToFile", str(tmp_path / "local"), file),
        ("-chmod", "640", file),
        ("-touch", "-m", "-t", "20200102:030405", file),
        ("-cp", "-p", file, node.out / "copy"),
        ("-setrep", "2", file),
        ("-rm", "-r", node.out / "a"),
        ("-get", node.out / "copy", str(tmp_path / "back")),
    ):
        assert client.shell(*words) == 0, words

    assert (tmp_path / "back").read_bytes() == node.stored("out/copy") == DATA * 2
    assert client.names(node.out) == ["copy"]
    seen = node.daemon.accel("run", "--", "stat", "-c", "%a %y", node.out / "copy", check=True)
    assert seen.stdout.startswith("640 2020-01-02 03:04:05")


def test_a_client_with_no_key_or_a_wrong_one_is_told_so(java, node):
    with throws("AccessControlException", "Failed to authenticate"):
        Client(java, node.address, secret=None).names(node.data)
    with throws("IOException", "Unable to obtain access token"):
        Client(java, node.address, secret="wrong").names(node.data)


def test_swebhdfs(java, node, tmp_path):
    certificate, store = make_certificate(tmp_path, "localhost"), tmp_path / "trust.jks"
    certificate.chmod(0o600)
    keytool = [Path(JAVA).resolve().with_name("keytool"), "-importcert", "-noprompt"]
    public = run(["openssl", "x509", "-in", certificate], clean_environment()).stdout
    keytool = [*keytool, "-keystore", store, "-storetype", "JKS", "-storepass", "public"]
    run(keytool, clean_environment(), input=public)
    java.jvm.System.setProperty("javax.net.ssl.trustStore", str(store))
    node.change_policy(gateway={"tls": {"cert_file": certificate, "key_file": certificate}})
    client = Client(java, node.address, tls=True)

    client.write(node.out / "file", DATA)

    assert client.read(node.out / "file") == node.stored("out/file") == DATA


def test_block_locations_name_the_nodes_that_hold_each_block(java, s3, tmp_path):
    block = 128 * MIB
    with (s3.root / "bucket/table").open("wb") as file:
        file.truncate(block + 16 * MIB)
    s3.put("bucket", "unread", b"x")
    mount = {"source": "s3://bucket", "prefetch": False}
    nodes = Cluster(
        tmp_path, 3, {"cache": {"memory": "128MiB"}, "mounts": {"/data": mount}}, s3.env
    )
    nodes[0].rewrite_policy({**nodes[0].policy, "gateway": gateway_section(tmp_path)})
    with nodes:
        client = Client(java, nodes[0].policy["gateway"]["listen"])
        for node, skip in ((nodes[1], 0), (nodes[2], 64)):
            words = ["dd", "if=/data/table", "of=/dev/null", "bs=2M", "count=8", f"skip={skip}"]
            node.accel("run", "--", *words, check=True)

        expected = [(0, block, ["node1"]), (block, 16 * MIB, ["node2"])]
        assert client.hosts("/data/table") == expected
        assert client.hosts("/data/unread") == [(0, 1, [])]

        # The client turns to the older operation for good once a server has refused the newer.
        field = client.fs.getClass().getDeclaredField("isServerHCFSCompatible")
        field.setAccessible(True)
        field.setBoolean(client.fs, False)
        assert client.hosts("/data/table") == expected

        nodes[1].kill()
        wait_until(lambda: "node1" not in client.hosts("/data/table")[0][2])
