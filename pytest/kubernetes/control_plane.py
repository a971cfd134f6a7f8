"""A real kube-apiserver on etcd. Its scheduler and its controllers run only when asked."""

import collections
import contextlib
import http.client
import json
import secrets
import ssl

from manifests import helm, tool

from harness.etcd import Etcd
from harness.process import PATIENCE, clean_environment, free_port, run, wait_until
from harness.programs import serving

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


class ControlPlane:
    def __init__(self, directory, address=None):
        """With an `address` for kubelets, it listens at the port of its Service."""
        self.directory, self.address = directory, address or "127.0.0.1"
        self.port = 443 if address else free_port()
        self.certificate = directory / "apiserver.crt"
        self.kubeconfig = directory / "kubeconfig"

    @contextlib.contextmanager
    def running(self):
        here, token = self.directory, secrets.token_hex(16)
        etcd = Etcd(here / "etcd")
        run(["openssl", "genrsa", "-out", here / "accounts.key", 2048], clean_environment())
        (here / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self._write_kubeconfig(token)
        self.token = token
        (here / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        server = [
            *(tool("kube-apiserver"), f"--etcd-servers={etcd.url}", f"--cert-dir={here}"),
            *("--bind-address=0.0.0.0", f"--secure-port={self.port}", "--allow-privileged"),
            *(f"--advertise-address={self.address}", "--endpoint-reconciler-type=none"),
            *(f"--token-auth-file={here}/tokens.csv", "--authorization-mode=RBAC"),
            f"--service-account-key-file={here}/accounts.key",
            f"--service-account-signing-key-file={here}/accounts.key",
            *("--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"),
            *(f"--audit-policy-file={here}/audit.json", f"--audit-log-path={here}/audit.log"),
            "--kubelet-preferred-address-types=InternalIP",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            "--disable-admission-plugins=TaintNodesByCondition",  # nothing would lift the taint
        ]
        with etcd, serving(server, self.port, here / "apiserver.log"):
            wait_until(
                lambda: self.kubectl("get", "--raw=/readyz", check=False).returncode == 0,
                "kube-apiserver to be ready",
            )
            yield self

    def _write_kubeconfig(self, token):
        server = f"https://{self.address}:{self.port}"
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def scheduler(self):
        port = free_port()
        argv = [
            *(tool("kube-apiserver").with_name("kube-scheduler"), "--leader-elect=false"),
            *(f"--kubeconfig={self.kubeconfig}", "--bind-address=127.0.0.1"),
            f"--secure-port={port}",
        ]
        return serving(argv, port, self.directory / "scheduler.log")

    def controllers(self):
        port = free_port()
        argv = [
            *(tool("kube-apiserver").with_name("kube-controller-manager"), "--leader-elect=false"),
            *(f"--kubeconfig={self.kubeconfig}", "--bind-address=127.0.0.1"),
            *(f"--secure-port={port}", f"--root-ca-file={self.certificate}"),
            f"--flex-volume-plugin-dir={self.directory}/volume-plugins",
        ]
        return serving(argv, port, self.directory / "controllers.log")

    def requests_by_account(self):
        """Counts what service accounts have asked, by the account, the verb and the resource."""
        events = map(json.loads, (self.directory / "audit.log").read_text().splitlines())
        return collections.Counter(
            (
                each["user"]["username"].rpartition(":")[2],
                each["verb"],
                each["objectRef"]["resource"],
            )
            for each in events
        )

    def kubectl(self, *words, **options):
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory}/cache"]
        return run([tool("kubectl"), *flags, *words], clean_environment(), **options)

    def helm(self, *words, **options):
        return helm(*words, kubeconfig=self.kubeconfig, **options)

    def create(self, objects, *flags, **options):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("create", "--validate=strict", "-f-", *flags, input=text, **options)

    def apply(self, *objects, namespace=None, **options):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        flags = ["--namespace", namespace] if namespace else []
        return self.kubectl("apply", "--server-side", "-f-", *flags, input=text, **options)

    def call(self, method, path, body=None, token=None):
        """It takes far less of the processor than kubectl. A body is a merge patch."""
        tls = ssl.create_default_context(cafile=self.certificate)
        headers = {"Authorization": f"Bearer {token or self.token}"}
        headers["Content-Type"] = "application/merge-patch+json"
        link = http.client.HTTPSConnection(self.address, self.port, timeout=PATIENCE, context=tls)
        with contextlib.closing(link):
            link.request(method, path, body and json.dumps(body), headers)
            return json.load(link.getresponse())

    def read(self, namespace, what):
        """`what` is KIND/NAME, or a plural with any query."""
        kind, _, name = what.partition("/") if "?" not in what else (what, "", "")
        is_ours = kind.startswith(("data", "nodecache"))
        api = "/apis/data.accel/v1alpha1" if is_ours else "/api/v1"
        path = f"{kind}s/{name}" if name else kind
        found = self.call("GET", f"{api}/namespaces/{namespace}/{path}")
        assert found["kind"] != "Status", found["message"]
        return found

    def get(self, *words):
        return json.loads(self.kubectl("get", "--output=json", *words).stdout)

    def add_namespace(self, name=None, **pod_security):
        name = name or f"test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": to for mode, to in pod_security.items()}
        self.apply(
            core_object("Namespace", {"name": name, "labels": labels}),
            core_object("ServiceAccount", {"name": "default", "namespace": name}),
        )
        return name

    def add_node(self, labels=None):
        name = f"node-{secrets.token_hex(4)}"
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
        room = {"cpu": "64", "memory": "256Gi", "pods": "100"}
        self.create([core_object("Node", metadata, status={"capacity": room})])
        return name

    def token_of(self, pod, namespace):
        """Creates the pod, and returns the token that its kubelet would get for it."""
        self.create([pod], "--namespace", namespace)
        return self.kubectl(
            *("create", "token", pod["spec"]["serviceAccountName"], "--namespace", namespace),
            *("--bound-object-kind=Pod", "--bound-object-name", pod["metadata"]["name"]),
        ).stdout.strip()


def core_object(kind, metadata, **rest):
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest}
