"""The chart on real kubelets (nodes.py), with MinIO as the store. The tests share one cluster."""

import copy
import hashlib
import json
import random
import secrets
import time
from pathlib import Path

import pytest
from control_plane import core_object
from manifests import CHART, IMAGE, example, only, tool
from nodes import HOST, Cluster
from resources import Namespace, resource, secret

from harness.daemon import REPOSITORY
from harness.link import Link
from harness.minio import MinioServer
from harness.process import wait_until

pytestmark = pytest.mark.apart

ENDPOINT = f"http://{HOST}:9000"
VALUES = {
    "cache": {"memory": "256MiB", "disks": [{"path": "/var/tmp/accel", "size": "512MiB"}]},
    "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
    "credentials": {"env": {"AWS_ACCESS_KEY_ID": "of-the-node", "AWS_SECRET_ACCESS_KEY": "same"}},
    "datasets": {
        "allow": {"endpoints": [ENDPOINT]},
        "firstUser": 30000,  # the user namespace has 65,536
        "reportSeconds": 2,
        "secretSeconds": 2,
    },
}
SAMPLES = {
    f"{number % 2}/{number:03}": bytes(
        byte // 2 + number % 2 * 128 for byte in random.Random(number).randbytes(20_000)
    )
    for number in range(200)
}
SIZE = sum(map(len, SAMPLES.values()))
EXAMPLE = example("dataset.yaml")
READ_ALL = "cat /datasets/imagenet/*/* | wc -c"


@pytest.fixture(scope="module")
def cluster(own_network, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as made:
        made.start()
        made.api.apply(core_object("Namespace", {"name": "accel"}))
        install(made)
        yield made


@pytest.fixture(scope="module")
def minio(cluster):
    with MinioServer(str(tool("minio")), cluster.directory) as server:
        for name, content in SAMPLES.items():
            server.put("datasets", f"imagenet/{name}", content)
        server.put("runs", "readme", b"")
        yield server


@pytest.fixture(scope="module")
def link(minio):
    """The pods' way to MinIO, which counts their requests."""
    with Link(minio.address, latency=0, host=HOST, port=9000) as opened:
        yield opened


def install(cluster, tag="test", **changes):
    values = VALUES | changes | {"image": IMAGE | {"tag": tag}}
    cluster.api.helm("upgrade", "--install", "--namespace=accel", "accel", CHART, values=values)
    await_rollout(cluster)


def await_rollout(cluster):
    for workload in "daemonset/accel-node", "deployment/accel-controller":
        words = ["rollout", "status", "--namespace=accel", workload, "--timeout=100s"]
        done = cluster.api.kubectl(*words, check=False, timeout=None).returncode == 0
        assert done, cluster.api.kubectl("events", "--namespace=accel").stdout
    pods = cluster.api.get("pods", "--namespace=accel", "-lapp.kubernetes.io/component=node")
    cluster.names.addresses = [pod["status"]["podIP"] for pod in pods["items"]]


class Team(Namespace):
    """A namespace at the `restricted` level, with the example's Secret."""

    def __init__(self, cluster, minio):
        super().__init__(cluster.api, enforce="restricted")
        self.minio, self.prefix = minio, secrets.token_hex(4)
        self.apply(secret("s3-credentials", minio.credentials.env))

    def add_examples(self, **changes):
        for name in "imagenet", "checkpoints":
            dataset = copy.deepcopy(only(EXAMPLE, "Dataset", name))
            (source,) = dataset["spec"]["sources"]
            source["endpoint"] = ENDPOINT
            source["url"] = source["url"].replace("checkpoints", self.prefix)
            dataset["spec"] |= changes
            self.apply(dataset)
        return self

    def add(self, name, url="s3://datasets/imagenet", **spec):
        spec = {"secretRef": {"name": "s3-credentials"}} | spec
        self.apply(resource("Dataset", name, sources=[{"url": url, "endpoint": ENDPOINT}], **spec))

    def saved(self, name):
        return self.minio.get("runs", f"{self.prefix}/{name}")

    def start(self, script, names="imagenet.checkpoints", *, pod=None, **spec):
        pod = copy.deepcopy(pod or only(EXAMPLE, "Pod"))
        name = f"pod-{secrets.token_hex(4)}"
        labels = {} if names is None else {"data.accel/datasets": names}
        pod["metadata"] = {"name": name, "labels": labels}
        pod["spec"] |= {"terminationGracePeriodSeconds": 0, **spec}
        pod["spec"]["containers"][0]["command"] = ["bash", "-ec", script]
        self.apply(pod)
        return f"pod/{name}"

    def finish(self, pod):
        phase = self.status(pod, phase=lambda phase: phase in ("Succeeded", "Failed"))["phase"]
        log = self.kubectl("logs", pod).stdout
        assert phase == "Succeeded", log
        return log.strip()

    def run(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def shell(self, names="imagenet.checkpoints", **options):
        """Starts a pod, and returns its name and a function that runs a script in it."""
        pod = self.start("sleep inf", names, terminationGracePeriodSeconds=1, **options)
        self.status(pod, phase="Running")

        def run(script):
            return self.kubectl("exec", pod, "--", "bash", "-ec", script).stdout.strip()

        return pod, run

    def claim(self, name, **source):
        """A claim of that name, on a volume that an administrator has made for it."""
        both = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        size, volume = {"storage": "1Gi"}, f"{self.name}-{name}"
        request = {"resources": {"requests": size}, "volumeName": volume}
        self.api.apply(
            core_object(
                "PersistentVolume", {"name": volume}, spec=both | source | {"capacity": size}
            )
        )
        self.apply(core_object("PersistentVolumeClaim", {"name": name}, spec=both | request))
        is_read_only = source.get("csi", {}).get("readOnly", False)
        return {
            "name": name,
            "persistentVolumeClaim": {"claimName": name, "readOnly": is_read_only},
        }


@pytest.fixture
def new_team(cluster, minio, link, request):
    """The teams' objects are deleted afterwards, which shows that nothing keeps them."""
    teams, failures = [], request.session.testsfailed

    def add():
        teams.append(Team(cluster, minio))
        return teams[-1]

    yield add
    link.mend()
    if request.session.testsfailed > failures:
        words = ["logs", "--namespace=accel", "-lapp.kubernetes.io/name=accel", "--tail=60"]
        print(cluster.api.kubectl(*words, check=False).stdout)
    for each in teams:
        each.kubectl("delete", "pods,dataloads,datasets", "--all", "--wait=false")
    for each in teams:
        wait_until(
            lambda each=each: not each.names("pods") + each.names("datasets"), "the objects to go"
        )


@pytest.fixture
def team(new_team):
    return new_team().add_examples()


def test_a_restricted_pod_with_one_label_trains_and_a_second_asks_the_store_nothing(team, link):
    """PyTorch comes on a claim, since an image with it would take minutes to import."""
    script = Path(__file__).with_name("train_model.py").read_text()
    team.apply(core_object("ConfigMap", {"name": "code"}, data={"train.py": script}))
    pod = copy.deepcopy(only(EXAMPLE, "Pod"))
    pod["spec"]["volumes"] = [
        team.claim("pytorch", hostPath={"path": str((REPOSITORY / ".tools/pytorch").resolve())}),
        {"name": "code", "configMap": {"name": "code"}},
    ]
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("pytorch", "code")]
    pod["spec"]["containers"][0] |= {
        "volumeMounts": mounts,
        "env": [{"name": "USER", "value": "a"}],
    }
    train = "/pytorch/bin/python /code/train.py /datasets/imagenet"

    first = json.loads(team.run(f"{train} /datasets/checkpoints", pod=pod))
    assert first == {
        "right": 200,
        "looks_ahead": True,
        "path": "/datasets/.accel/accel-python/startup:/own",
    }
    assert b'"weight"' in wait_until(lambda: team.saved("model.safetensors"), "the checkpoint")
    status = team.status("dataset/imagenet", phase="Ready", cachedPercent="100.0%", listed=True)
    assert (status["totalBytes"], status["files"], status["nodes"]) == (SIZE, len(SAMPLES), 1)
    row = team.kubectl("get", "dataset/imagenet").stdout.splitlines()[1].split()
    assert row[:6] == ["imagenet", "3.8", "MiB", "3.8", "MiB", "100.0%"]
    assert (row[6][-1], row[7]) == ("%", "Ready")

    def counts():
        (report,) = (
            cache["status"]["tenants"][team.name]["usage"]["imagenet"]
            for cache in team.api.read("accel", "nodecaches")["items"]
        )
        return report["hits"], report["misses"]

    requests, (hits, misses) = link.requests, counts()
    assert json.loads(team.run(train, pod=pod)) == first
    assert link.requests == requests
    wait_until(lambda: counts()[0] >= hits + 2 * len(SAMPLES), "the library's count of hits")
    assert counts()[1] == misses
    label = f"{team.name}.data.accel/imagenet"
    wait_until(lambda: team.api.get("node/node1")["metadata"]["labels"].get(label) == "100")


def test_a_pod_of_another_namespace_gets_nothing(cluster, team, new_team):
    assert team.run(f"{READ_ALL}; echo private >/datasets/checkpoints/note") == str(SIZE)
    other = new_team()
    waiting = other.start(READ_ALL, "imagenet")
    wait_until(lambda: "has no Dataset imagenet" in other.events(waiting), "the refusal")
    assert other.get(waiting)["status"]["phase"] == "Pending"

    # With a Dataset of its own it has the volumes. It takes the other daemon's user and group, and
    # writes the other's name where the kubelet puts that of its own namespace.
    other.add("own", "s3://runs/nothing")
    user = int(cluster.on_node("node1", f"stat -c %g /dev/shm/accel-datasets/{team.name}"))
    (pod,) = example("by-hand.yaml")
    pod["spec"]["securityContext"] |= {"runAsUser": user, "runAsGroup": user}
    for volume in pod["spec"]["volumes"]:
        attributes = volume["csi"]["volumeAttributes"]
        attributes.pop("datasets", None)
        attributes["csi.storage.k8s.io/pod.namespace"] = team.name
    _, run = other.shell(None, pod=pod)
    assert run("ls /datasets") == "own"
    assert run("ls /datasets/imagenet 2>&1 || true").endswith("No such file or directory")
    search = (
        f"ACCEL_DISABLE=1 grep -rlsD skip -e imagenet -e private -e {team.prefix} /accel || true"
    )
    assert run(search) == ""
    assert team.run(search.replace("/accel", "/accel/run"))

    # Nor can its daemon's user enter the first one's directories on the node, or read a token.
    own = int(cluster.on_node("node1", f"stat -c %g /dev/shm/accel-datasets/{other.name}"))
    become = ["setpriv", f"--reuid={own}", f"--regid={own}", "--clear-groups", "ls"]
    for path in (
        *(f"/accel/{kind}/{team.name}" for kind in ("run", "disk-0", "datasets")),
        "/root",
    ):
        words = ["exec", "--namespace=accel", "daemonset/accel-node", "--", *become, path]
        assert "Permission denied" in cluster.api.kubectl(*words, check=False).stderr
    variables = cluster.on_node(
        "node1", "for p in $(pgrep -x acceld); do cat /proc/$p/environ; done"
    )
    assert "ACCEL_DIR" in variables
    assert "of-the-node" not in variables


def test_the_lines_for_older_clusters_and_claims_do_what_the_label_does(team):
    (pod,) = example("by-hand.yaml")
    script = f"{READ_ALL}; echo $0 >/datasets/checkpoints/$HOSTNAME"
    assert team.run(script, None, pod=pod) == str(SIZE)
    pod["spec"]["volumes"] = [
        team.claim(volume["name"], csi=volume["csi"] | {"volumeHandle": team.name + volume["name"]})
        for volume in pod["spec"]["volumes"]
    ]
    started = team.start(script, None, pod=pod)
    assert team.finish(started) == str(SIZE)
    assert wait_until(lambda: team.saved(started.removeprefix("pod/"))) == b"bash\n"


def test_changes_and_a_rotated_secret_apply_live_and_a_bad_dataset_harms_no_other(team, minio):
    _, run = team.shell()
    team.apply(
        secret("rotated", minio.credentials.env | {"AWS_SECRET_ACCESS_KEY": "wrong-${HOME}"})
    )
    team.add("late", secretRef={"name": "rotated"})
    team.add("lost", "s3://no-such-bucket")
    failed = team.status("dataset/late", phase="Failed")
    assert "SignatureDoesNotMatch" in failed["message"]
    assert "wrong-" not in failed["message"]
    assert "Warning NodeError" in team.events("dataset/late")
    assert "NoSuchBucket" in team.status("dataset/lost", phase="Failed")["message"]
    assert run(READ_ALL) == str(SIZE)

    team.apply(secret("rotated", minio.credentials.env))
    team.status("dataset/late", phase="Ready")
    assert run("ls /datasets/late") == "0\n1"
    sources = [
        {"name": name, "url": f"s3://datasets/imagenet/{kind}", "endpoint": ENDPOINT}
        for kind, name in enumerate(["cats", "dogs"])
    ]
    team.apply(resource("Dataset", "late", sources=sources, secretRef={"name": "rotated"}))
    team.status("dataset/late", phase="Ready", files=len(SAMPLES))
    assert run("ls /datasets/late; ls /datasets/late/dogs | wc -l") == "cats\ndogs\n100"

    for mode in "local", "through":
        team.add("late", f"s3://runs/{team.prefix}/{mode}", write=mode)
        team.status("dataset/late", phase="Ready")
        assert run(f"echo {mode} >/datasets/late/file; cat /datasets/late/file") == mode
    assert (team.saved("local/file"), team.saved("through/file")) == (None, b"through\n")
    team.add("late", f"s3://runs/{team.prefix}/through", write="local")
    team.status("dataset/late", phase="Ready")
    assert run("echo more >>/datasets/late/file; cat /datasets/late/file") == "through\nmore"
    assert team.saved("through/file") == b"through\n"


def test_a_dataload_warms_its_paths(team, link):
    team.apply(resource("DataLoad", "half", dataset="imagenet", paths=["1"]))
    team.apply(resource("DataLoad", "wrong", dataset="imagenet", paths=["missing"]))
    status = team.status("dataload/half", phase="Complete")
    assert (status["progress"], status["doneBytes"]) == ("100.0%", SIZE // 2)
    team.status("dataset/imagenet", cachedPercent="50.0%", listed=True)
    team.status("dataset/checkpoints", listed=True)
    assert "/datasets/imagenet/missing" in team.status("dataload/wrong", phase="Failed")["message"]
    requests = link.requests
    assert team.run("cat /datasets/imagenet/1/* | wc -c") == str(SIZE // 2)
    assert link.requests == requests


def test_deleting_a_dataset_waits_for_its_pods_and_a_pod_for_its_uploads(cluster, team, link):
    pod, run = team.shell()
    run("echo one >/datasets/checkpoints/first")
    team.kubectl("delete", "dataset/checkpoints", "--wait=false")
    assert "a pod there names it" in team.status("dataset/checkpoints", reason="InUse")["message"]
    late = team.start("true")
    wait_until(lambda: "being deleted" in team.events(late), "a new pod to be refused")
    team.kubectl("delete", late)

    wait_until(lambda: team.saved("first"))
    link.cut()
    run("echo two >/datasets/checkpoints/first")
    team.kubectl("delete", pod, "--wait=false")
    team.status("dataset/checkpoints", pendingChanges=bool)
    time.sleep(8)  # a pod with nothing to upload is gone by then
    assert team.names("pods")
    assert "checkpoints" in team.names("datasets")
    link.mend()
    wait_until(lambda: not team.names("pods"), "the pod to go")
    assert team.saved("first") == b"two\n"
    wait_until(lambda: team.names("datasets") == ["imagenet"], "the Dataset to go")

    team.kubectl("delete", "dataset/imagenet")
    tops = "/dev/shm/accel-datasets /var/tmp/accel-datasets /var/lib/kubelet/plugins/csi.accel"
    wait_until(lambda: team.name not in cluster.on_node("node1", f"ls {tops}"), "the files to go")


WORK = """
import hashlib, itertools, os, sys, time
from pathlib import Path
expected = sys.argv[1]
with open("/datasets/checkpoints/log", "w") as log:
    for round in itertools.count():
        files = sorted(Path("/datasets/imagenet").glob("*/*"))
        assert hashlib.md5(b"".join(file.read_bytes() for file in files)).hexdigest() == expected
        assert not Path(f"/datasets/imagenet/missing-{round}").exists()
        Path("/datasets/checkpoints/next").write_text(str(round))
        os.rename("/datasets/checkpoints/next", "/datasets/checkpoints/last")
        assert os.system("cat /datasets/imagenet/0/000 >/dev/null") == 0
        print(round, file=log, flush=True)
        if os.path.exists("/tmp/stop"):
            break
        time.sleep(0.2)
print(round)
"""


def test_a_pod_sees_no_error_while_each_part_is_killed_and_upgraded(cluster, team):
    digest = hashlib.md5(b"".join(SAMPLES[name] for name in sorted(SAMPLES))).hexdigest()
    pod = team.start(f"python - {digest} <<'END'\n{WORK}\nEND")

    def goes_on():
        before = int(team.saved("last") or 0)

        def has_moved():
            assert team.get(pod)["status"]["phase"] != "Failed", team.kubectl("logs", pod).stdout
            return int(team.saved("last") or 0) > before + 3

        wait_until(has_moved, "the pod to save more")

    goes_on()
    for command in (
        f"acceld -c /accel/run/{team.name}/.*",
        f"accel-kube tenant .*/{team.name}",
        "accel-kube node",
        "accel-kube controller",
    ):
        cluster.on_node("node1", f"kill -KILL $(pgrep -fx '{command}')")
        goes_on()
    install(cluster, "next")
    goes_on()
    team.add("afterwards")
    team.status("dataset/afterwards", phase="Ready")

    team.kubectl("exec", pod, "--", "touch", "/tmp/stop")
    last = team.finish(pod)  # which also shows that it printed no warning
    expected = "".join(f"{number}\n" for number in range(int(last) + 1)).encode()
    wait_until(lambda: team.saved("log") == expected, "the whole log")
    assert team.saved("last") == last.encode()


def test_with_fuse_any_image_reads_and_writes_without_the_library(cluster, new_team):
    install(cluster, "next", datasets=VALUES["datasets"] | {"fuse": True})
    team = new_team().add_examples(fuse=True)
    (pod,) = example("kernel-mount.yaml")
    pod["spec"]["containers"][0]["volumeMounts"].append(
        {"name": "datasets", "mountPath": "/data", "subPath": "imagenet"}
    )
    _, run = team.shell(None, pod=pod)
    assert run("echo $LD_PRELOAD; stat -fc %T /datasets/imagenet") == "fuseblk"
    assert run(READ_ALL) == run("cat /data/*/* | wc -c") == str(SIZE)
    run("echo plain >/datasets/checkpoints/note")
    assert wait_until(lambda: team.saved("note")) == b"plain\n"
    assert team.run(f"{READ_ALL}; cat /datasets/checkpoints/note") == f"{SIZE}\nplain"

    # The daemon's death and a new kernel mount leave the others alone.
    cluster.on_node("node1", f"kill -KILL $(pgrep -fx 'acceld -c /accel/run/{team.name}/.*')")
    team.add("late", "s3://datasets/imagenet/0", fuse=True)
    assert (
        run("echo more >>/datasets/checkpoints/note; cat /datasets/checkpoints/note")
        == "plain\nmore"
    )
    team.status("dataset/late", phase="Ready")
    assert run("cat /data/1/* /datasets/late/* | wc -c") == str(SIZE)
    team.kubectl("delete", "dataset/late")
    assert run("ls /datasets") == "checkpoints\nimagenet"

    # A new plugin mounts them anew, and those mounts reach the running pod.
    install(cluster, "test", datasets=VALUES["datasets"] | {"fuse": True})
    wait_until(lambda: run(READ_ALL) == str(SIZE), "the new mount")


def test_two_nodes_share_a_load_and_a_drain_waits_for_uploads(cluster, new_team, link):
    second = cluster.add_node()
    wait_until(lambda: len(cluster.api.read("accel", "nodecaches")["items"]) == 2)
    await_rollout(cluster)
    team = new_team().add_examples()
    team.apply(resource("DataLoad", "all", dataset="imagenet"))
    assert team.status("dataload/all", phase="Complete")["doneBytes"] == SIZE
    team.status("dataset/imagenet", nodes=2, cachedBytes=SIZE, listed=True)
    team.status("dataset/checkpoints", listed=True)
    pod, run = team.shell(nodeName=second)
    run("ls -R /datasets/imagenet; echo one >/datasets/checkpoints/model")
    wait_until(lambda: team.saved("model"))

    link.cut()
    assert run(READ_ALL) == str(SIZE)
    run("echo two >/datasets/checkpoints/model")
    drain = ["drain", second, "--ignore-daemonsets", "--force"]
    assert pod[4:] in cluster.api.kubectl(*drain, "--timeout=10s", check=False).stderr
    link.mend()
    cluster.api.kubectl(*drain)
    assert team.saved("model") == b"two\n"
    cluster.api.kubectl("delete", "node", second)
    cluster.nodes.pop(second).kill()
    wait_until(lambda: len(cluster.api.read("accel", "nodecaches")["items"]) == 1)


def test_two_hundred_datasets_and_one_more(cluster, new_team):
    """It prints how long the last takes, and what accel asks of the API server."""
    teams = [new_team() for _ in range(4)]
    source = {"url": "s3://datasets/imagenet/0", "endpoint": ENDPOINT}
    for number, team in enumerate(teams):
        spec = {"sources": [source | {"url": f"s3://datasets/imagenet/{number % 2}"}]}
        spec["secretRef"] = {"name": "s3-credentials"}
        team.apply(*(resource("Dataset", f"set-{each}", **spec) for each in range(50)))
    for team in teams:
        wait_until(
            lambda team=team: all(
                each.get("status", {}).get("listed") for each in team.get("datasets")["items"]
            )
        )

    for team in teams[0], new_team():
        began = time.monotonic()
        team.add("more")
        team.kubectl("wait", "--for=condition=Ready", "dataset/more")
        print(f"one more Dataset was ready after {time.monotonic() - began:.1f} s")

    _, run = teams[0].shell("more")

    def report():
        return cluster.api.read("accel", "nodecache/node1")["status"]

    wait_until(lambda: list(report()["tenants"]) == [teams[0].name], "the idle tenants to go")
    read = "while ((SECONDS < 20)); do cat /datasets/more/0/000; sleep 0.1; done >/dev/null"
    for state, script in ("idle", "sleep 20"), ("busy", read):
        time.sleep(6)  # for the last figures to arrive
        before = cluster.api.requests_by_account()
        run(script)
        counts = cluster.api.requests_by_account() - before
        print(f"requests in 20 s while the node is {state}: {dict(counts)}")
        assert any(account == "accel-node" for account, _, _ in counts) == (state == "busy")
    print(f"its report on 51 Datasets has {len(json.dumps(report(), separators=',:'))} bytes")
    print(cluster.on_node("node1", "ps -o rss,time,args -C accel-kube,acceld"))
