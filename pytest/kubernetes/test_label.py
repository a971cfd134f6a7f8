"""What the label data.accel/datasets does to a pod, on a real kube-apiserver."""

import copy
import json

import pytest
from manifests import example, only
from resources import Namespace

from harness.process import wait_until

pytestmark = pytest.mark.apart

POD = only(example("dataset.yaml"), "Pod")
LIBRARIES = "/datasets/.accel/libaccel.so:/datasets/.accel/libaccel-python.so"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@pytest.fixture(scope="module")
def team(api, release):
    made = Namespace(api, enforce="restricted")
    wait_until(lambda: "affinity" in admit(made, POD), "the policy to be in force")
    return made


def admit(team, pod):
    flags = ["--dry-run=server", "--warnings-as-errors", "--output=json", "--namespace", team.name]
    return json.loads(team.api.create([pod], *flags).stdout)["spec"]


def by_name(items):
    return {each["name"]: each for each in items if not each["name"].startswith("kube-api")}


def test_it_adds_what_the_example_writes_by_hand(team):
    labelled, written = admit(team, POD), admit(team, example("by-hand.yaml")[0])
    assert by_name(labelled["volumes"]) == by_name(written["volumes"])
    for field in "env", "volumeMounts":
        assert by_name(labelled["containers"][0][field]) == by_name(written["containers"][0][field])
    assert "volumes" not in admit(
        team,
        POD
        | {
            "metadata": {"name": "plain"},
            "spec": POD["spec"] | {"automountServiceAccountToken": False},
        },
    )


def test_it_keeps_what_the_pod_has_and_changes_a_copy_no_further(team):
    pod = copy.deepcopy(POD)
    (container,) = pod["spec"]["containers"]
    pod["spec"]["initContainers"] = [container | {"name": name} for name in ("z", "musl", "a")]
    pod["metadata"]["annotations"] = {"data.accel/containers": "train, a,z"}
    own = {"LIB": "/lib", "LD_PRELOAD": "$(LIB)/tcmalloc.so", "AFTER": "$(LD_PRELOAD)"}
    container["env"] = [{"name": name, "value": value} for name, value in own.items()]
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    wish = {"weight": 1, "preference": term}
    pod["spec"]["affinity"] = {"nodeAffinity": required | {PREFERRED: [wish]}}

    spec = admit(team, pod)
    env = {each["name"]: each["value"] for each in spec["containers"][0]["env"]}
    assert env.pop("ACCEL_DIR") == "/accel/run"
    assert list(env.items()) == list(
        (own | {"LD_PRELOAD": f"$(LIB)/tcmalloc.so:{LIBRARIES}"}).items()
    )
    changed = [(each["name"], "env" in each) for each in spec["initContainers"]]
    assert changed == [("z", True), ("musl", False), ("a", True)]
    affinity = spec["affinity"]["nodeAffinity"]
    assert affinity.items() >= required.items()
    assert affinity[PREFERRED][0] == wish
    assert admit(team, pod | {"spec": spec}) == spec


def test_the_scheduler_prefers_the_node_that_holds_most(api, team):
    nodes = [
        api.add_node({f"{team.name}.data.accel/imagenet": held}) for held in ("1", "50", "100")
    ]
    api.add_node({"other.data.accel/imagenet": "100"})
    team.apply(POD)
    with api.scheduler():
        assert wait_until(lambda: team.get("pod/train")["spec"].get("nodeName")) == nodes[-1]
