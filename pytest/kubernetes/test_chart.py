"""The chart and the examples, against helm and a real kube-apiserver."""

import json

import pytest
import yaml
from manifests import CHART, example, helm, only, pod_of, render, selects

from harness.daemon import BUILD
from harness.process import clean_environment, run, wait_until

pytestmark = pytest.mark.apart

LEAST = {"policy": {"mounts": {"/data": {"source": "s3://bucket"}}}}
(EXAMPLE,) = example("values.yaml")
ROOT = {
    **LEAST,
    "claimDirectories": True,
    "cluster": {"enabled": False},
    "cache": {"disks": []},
}
MOST = yaml.safe_load("""
    image: {repository: localhost/accel, tag: "2", pullPolicy: Always, pullSecrets: [puller]}
    policy:
      bandwidth: off
      mounts:
        /data/a b: {source: s3://a, prefetch: off, write: off, bandwidth: off}
        /data/private: {source: file:///mnt/nfs, access: {group: 2000000, mode: "0750"}}
      rules: [{path: /data/a b/val, pin: true, replicas: 2}]
    user: 1000000
    group: 1000001
    runDir: /run/accel-test
    cache: {memory: 0, disks: [{path: /nvme/a, size: 1Ti}, {path: /hdd, size: 4000000000}]}
    credentials: {env: {AWS_ACCESS_KEY_ID: key}, envSecret: more, fileSecret: files}
    serviceAccount: {annotations: {role: reader}}
    cluster: {secret: ours, port: 7000, grace: 5m, domain: lab.internal}
    ipFamily: IPv6
    metrics: {port: 7001, serviceMonitor: {enabled: true, labels: {release: prometheus}}}
    warm: {paths: [/data/a b], nodes: 4}
    nodeLabels: {datasets: {a: /data/a b}, prefix: data.lab.internal}
    resources: {limits: {memory: 8Gi}}
    maxUnavailable: 10%
    priorityClassName: system-node-critical
    nodeSelector: {pool: gpu}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]
    tolerations: [{operator: Exists}]
    podLabels: {team: ml}
    podAnnotations: {note: "true"}
    podSecurityContext: {supplementalGroups: [44], seLinuxOptions: {type: container_t}}
    env: [{name: AWS_REGION, value: eu-west-1}]
    volumes: [{name: nfs, nfs: {server: files.lab.internal, path: /}}]
    volumeMounts: [{name: nfs, mountPath: /mnt/nfs, readOnly: true}]
""")
VALUES = {"least": LEAST, "example": EXAMPLE, "root": ROOT, "most": MOST}

# This lacks the Prometheus Operator's schema, so the server checks only their metadata.
SERVICE_MONITORS = yaml.safe_load("""
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: servicemonitors.monitoring.coreos.com}
    spec:
      group: monitoring.coreos.com
      scope: Namespaced
      names: {plural: servicemonitors, kind: ServiceMonitor}
      versions:
        - name: v1
          served: true
          storage: true
          schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
""")


@pytest.fixture(scope="module")
def service_monitors(api):
    api.create([SERVICE_MONITORS])
    api.kubectl("wait", "--for=condition=Established", "crd", "--all")


def policy_of(objects, tmp_path, ip="10.244.0.2"):
    file = tmp_path / "policy.yaml"
    file.write_text(only(objects, "ConfigMap")["data"]["policy.yaml"])
    env = {**clean_environment(), "NODE_NAME": "gpu-17", "POD_IP": ip}
    return json.loads(run([BUILD / "accel", "check", "--json", file], env).stdout)


@pytest.mark.parametrize("name", VALUES)
def test_the_server_takes_the_manifests_and_accel_the_policy(api, service_monitors, tmp_path, name):
    values, namespace = VALUES[name], api.add_namespace()
    helm("lint", "--strict", CHART, values=values)
    objects = render(values, namespace)
    api.create([only(objects, "ServiceAccount")])
    pod = pod_of(only(objects, "DaemonSet"), "daemon")
    rest = [each for each in objects if each["kind"] != "ServiceAccount"]
    api.create([*rest, pod], "--dry-run=server", "--warnings-as-errors", "--namespace", namespace)

    policy = policy_of(objects, tmp_path, "fd00::2" if name == "most" else "10.244.0.2")
    assert {mount["path"] for mount in policy["mounts"]} == set(values["policy"]["mounts"])


def test_the_server_would_notice_a_misspelt_field(api):
    daemons = only(render(LEAST), "DaemonSet")
    daemons["spec"]["template"]["spec"]["containers"][0]["livenesProbe"] = {}
    assert "unknown field" in api.create([daemons], "--dry-run=server", check=False).stderr


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({**LEAST, "image": {}}, "image.repository is not set"),
        ({"datasets": {"enabled": False}}, "policy.mounts is empty"),
        ({**LEAST, "user": 0}, "user"),
        ({**LEAST, "cahce": {}}, "cahce"),
        ({**LEAST, "runDir": "/"}, "runDir"),
        ({**LEAST, "runDir": "/dev/shm/.."}, "runDir"),
        ({"policy": {**LEAST["policy"], "cache": {"memory": "1GiB"}}}, "cache"),
        ({"policy": {"mounts": {"/d": {"source": "s3://b", "access": {"mode": 0o770}}}}}, "mode"),
        ({"policy": {"mounts": {"/d": {"source": "s3://b", "access": {"group": "ml"}}}}}, "group"),
        ({**LEAST, "nodeLabels": {"datasets": {"a/b": "/data"}}}, "a/b"),
        ({**ROOT, "warm": {"paths": ["/data"]}}, "warm.paths needs cluster.enabled"),
    ],
)
def test_bad_values_are_named(values, message):
    result = helm("template", "accel", CHART, values=values, check=False)
    assert result.returncode == 1
    assert message in result.stderr


def test_the_chart_has_the_programs_version():
    version = run([BUILD / "accel", "--version"], clean_environment()).stdout.split()[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_service_and_its_monitor_select_the_daemons_alone():
    objects = render(MOST)
    service, monitor = only(objects, "Service"), only(objects, "ServiceMonitor")
    assert service["spec"]["clusterIP"] == "None"
    assert selects(service["spec"]["selector"], pod_of(only(objects, "DaemonSet"), "daemon"))
    assert not selects(service["spec"]["selector"], pod_of(only(objects, "Job"), "warm"))
    assert selects(monitor["spec"]["selector"]["matchLabels"], service)
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def containers_that_may_be_root(values):
    templates = [each.get("spec", {}).get("template") for each in render(values)]
    names = []
    for pod in (template["spec"] for template in templates if template):
        for container in pod.get("initContainers", []) + pod["containers"]:
            context = pod["securityContext"] | container["securityContext"]
            if not (
                context["runAsNonRoot"]
                and context["runAsUser"] != 0
                and context["runAsGroup"] != 0
                and context["capabilities"] == {"drop": ["ALL"]}
                and not context["allowPrivilegeEscalation"]
                and not context.get("privileged")
            ):
                names.append(container["name"])
    return names


def test_no_container_can_run_as_root_unless_that_is_asked_for():
    for values in LEAST, EXAMPLE, MOST:
        assert containers_that_may_be_root(values) == []
    assert containers_that_may_be_root(ROOT) == ["claim-directories"]


def test_the_nodes_root_is_not_mounted_as_a_parent():
    volumes = pod_of(only(render(MOST), "DaemonSet"), "daemon")["spec"]["volumes"]
    paths = [each["hostPath"] for each in volumes if "hostPath" in each]
    assert {each["path"]: each.get("type") for each in paths} == {
        "/run": "Directory",
        "/run/accel-test": None,
        "/nvme": "Directory",
        "/nvme/a": None,
        "/hdd": "Directory",
    }


def test_only_host_paths_keep_the_chart_from_the_restricted_level(api):
    namespace = api.add_namespace(warn="restricted")
    objects = render(EXAMPLE, namespace)
    warnings = api.create(objects, "--dry-run=server").stderr.splitlines()
    assert len(warnings) == 2
    for warning in warnings:
        reasons = warning.split('"restricted:latest": ')[1]
        assert reasons.startswith("restricted volume types")
        assert reasons.endswith('"hostPath")')
        assert reasons.count("(") == 1


def test_the_sidecar_is_admitted_at_the_restricted_level_and_the_host_paths_are_not(api):
    flags = ["--dry-run=server", "--namespace", api.add_namespace(enforce="restricted")]
    objects = example("sidecar.yaml")
    api.create([*objects, pod_of(only(objects, "Job"), "train")], "--warnings-as-errors", *flags)
    assert "hostPath" in api.create(example("pod.yaml"), *flags, check=False).stderr


def test_an_upgrade_keeps_the_secret_and_replaces_pods_only_when_it_must(api):
    namespace = api.add_namespace()

    def upgrade(**changes):
        flags = ["--install", "--namespace", namespace]
        api.helm("upgrade", *flags, "accel", CHART, values={**EXAMPLE, **changes})
        objects = api.get("secret,daemonset,job", "--namespace", namespace)["items"]
        return (
            only(objects, "Secret", "accel-cluster")["data"]["secret"],
            only(objects, "DaemonSet")["metadata"]["generation"],
            only(objects, "Job")["metadata"]["name"],
        )

    secret, generation, job = upgrade()
    assert secret != only(render(EXAMPLE), "Secret")["data"]["secret"]
    assert upgrade(policy=LEAST["policy"]) == (secret, generation, job)
    later = upgrade(credentials={"env": {"HF_TOKEN": "one"}}, warm={"paths": ["/checkpoints"]})
    assert later[:2] == (secret, generation + 1)
    assert later[2] != job
    assert upgrade(credentials={"env": {"HF_TOKEN": "two"}})[:2] == (secret, generation + 2)


def test_a_pod_may_set_its_own_nodes_dataset_labels_and_no_more(api):
    namespace, own, other = api.add_namespace(), api.add_node({"zone": "a"}), api.add_node()
    objects = render(EXAMPLE, namespace)
    api.create(objects)
    token = api.token_of(pod_of(only(objects, "DaemonSet"), "daemon", nodeName=own), namespace)

    def patch(node, change):
        """With curl, since `kubectl patch` would first get the node."""
        url = f"https://127.0.0.1:{api.port}/api/v1/nodes/{node}?dryRun=All"
        argv = ["curl", "-sS", "--cacert", api.certificate, "--oauth2-bearer", token, url]
        argv += [
            "-XPATCH",
            "-HContent-Type: application/merge-patch+json",
            "-d",
            json.dumps(change),
        ]
        reply = json.loads(run(argv, clean_environment()).stdout)
        return reply.get("message", reply["kind"])

    def labels(**values):
        return {"metadata": {"labels": values}}

    dataset = labels(**{"dataset.accel/imagenet": "50"})
    wait_until(lambda: "only the node that" in patch(other, dataset), "the policy to be in force")
    assert patch(own, dataset) == "Node"
    for change in labels(zone="b"), labels(zone=None), labels(pool="gpu"):
        assert "only the labels under dataset.accel/" in patch(own, change)
    for change in {"spec": {"unschedulable": True}}, {"metadata": {"annotations": {"a": "b"}}}:
        assert "nothing of a node but labels" in patch(own, change)
    assert "Forbidden" in api.kubectl("--token", token, "get", "nodes", check=False).stderr
    api.kubectl("label", "node", own, "pool=gpu")


def test_the_scheduler_puts_the_example_on_the_node_that_has_the_data(api):
    namespace = api.add_namespace()
    *_, holder = (api.add_node({"dataset.accel/imagenet": held}) for held in ("10", "40", "100"))
    (pod,) = example("pod.yaml")
    pods = [{**pod, "metadata": {"name": f"train-{number}"}} for number in range(3)]
    api.create(pods, "--warnings-as-errors", "--namespace", namespace)

    def places():
        found = api.get("pods", "--namespace", namespace)["items"]
        nodes = {each["spec"].get("nodeName") for each in found}
        return None not in nodes and nodes

    with api.scheduler():
        assert wait_until(places, "the pods to be scheduled") == {holder}
