"""The controller, with its own role, on a real kube-apiserver. The tests play the nodes."""

import base64
import contextlib
import datetime
import json

import pytest
from manifests import CHART, helm, only, pod_of, render
from resources import Namespace, resource, secret

from harness.daemon import BUILD
from harness.process import clean_environment, run, wait_until
from harness.programs import running

pytestmark = pytest.mark.apart

S3 = {"url": "s3://bucket/prefix", "endpoint": "http://minio:9000"}
KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hidden"}
GOOGLE_KEY = {"type": "service_account", "token_uri": "https://oauth2.googleapis.com/token"}


def affinity(key, operator, *values):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
    return {"required": {"nodeSelectorTerms": [term]}}


class Release:
    def __init__(self, api, namespace, directory):
        self.api, self.flags, self.directory = api, ["--namespace", namespace], directory
        self.daemons = self.get("daemonset/accel-node")
        self.nodes = [api.add_node({"pool": pool}) for pool in ("gpu", "gpu", "cpu")]
        self.tokens = [
            api.token_of(pod_of(self.daemons, node, nodeName=node), namespace)
            for node in self.nodes
        ]
        self.token = api.kubectl("create", "token", "accel-controller", *self.flags).stdout.strip()
        (directory / "token").write_text(self.token)
        (directory / "ca.crt").write_bytes(api.certificate.read_bytes())
        self._process = contextlib.ExitStack()

    def get(self, *words):
        return self.api.get(*self.flags, *words)

    def read(self, what):
        return self.api.read(self.flags[1], what)

    def start(self, **changes):
        (container,) = self.get("deployment/accel-controller")["spec"]["template"]["spec"][
            "containers"
        ]
        settings = json.loads(container["env"][0]["value"]) | {"account": str(self.directory)}
        env = {
            "ACCEL_SETTINGS": json.dumps(settings | changes),
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.api.port),
        }

        def has_begun():
            return len(self.read("nodecaches")["items"]) >= len(self.nodes)

        self.kill()
        argv = [BUILD / "accel-kube", "controller"]
        self._process.enter_context(running(argv, has_begun, self.directory / "log", env))

    def kill(self):
        self._process.close()

    def config(self, team, name):
        for each in self.read("secrets?labelSelector=data.accel/config")["items"]:
            config = json.loads(base64.b64decode(each["data"]["config"]))
            if (config["namespace"], config["name"]) == (team.name, name):
                return config
        return None

    def work(self, team, part):
        """What each node is to do, for those that have anything."""
        specs = {
            each["metadata"]["name"]: each["spec"] for each in self.read("nodecaches")["items"]
        }
        found = {node: spec["tenants"].get(team.name, {}).get(part) for node, spec in specs.items()}
        return {node: work for node, work in found.items() if work}

    def call(self, token, method, path, body=None):
        reply = self.api.call(method, path, body, token)
        return reply.get("message", reply["kind"])

    def report(self, node, team, report, as_node=None):
        path = f"/apis/data.accel/v1alpha1/namespaces/{self.flags[1]}/nodecaches/{node}/status"
        token = self.tokens[self.nodes.index(as_node or node)]
        return self.call(token, "PATCH", path, {"status": {"tenants": {team.name: report}}})

    def make_ready(self, team, name="data", **spec):
        team.apply(resource("Dataset", name, sources=[S3], **spec))
        ((node, _),) = wait_until(lambda: self.work(team, "survey")).items()
        state = {
            "revision": wait_until(lambda: self.config(team, name))["revision"],
            "probed": True,
        }
        state["size"] = {"totalBytes": 1 << 30, "files": 7}
        assert self.report(node, team, {"datasets": {name: state}}) == "NodeCache"
        team.status(f"dataset/{name}", phase="Ready", listed=True)
        return node, state


@pytest.fixture(scope="module")
def accel(api, release, tmp_path_factory):
    made = Release(api, release, tmp_path_factory.mktemp("controller"))
    made.start()
    yield made
    made.kill()


@pytest.fixture
def team(api, accel):
    return Namespace(api)


def test_the_chart_with_no_mounts_is_valid_and_only_the_plugin_is_root():
    helm("lint", "--strict", CHART, values={})
    for fuse in False, True:
        objects = render({"datasets": {"fuse": fuse}})
        (plugin,) = only(objects, "DaemonSet")["spec"]["template"]["spec"]["containers"]
        assert plugin["securityContext"].get("privileged", False) == fuse
        assert only(objects, "Deployment")["spec"]["template"]["spec"]["securityContext"][
            "runAsNonRoot"
        ]


def test_what_a_tenant_may_not_use_or_wrote_wrongly_is_named(team, accel):
    def google(**fields):
        return {"key.json": json.dumps(GOOGLE_KEY | fields)}

    cases = [  # the source, its Secret, the reason and a part of the message
        ({"url": "file:///mnt/nfs/a"}, None, "NotAllowed", f"namespaces.{team.name}.paths"),
        ({"url": " FILE://localhost/etc"}, None, "NotAllowed", "file:///etc"),
        (S3 | {"endpoint": "http://minio:9000.evil.test"}, None, "Invalid", "endpoint"),
        (S3 | {"endpoint": "http://minio:900"}, None, "NotAllowed", "http://minio:900 "),
        ({"url": "https://other.test/a"}, None, "NotAllowed", "https://other.test "),
        ({"url": "webhdfs://other.test:9870/a"}, None, "NotAllowed", "other.test:9870"),
        ({"url": "az://box@other.test/a"}, None, "NotAllowed", "https://other.test "),
        ({"url": "s3://b", "options": {"region": "a.elb"}}, None, "NotAllowed", "region"),
        (S3 | {"options": {"manifest": "/etc/passwd"}}, None, "NotAllowed", "manifest"),
        (
            {"url": "file:///a", "options": {"manifest": "/etc/passwd"}},
            None,
            "NotAllowed",
            "manifest",
        ),
        (S3 | {"options": {"proxy": "http://a"}}, None, "Invalid", 'takes no "proxy"'),
        (S3 | {"options": {"credentials": {"profile": "a"}}}, None, "Invalid", '"credentials"'),
        (S3 | {"options": {"timeout": {"a": "${PATH}"}}}, None, "Invalid", "timeout"),
        (S3 | {"options": {"metadata_tl": "1m"}}, None, "Invalid", 'mean "metadata_ttl"'),
        ({"url": "s4://bucket"}, None, "Invalid", '"s4://"'),
        ({"url": "hf://org/model", "write": "back"}, None, "Invalid", "read-only"),
        ({"url": "gs://b"}, google(type="external_account"), "NotAllowed", ".identity"),
        ({"url": "gs://b"}, google(token_uri="http://other.test/t"), "NotAllowed", "other.test"),
        (S3, {"profile": "default"}, "Invalid", "has no key that"),
        (S3, KEYS | {"AWS_ACCESS_KEY_ID": "hidden\nrole: x"}, "Invalid", "line break"),
        (S3 | {"secretRef": {"name": "absent"}}, None, "SecretNotFound", "absent"),
    ]
    objects = [resource("Dataset", "good", sources=[S3])]
    for number, (source, values, _, _) in enumerate(cases):
        name = f"case-{number}"
        objects += [secret(name, values)] if values else []
        spec = {"secretRef": {"name": name}} if values else {}
        objects.append(resource("Dataset", name, sources=[source], **spec))
    objects.append(resource("Dataset", "kernel", sources=[S3], fuse=True))
    objects.append(
        resource("Dataset", "rule", sources=[S3], rules=[{"path": "../good", "pin": True}])
    )
    team.apply(*objects)

    assert "leads out" in team.status("dataset/rule", phase="Failed")["message"]
    assert "datasets.fuse" in team.status("dataset/kernel", reason="NotAllowed")["message"]
    for number, (_, _, reason, text) in enumerate(cases):
        status = team.status(f"dataset/case-{number}", phase="Failed")
        assert (status["reason"], status["status"]) == (reason, "False"), status
        assert text in status["message"]
        assert "hidden" not in status["message"]
    assert "Warning NotAllowed: file:///mnt/nfs/a" in team.events("dataset/case-0")
    assert accel.config(team, "case-0") is None
    (mount,) = accel.config(team, "good")["mounts"].values()
    assert mount["credentials"] == {"anonymous": True}


def test_a_namespace_has_what_it_is_allowed_until_that_is_withdrawn(api, accel):
    team = Namespace(api, "trusted")
    sources = [{"name": "nfs", "url": "file:///mnt/nfs/a"}, {"name": "cloud", "url": "s3://b"}]
    team.apply(
        resource("Dataset", "data", sources=sources),
        resource("Dataset", "beside", sources=[{"url": "file:///mnt/nfs/../nfs2"}]),
    )
    mounts = wait_until(lambda: accel.config(team, "data"))["mounts"]
    assert "credentials" not in mounts["/datasets/data/cloud"]
    team.status("dataset/beside", reason="NotAllowed")
    accel.start(allow={})
    team.status("dataset/data", reason="NotAllowed")
    assert accel.config(team, "data") is None
    accel.start()


def test_values_stay_text_and_a_bad_edit_keeps_the_last_good_config(team, accel, tmp_path):
    source = S3 | {"url": 's3://bucket/${HOME}/$$/"a": {b}', "options": {"prefetch": False}}
    dataset = resource("Dataset", "data", sources=[source], secretRef={"name": "keys"})
    dataset["spec"]["rules"] = [{"path": "${PATH}", "syncEvery": "1m"}]
    team.apply(secret("keys", KEYS | {"AWS_SECRET_ACCESS_KEY": "\ufeff~/${HOME}\r\n"}), dataset)
    config = wait_until(lambda: accel.config(team, "data"))
    (mount,) = config["mounts"].values()
    # `accel check` shows no credential, so the secret stands in for a part of the URL too.
    probe = {"source": "s3://b/" + mount["credentials"]["secret_access_key"]}
    policy = {"mounts": config["mounts"] | {"/probe": probe}, "rules": config["rules"]}
    (tmp_path / "policy").write_text(json.dumps(policy))
    understood = json.loads(
        run([BUILD / "accel", "check", "--json", tmp_path / "policy"], clean_environment()).stdout
    )
    assert [each["source"] for each in understood["mounts"]] == [source["url"], "s3://b/~/${HOME}"]
    assert understood["rules"][0]["path"] == "/datasets/data/${PATH}"

    team.apply(secret("keys", KEYS))
    rotated = wait_until(lambda: (now := accel.config(team, "data")) != config and now)
    assert rotated["mounts"]["/datasets/data"]["credentials"]["secret_access_key"] == "hidden"
    dataset["spec"]["rules"][0]["ttl"] = "soon"
    team.apply(dataset)
    assert "soon" in team.status("dataset/data", reason="Invalid")["message"]
    assert accel.config(team, "data") == rotated


def test_a_dataset_over_the_namespaces_limit_fails_alone(team):
    sources = [S3 | {"name": f"part-{number}"} for number in range(16)]
    team.apply(*(resource("Dataset", f"full-{number}", sources=sources) for number in range(16)))
    team.status("dataset/full-15", reason="Probing")
    team.apply(resource("Dataset", "extra", sources=[S3]))
    assert "over 256 sources" in team.status("dataset/extra", reason="TooMany")["message"]
    team.status("dataset/full-9", reason="Probing")


def test_the_nodes_reports_make_the_figures_and_the_labels_and_hold_a_deletion(api, team, accel):
    node, state = accel.make_ready(team, nodeAffinity=affinity("pool", "In", "gpu"))
    assert node in accel.nodes[:2]
    assert accel.work(team, "uncached") == {accel.nodes[2]: {"data": True}}
    wait_until(lambda: not accel.work(team, "survey"))
    for each, cached in zip(accel.nodes, (1 << 29, 1 << 20), strict=False):
        usage = {"cachedBytes": cached, "hits": 3, "misses": 1}
        accel.report(each, team, {"datasets": {"data": state}, "usage": {"data": usage}})
    accel.start()
    team.status("dataset/data", phase="Ready", nodes=2)
    header, row = team.kubectl("get", "datasets").stdout.splitlines()
    assert " ".join(header.split()) == "NAME TOTAL SIZE CACHED PERCENT HIT RATIO PHASE AGE"
    assert " ".join(row.split()[:-1]) == "data 1.0 GiB 513.0 MiB 50.0% 75.0% Ready"

    def labels():
        found = [api.get("node", each)["metadata"]["labels"] for each in accel.nodes]
        return [each.get(f"{team.name}.data.accel/data") for each in found]

    wait_until(lambda: labels() == ["50", "1", None], "the labels")
    accel.report(accel.nodes[0], team, None)
    accel.report(accel.nodes[1], team, {"datasets": {"data": {"held": "it has uploads left"}}})
    team.kubectl("delete", "dataset/data", "--wait=false")
    assert "uploads left" in team.status("dataset/data", phase="Terminating")["message"]
    assert wait_until(lambda: accel.config(team, "data")["deleting"])
    accel.report(accel.nodes[1], team, None)
    wait_until(lambda: not team.names("datasets") and not accel.config(team, "data"))
    wait_until(lambda: labels() == [None] * 3, "the labels to go")


def test_a_load_is_spread_or_on_every_node_and_shows_its_progress(team, accel):
    team.apply(resource("DataLoad", "spread", dataset="data", paths=["/train/"]))
    team.status("dataload/spread", reason="NoDataset")
    accel.make_ready(team, nodeAffinity=affinity("pool", "NotIn", "cpu"))
    work = wait_until(lambda: len(found := accel.work(team, "loads")) == 2 and found)
    ((leader, run_id, order),) = (
        (node, key, order)
        for node, orders in work.items()
        for key, order in orders.items()
        if "standby" not in order
    )
    assert (order["paths"], order["members"]) == (["/datasets/data/train"], 2)
    accel.report(leader, team, {"progress": {run_id: {"bytes": 400, "doneBytes": 100}}})
    team.status("dataload/spread", phase="Loading", progress="25.0%")
    accel.report(leader, team, {"loads": {run_id: {}}})
    team.status("dataload/spread", phase="Complete", status="True")
    wait_until(lambda: not accel.work(team, "loads"))

    team.apply(resource("DataLoad", "all", dataset="data", everyNode=True))
    work = wait_until(lambda: len(found := accel.work(team, "loads")) == 2 and found)
    for (node, orders), end in zip(work.items(), ({}, {"error": "no room"}), strict=True):
        accel.report(node, team, {"loads": dict.fromkeys(orders, end)})
    assert "no room" in team.status("dataload/all", phase="Failed")["message"]


def test_a_schedule_gives_the_next_time_and_starts_a_run_when_that_has_passed(team, accel):
    accel.make_ready(team)
    last = "2024-02-27T10:30:00Z"  # a Tuesday
    now = datetime.datetime.now(datetime.UTC)

    def first_minute(fits):
        time = now.replace(hour=0, minute=0, second=0, microsecond=0)
        while time <= now or not fits(time):
            time += datetime.timedelta(minutes=5)
        return time.strftime("%Y-%m-%dT%H:%M:%SZ")

    # None names the next hours, whatever the time is.
    month, hour = now.month % 12 + 1, (now.hour + 12) % 24
    day = (now.weekday() + 4) % 7
    schedules = {
        f"5-59/25 {hour} * * *": lambda t: (t.hour, t.minute) == (hour, 5),
        f"0 {hour} * * {day or 7}": lambda t: (
            (t.hour, t.minute, t.isoweekday() % 7) == (hour, 0, day)
        ),
        f"0 {hour} 15,31 {month} {day}": lambda t: (
            (t.month, t.hour, t.minute) == (month, hour, 0)
            and (t.day in (15, 31) or t.isoweekday() % 7 == day)
        ),
    }
    wrong = ["* * * *", "60 * * * *", "* * 30 2 *", "*/0 * * * *", "1- * * * *", "0 0 * * MON"]
    texts = [*schedules, *wrong]
    team.apply(
        *(resource("DataLoad", f"n{n}", dataset="data", schedule=s) for n, s in enumerate(texts))
    )
    for number, text in enumerate(texts):
        if text in wrong:
            team.status(f"dataload/n{number}", reason="Invalid")
        else:
            assert team.status(f"dataload/n{number}", reason="Scheduled")[
                "nextTime"
            ] == first_minute(schedules[text])
    assert not accel.work(team, "loads")

    earlier = json.dumps({"status": {"startTime": last, "completionTime": last}})
    team.kubectl("patch", "dataload/n0", "--subresource=status", "--type=merge", "--patch", earlier)
    team.status("dataload/n0", phase="Loading", startTime=lambda time: time != last)
    for node, orders in wait_until(lambda: accel.work(team, "loads")).items():
        accel.report(node, team, {"loads": {key: {} for key in orders}})
    team.status("dataload/n0", phase="Complete", nextTime=bool)


def test_the_roles_grant_no_more_than_is_used(team, accel):
    first, second, _ = accel.nodes
    wait_until(lambda: "only on the node that" in accel.report(first, team, {}, as_node=second))
    team.apply(secret("keys", KEYS))
    secrets = f"/api/v1/namespaces/{team.name}/secrets"
    for path in f"{secrets}/keys", "/api/v1/nodes", "/apis/data.accel/v1alpha1/datasets":
        assert "forbidden" in accel.call(accel.tokens[0], "GET", path)
    for path in secrets, f"/api/v1/namespaces/{team.name}/pods":
        assert "forbidden" in accel.call(accel.token, "GET", path)
    node = f"/api/v1/nodes/{first}"
    relabel = {"metadata": {"labels": {"pool": "cpu"}}}
    assert "only the labels under" in accel.call(accel.token, "PATCH", node, relabel)
    assert "but labels" in accel.call(accel.token, "PATCH", node, {"spec": {"unschedulable": True}})
    assert "forbidden" not in (accel.directory / "log").read_text()
