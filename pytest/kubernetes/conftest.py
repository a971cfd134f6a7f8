import contextlib
import socket

import pytest

pytest.register_assert_rewrite("acting", "containers", "nodes", "resources")

from acting import shell  # noqa: E402 - its assertions are rewritten only if it comes later
from containers import Runtime  # noqa: E402
from control_plane import ControlPlane  # noqa: E402
from manifests import CHART  # noqa: E402


@pytest.fixture(scope="session")
def own_network():
    names = [name for _, name in socket.if_nameindex()]
    assert names == ["lo"], "these tests need a network of their own; run `make test-kubernetes`"
    shell("ip link set lo up")


@pytest.fixture(scope="session")
def api(own_network, tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")).running() as control_plane:
        yield control_plane


@pytest.fixture
def runtime(own_network, tmp_path):
    with contextlib.closing(Runtime(tmp_path)) as started:
        yield started


@pytest.fixture(scope="session")
def release(api):
    """The chart with its Datasets, in the namespace that this names. None of its pods runs."""
    allowed = {
        "endpoints": ["http://minio:9000"],
        "namespaces": {"trusted": {"identity": True, "paths": ["/mnt/nfs"]}},
    }
    namespace = api.add_namespace()
    values = {"datasets": {"allow": allowed, "secretSeconds": 1}}
    api.helm("install", "--namespace", namespace, "accel", CHART, values=values)
    api.kubectl("wait", "--for=condition=Established", "crd", "--all")
    return namespace
