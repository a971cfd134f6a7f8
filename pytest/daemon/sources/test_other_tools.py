"""Links and attributes that the real rclone and s3fs wrote to MinIO, and that they read there."""

import os
import stat

import pytest
from rig import unused_path

from harness import minio
from harness.daemon import REPOSITORY
from harness.privileges import has_fuse, is_root
from harness.process import clean_environment, run
from harness.programs import find_program
from harness.ufs import ALL_ATTRIBUTES, LINK, SET_ATTRIBUTES, Source

RCLONE = find_program("rclone") or REPOSITORY / ".tools/bin/rclone"
S3FS = find_program("s3fs")
WHEN = 1_500_000_000

MAKE_TREE = f"""
    mkdir -m 750 d; echo tool > d/tool; echo text > d/text; chmod 751 d/tool; chmod 640 d/text
    touch -d @{WHEN} d/tool d/text; ln -s d/tool link
"""
TREE = {"d/tool": "-rwxr-x--x", "d/text": "-rw-r-----", "link": "lrwxrwxrwx"}


FOUND = {"rclone": RCLONE.exists(), "s3fs": S3FS and is_root() and has_fuse()}
TOOLS = [name for name, is_found in FOUND.items() if is_found]
__test__ = bool(TOOLS and minio.BINARY)
pytestmark = pytest.mark.parametrize("tool", TOOLS)


@pytest.fixture
def server(tmp_path):
    with minio.MinioServer(str(minio.BINARY), tmp_path) as running:
        running.put("bucket", "first", b"")
        yield running


def with_s3fs(server, directory, script):
    keys = {
        "AWSACCESSKEYID": server.credentials.key_id,
        "AWSSECRETACCESSKEY": server.credentials.secret,
    }
    mount = f"{S3FS} bucket . -o url={server.url},use_path_request_style"
    whole = f"{mount}; trap 'cd /; umount {directory}' EXIT; cd {directory}\n{script}"
    return run(
        ["unshare", "--mount", "sh", "-ec", whole], clean_environment() | keys, cwd=directory
    ).stdout


def with_rclone(server, directory, script):
    """It runs the script in a copy of the bucket, and copies the result back."""
    remote = f':s3,provider=Minio,env_auth,endpoint="{server.url}":bucket'
    env = clean_environment() | server.credentials.env | {"RCLONE_CONFIG": os.devnull}
    run([RCLONE, "copy", "--metadata", "--links", remote, directory], env)
    printed = run(["sh", "-ec", script], env, cwd=directory).stdout
    run([RCLONE, "copy", "--metadata", "--links", directory, remote], env)
    return printed


@pytest.fixture
def through_tool(tool, server, tmp_path_factory):
    use = with_s3fs if tool == "s3fs" else with_rclone
    return lambda script: use(server, tmp_path_factory.mktemp(tool), script)


def test_what_they_wrote_shows_with_attributes_true(tool, through_tool, server, acceld, program):
    through_tool(MAKE_TREE)
    walked, _, plain = paths = [unused_path() for _ in range(3)]
    for path in paths:
        settings = {"source": "s3://bucket"} | ({} if path == plain else {"attributes": True})
        reader = program(acceld({path: settings}, env=server.env))
        if path == walked:
            assert [reader.listdir(path / name) for name in ["", "d"]] == [
                ["d", "first", "link"],
                ["text", "tool"],
            ]
        if path == plain:
            assert reader(os.stat, path / "d/tool").st_mtime > WHEN
            assert reader(os.path.islink, path / "link") == (tool == "rclone")
            continue
        assert {name: stat.filemode(reader(os.lstat, path / name).st_mode) for name in TREE} == TREE
        assert reader(os.stat, path / "link").st_mtime == WHEN
        assert reader.read(path / "link") == b"tool\n"
        if tool == "s3fs":  # rclone makes no markers
            assert stat.filemode(reader(os.stat, path / "d").st_mode) == "drwxr-x---"


def test_they_see_a_chmod_of_their_own_files(tool, through_tool, server):
    through_tool(MAKE_TREE)
    with Source("s3://bucket", server.env, attributes=ALL_ATTRIBUTES) as source:
        old = source.stat("d/tool").ok().attr
        stored = old.stored | {"mode": 0o700}
        source.change(SET_ATTRIBUTES, "d/tool", size=old.size, expected=old.tag, stored=stored).ok()
        source.store("ours", b"d/text", entry_kind=LINK).ok()
    assert through_tool("stat -c '%a %Y' d/tool") == f"700 {WHEN}\n"
    if tool == "rclone":
        assert through_tool("readlink ours") == "d/text\n"
