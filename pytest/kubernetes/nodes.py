"""A cluster of real kubelets on containerd, inside pytest/kubernetes/in-namespaces.

The control plane is at HOST on a bridge, and each node has namespaces of its own there. No
kube-proxy runs, so the API server also has its Service's address. The nodes enforce no limits.
"""

import contextlib
import hashlib
import io
import json
import os
import socket
import socketserver
import struct
import subprocess
import tarfile
import threading
from pathlib import Path

from acting import shell
from control_plane import ControlPlane
from manifests import tool

from harness.daemon import REPOSITORY
from harness.process import clean_environment, run, wait_until

HOST = "10.88.0.1"
IMAGES = REPOSITORY / ".tools/image"
CONTAINERD = REPOSITORY / ".tools/containerd/usr"

CONTAINERD_CONFIG = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  disable_cgroup = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
  sandbox_image = "localhost/pause:test"
  cni = {{bin_dir = "{plugins}", conf_dir = "{directory}/cni"}}
"""
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "resolvConf": "",
    "clusterDNS": [HOST],
    "clusterDomain": "cluster.local",
    "volumePluginDir": "/var/lib/volume-plugins",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}


def write_images(path):
    """An archive as `docker save` makes, from what build-images left."""
    accel = json.loads((IMAGES / "accel.json").read_text())["Docker"]["config"]
    images = {
        "accel:test": ("accel", accel),
        "accel:next": ("accel", {**accel, "Labels": {"release": "next"}}),
        "pause:test": ("training", {"Entrypoint": ["/bin/sleep", "inf"], "User": "65535"}),
        "training:test": ("training", {"Env": ["PATH=/usr/bin:/bin", "PYTHONPATH=/own"]}),
    }
    digests, manifest = {}, []
    with tarfile.open(path, "w") as archive:

        def add(name, document):
            text = json.dumps(document).encode()
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))

        for layer in "accel", "training":
            archive.add(IMAGES / f"{layer}.tar", f"{layer}.tar")
            with (IMAGES / f"{layer}.tar").open("rb") as file:
                digests[layer] = hashlib.file_digest(file, "sha256").hexdigest()
        machine = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
        for number, (name, (layer, config)) in enumerate(images.items()):
            files = {"type": "layers", "diff_ids": [f"sha256:{digests[layer]}"]}
            add(
                f"{number}.json",
                {"architecture": machine, "os": "linux", "config": config, "rootfs": files},
            )
            tags, layers = [f"localhost/{name}"], [f"{layer}.tar"]
            manifest.append({"Config": f"{number}.json", "RepoTags": tags, "Layers": layers})
        add("manifest.json", manifest)


class Names(socketserver.BaseRequestHandler):
    """Plays the cluster's DNS: the name of the plugin's Service gives the server's `addresses`."""

    def handle(self):
        query, channel = self.request
        question = query[12 : query.index(b"\0", 12) + 5]
        is_known = question[:-4].endswith(b"\3svc\7cluster\5local\0") and b"-node" in question
        addresses = self.server.addresses if is_known and question[-4:-2] == b"\0\1" else []
        head = struct.pack("!5H", 0x8580 if is_known else 0x8583, 1, len(addresses), 0, 0)
        record = b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 1, 4)
        answers = b"".join(record + socket.inet_aton(address) for address in addresses)
        channel.sendto(query[:2] + head + question + answers, self.client_address)


class Cluster(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory, self.nodes = directory, {}
        self.api = ControlPlane(directory, address=HOST)

    def start(self):
        shell(f"""
            ip link add name nodes type bridge
            ip link set nodes address 02:00:00:00:00:01 up
            ip address add {HOST}/24 dev nodes
            ip address add 10.0.0.1/32 dev nodes
            echo 1 > /proc/sys/net/ipv4/ip_forward
        """)
        write_images(self.directory / "images.tar")
        self.enter_context(self.api.running())
        self.enter_context(self.api.scheduler())
        self.enter_context(self.api.controllers())
        self.names = self.enter_context(socketserver.UDPServer((HOST, 53), Names))
        self.names.addresses = []
        threading.Thread(target=self.names.serve_forever).start()
        self.callback(self.names.shutdown)
        self.add_node()

    def add_node(self):
        number = len(self.nodes) + 1
        name, here = f"node{number}", self.directory / f"node{number}"
        (here / "cni").mkdir(parents=True)
        addresses = {"type": "host-local", "subnet": f"10.90.{number}.0/24"}
        bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "ipam": addresses}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        (here / "cni/pods.conflist").write_text(json.dumps(network))
        config = CONTAINERD_CONFIG.format(plugins=CONTAINERD / "lib/cni", directory=here)
        (here / "containerd.toml").write_text(config)
        (here / "kubelet.json").write_text(json.dumps(KUBELET_CONFIG))
        (here / "kubeconfig").write_text(self.api.kubeconfig.read_text())
        path = f"{CONTAINERD}/bin:{CONTAINERD}/sbin:{tool('kubelet').parent}:/usr/sbin:/usr/bin"
        namespaces = ["--net", "--mount", "--pid", "--uts", "--ipc", "--mount-proc", "--kill-child"]
        node = self.nodes[name] = subprocess.Popen(
            ["unshare", *namespaces, Path(__file__).with_name("run-node"), here, str(number)],
            env={**clean_environment(), "PATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.enter_context(node)
        self.callback(node.kill)
        assert node.stdout.readline() == b"ready\n"
        shell(f"""
            ip link add name {name} type veth peer name eth0 netns {node.pid}
            ip link set {name} master nodes up
            ip route add 10.90.{number}.0/24 via 10.88.0.{10 + number}
        """)
        node.stdin.close()

        def is_ready():
            assert node.poll() is None, [log.read_text() for log in here.glob("*.log")]
            status = self.api.call("GET", f"/api/v1/nodes/{name}")["status"]
            return status != "Failure" and status["conditions"][-1]["status"] == "True"

        node.stdout.readline()  # once it has imported the images
        wait_until(is_ready, f"{name} to be ready")
        return name

    def on_node(self, name, script):
        """Runs a script as the node's root, and returns what it prints."""
        pid = self.nodes[name].pid
        spaces = [f"--mount=/proc/{pid}/ns/mnt", f"--pid=/proc/{pid}/ns/pid_for_children"]
        return run(["nsenter", *spaces, "sh", "-ec", script], clean_environment()).stdout
