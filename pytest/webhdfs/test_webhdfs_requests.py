"""Who may use the WebHDFS API, and what it does with requests that no good client sends."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from namenode import SECRET, basic

from harness.http import Fault
from harness.process import clean_environment, run, wait_until

DENIED = (403, "AccessControlException")
NOT_FOUND = (404, "FileNotFoundException")
INVALID = (400, "IllegalArgumentException")


def get_token(node, key_id="spark", secret=SECRET):
    form = {"grant_type": "client_credentials", "client_id": key_id, "client_secret": secret}
    return node.send("POST", "/webhdfs/token", urlencode(form), {})


def start_upload(link, node, method, op, path):
    """Sends the head and one chunk of a body."""
    link.putrequest(method, node.target(op, path, data="true", overwrite="true"))
    for name, value in {**basic("spark"), "Transfer-Encoding": "chunked"}.items():
        link.putheader(name, value)
    link.endheaders(b"4\r\npart\r\n")


def test_no_request_is_served_without_proof(node):
    node.put("out/file", b"private")
    token = get_token(node).json["access_token"]
    later = token.replace(token[:12], token[:11] + "f", 1)
    attempts = [
        ({}, {}),
        ({}, {"user.name": "root"}),
        ({}, {"delegation": later}),
        ({"Authorization": f"Bearer {token[:-5]}guest"}, {}),
        ({"Authorization": "Basic !!!"}, {}),
        ({"Authorization": "Negotiate YQ=="}, {}),
        (basic("spark", SECRET[:-1]), {}),
        (basic("stranger"), {}),
        (basic("spark"), {"doas": "nobody"}),
        ({**basic("spark"), "Origin": "http://page.test"}, {}),
        ({**basic("spark"), "Sec-Fetch-Site": "cross-site"}, {}),
    ]
    for headers, parameters in attempts:
        for method, op in (("GET", "OPEN"), ("PUT", "CREATE"), ("DELETE", "DELETE")):
            target = node.target(op, node.out / "file", data="true", overwrite="true", **parameters)
            answer = node.send(method, target, None, headers)
            assert answer.exception == DENIED, (headers, parameters)
            assert SECRET[:-1] not in answer.message

    assert (
        node.ask("GET", "OPEN", node.out / "file", headers={}, delegation=token).body == b"private"
    )
    assert SECRET not in node.daemon.log_text()


def test_a_token_outlasts_the_daemon_and_ends_with_its_secret(node):
    assert json.loads(get_token(node, secret="wrong").body)["error"] == "invalid_client"
    assert node.send("POST", "/webhdfs/token", "x" * 9000, {}).status == 400
    bearer = {"Authorization": f"Bearer {get_token(node).json['access_token']}"}
    node.daemon.stop()
    node.daemon.start()
    assert node.names(node.data, headers=bearer) == []

    node.daemon.policy["gateway"]["keys"][0]["secret_file"].write_text("another-secret-of-length")
    node.change_policy()

    assert node.ask("GET", "LISTSTATUS", node.data, headers=bearer).exception == DENIED


@pytest.mark.root
def test_a_key_is_held_to_its_users_access_and_modes(node):
    guest = {"headers": basic("guest")}
    node.put("data/file", b"x")
    node.change_policy(mount={"access": {"mode": "0644"}})
    for name, mode in (("open", "644"), ("closed", "600")):
        assert node.ask("PUT", "CREATE", node.out / name, b"x", permission=mode).status == 201

    assert node.names(node.out.parent, **guest) == ["out"]
    assert node.ask("GET", "OPEN", node.out / "open", **guest).body == b"x"
    for method, op, path in (
        ("GET", "OPEN", node.data / "file"),
        ("GET", "LISTSTATUS", node.data),
        ("GET", "GETFILEBLOCKLOCATIONS", node.data / "file"),
        ("GET", "OPEN", node.out / "closed"),
        ("PUT", "CREATE", node.out / "new"),
        ("PUT", "SETPERMISSION", node.out / "closed"),
        ("POST", "APPEND", node.out / "open"),
        ("DELETE", "DELETE", node.out / "open"),
    ):
        for step in ("false", "true"):
            assert node.ask(method, op, path, data=step, **guest).exception == DENIED, (op, path)


@pytest.mark.root
def test_a_local_user_is_the_owner_of_the_socket_and_not_the_name_it_gives(node):
    node.change_policy(gateway={"local_users": True})
    url = f"http://{node.address}{node.target('GETHOMEDIRECTORY', '/')}&user.name=root"
    code = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"
    as_bin = ["setpriv", "--reuid=bin", "--regid=bin", "--clear-groups"]

    answer = run([*as_bin, sys.executable, "-c", code, url], clean_environment(), cwd="/")

    assert json.loads(answer.stdout) == {"Path": "/user/bin"}
    assert node.ask("GET", "GETHOMEDIRECTORY", "/", headers={}).exception == DENIED


def test_no_path_leaves_its_mount(node):
    node.put("secret", b"outside")
    node.put("out/file", b"inside")
    for tail in ("../secret", "%2e%2e%2fsecret", "./file", "x" * 256, "a/" * 2100):
        assert node.send("GET", f"/webhdfs/v1{node.out}/{tail}?op=OPEN").exception == INVALID
    assert node.send("GET", f"/webhdfs/v1{node.out}/file%00x?op=OPEN").status in (400, 404)
    assert node.ask("GET", "OPEN", "/etc/passwd").exception == NOT_FOUND
    moved = node.ask("PUT", "RENAME", node.out / "file", destination=f"{node.out}/../stolen")
    assert moved.exception == INVALID
    assert node.ask("GET", "OPEN", f"/{node.out}//file/").body == b"inside"


def test_links_show_as_their_targets_and_are_not_followed_out_or_by_a_delete(node):
    node.put("out/kept/file", b"inside")
    links = "mkdir links; ln -s ../kept links/in; ln -s /etc links/out; ln -s gone links/dangling"
    node.daemon.accel("run", "--", "sh", "-ec", f"cd {node.out}; {links}", check=True)

    assert node.names(node.out / "links") == ["in"]
    assert node.ask("GET", "OPEN", node.out / "links/in/file").body == b"inside"
    assert node.ask("GET", "OPEN", node.out / "links/out/passwd").exception == DENIED
    assert node.ask("DELETE", "DELETE", node.out / "links", recursive="true").json["boolean"]
    assert node.names(node.out) == ["kept"]
    assert node.stored("out/kept/file") == b"inside"


def test_odd_names_stay_text_and_can_be_opened(node):
    names = [b'"}],\\', b"line\r\nX-Injected: 1", b"not utf-8 \xff", "\ufffd".encode()]
    for name in names:
        node.put(b"data/" + name, name)

    read = [node.ask("GET", "OPEN", node.data / name).body for name in node.names(node.data)]

    assert read == sorted(names)


def test_bad_parameters_are_named(node):
    node.put("out/file", b"0123456789")
    for method, op, name, value in (
        ("GET", "OPEN", "offset", "-1"),
        ("GET", "OPEN", "length", "9" * 30),
        ("PUT", "CREATE", "overwrite", "yes"),
        ("PUT", "CREATE", "permission", "4755"),
        ("PUT", "RENAME", "destination", "relative"),
        ("PUT", "SETTIMES", "accesstime", "soon"),
        ("GET", "CHECKACCESS", "fsaction", "all"),
        ("DELETE", "DELETE", "recursive", "1"),
    ):
        answer = node.ask(method, op, node.out / "file", **{name: value})
        assert answer.exception == INVALID and name in answer.message
    for method, op in (("GET", "DELETE"), ("PUT", "SETACL"), ("GET", "")):
        assert (
            node.ask(method, op, node.out / "file").exception[1] == "UnsupportedOperationException"
        )
    assert "past the end" in node.ask("GET", "OPEN", node.out / "file", offset=11).message
    assert "larger" in node.ask("POST", "TRUNCATE", node.out / "file", newlength=11).message
    assert "no user" in node.ask("PUT", "SETOWNER", node.out / "file", owner="no-such-one").message
    assert node.ask("GET", "open", node.out / "file", offset=7, length=2**63 - 1).body == b"789"
    assert node.ask("GET", "OPEN", node.out / "file", offset=10).body == b""


def test_a_create_that_breaks_off_leaves_the_old_file(node):
    node.put("out/file", b"old")

    with node.connect() as link:
        start_upload(link, node, "PUT", "CREATE", node.out / "file")
        assert node.ask("GET", "OPEN", node.out / "file").body == b"old"
    node.daemon.stop()

    assert os.listdir(node.s3.root / "bucket/out") == ["file"]
    assert node.stored("out/file") == b"old"


def test_only_one_client_appends_at_a_time(node):
    node.put("out/log", b"old ")

    with node.connect() as link:
        start_upload(link, node, "POST", "APPEND", node.out / "log")
        first_step = node.target("APPEND", node.out / "log")
        wait_until(lambda: node.send("POST", first_step).status != 307)
        second = node.send("POST", f"{first_step}&data=true", b"mixed")
        assert second.exception == (403, "AlreadyBeingCreatedException")
        link.send(b"0\r\n\r\n")
        assert link.getresponse().status == 200

    assert node.ask("POST", "APPEND", node.out / "log", b" next").status == 200
    assert node.stored("out/log") == b"old part next"


def test_an_upload_that_the_source_refuses_is_no_success(node):
    node.s3.inject(Fault.DENY, kind="PUT", key="file")

    answer = node.ask("PUT", "CREATE", node.out / "file", b"x")

    assert answer.status == 403 and "file" in answer.message
    node.s3.heal()


def test_a_daemon_stops_in_the_middle_of_a_transfer(node):
    node.put("data/large", bytes(64 << 20))
    with node.connect() as reader, node.connect() as writer:
        reader.request(
            "GET", node.target("OPEN", node.data / "large", data="true"), None, basic("spark")
        )
        assert reader.getresponse().status == 200
        start_upload(writer, node, "PUT", "CREATE", node.out / "file")

        node.daemon.stop()

    assert node.stored("out/file") is None


def test_tasks_that_share_new_directories_all_succeed(node):
    def task(number):
        path = node.out / f"job/_temporary/0/task{number}/part"
        assert node.ask("PUT", "CREATE", path, b"%d" % number).status == 201
        return node.ask("PUT", "RENAME", path, destination=node.out / f"job/part{number:02}").json

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(task, range(16))) == [{"boolean": True}] * 16

    assert node.ask("DELETE", "DELETE", node.out / "job/_temporary", recursive="true").json[
        "boolean"
    ]
    assert node.names(node.out / "job") == [f"part{number:02}" for number in range(16)]
    assert all(node.stored(f"out/job/part{n:02}") == b"%d" % n for n in range(16))


def test_a_delete_that_is_refused_halfway_says_so(node):
    node.put("out/tree/a", b"x")
    node.put("out/tree/stuck", b"x")
    node.s3.inject(Fault.DENY, kind="DELETE", key="stuck")

    answer = node.ask("DELETE", "DELETE", node.out / "tree", recursive="true")

    assert answer.status == 403 and "stuck" in answer.message
    node.s3.heal()


@pytest.mark.root
def test_an_owner_is_set_and_shown_by_name(node):
    assert node.ask("PUT", "CREATE", node.out / "file", b"x").status == 201

    assert node.ask("PUT", "SETOWNER", node.out / "file", owner="bin", group="54321").status == 200

    status = node.ask("GET", "GETFILESTATUS", node.out / "file").json["FileStatus"]
    assert (status["owner"], status["group"]) == ("bin", "54321")
