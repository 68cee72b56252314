"""Kubernetes' real etcd, API server, controllers and scheduler on loopback. Nodes are only objects: no pod runs."""

import contextlib
import json
import socket
import subprocess

import yaml

from lifecycle.lab.kubernetes_programs import VERSION, kubernetes_programs
from tests.hosts import wait_until

PLUGINS = "PodNodeSelector,PodTolerationRestriction"
_READY = [{"type": "Ready", "status": "True"}]


class RefusedError(Exception):
    pass


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


class ControlPlane:
    def __init__(self, folder):
        self._folder, self._bin, self._processes = folder, kubernetes_programs(), []
        self.kubeconfig = folder / "super-admin.conf"

    def start(self):
        port, client, peer = _free_ports(3)
        self._make_credentials(port)
        pki, etcd = self._folder / "pki", f"http://127.0.0.1:{client}"
        self._start(
            "etcd",
            data_dir=self._folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=f"http://127.0.0.1:{peer}",
            unsafe_no_fsync="true",
        )
        self._start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=port,
            authorization_mode="RBAC",
            allow_privileged="true",
            enable_admission_plugins=PLUGINS,
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
            client_ca_file=pki / "ca.crt",
            tls_cert_file=pki / "apiserver.crt",
            tls_private_key_file=pki / "apiserver.key",
            service_account_issuer="tests",
            service_account_key_file=pki / "sa.pub",
            service_account_signing_key_file=pki / "sa.key",
            service_cluster_ip_range="127.96.0.0/16",
        )
        wait_until(lambda: self.succeeds("get", "--raw=/readyz"), "the API server is ready")
        common = {"kubeconfig": self.kubeconfig, "secure_port": 0, "leader_elect": "false", "kube_api_qps": 500}
        self._start("kube-controller-manager", controllers="*,-node-lifecycle-controller", **common)
        self._start("kube-scheduler", **common)
        wait_until(lambda: self.succeeds("get", "serviceaccount/default"), "the controllers run")

    def stop(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def kubectl(self, *arguments, stdin=None):
        argv = [self._bin / "kubectl", f"--kubeconfig={self.kubeconfig}", *arguments]
        environment = {"HOME": str(self._folder), "GOGC": "off"}
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise RefusedError(done.stderr + done.stdout)
        return done.stdout.strip()

    def succeeds(self, *arguments):
        return self.refusal(*arguments) is None

    def refusal(self, *arguments, stdin=None):
        try:
            self.kubectl(*arguments, stdin=stdin)
        except RefusedError as error:
            return str(error)
        return None

    def get(self, *arguments):
        """Returns the object, or None if there is none."""
        return json.loads(self.kubectl("get", "--ignore-not-found", "-o=json", *arguments) or "null")

    def create(self, manifest, *arguments):
        """The server validates it. kubectl would first fetch the schema, which doubles the cost."""
        text = manifest if isinstance(manifest, str) else json.dumps(manifest)
        self.kubectl("create", "-f-", "--validate=false", *arguments, stdin=text)

    def patch(self, name, patch, *arguments):
        self.kubectl("patch", name, "--type=merge", "-p", json.dumps(patch), *arguments)

    def add_nodes(self, *names):
        room = {"cpu": "64", "memory": "1Ti", "pods": "100", "nvidia.com/gpu": "8", "nvidia.com/mig-1g.10gb": "7"}
        status = {"capacity": room, "allocatable": room, "conditions": _READY, "nodeInfo": {"kubeletVersion": VERSION}}
        nodes = [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status} for name in names]
        self.create({"apiVersion": "v1", "kind": "List", "items": nodes})

    def mark_running(self, namespace, name):
        status = {"status": {"phase": "Running", "conditions": _READY}}
        self.patch(f"pod/{name}", status, "-n", namespace, "--subresource=status")

    def _make_credentials(self, port):
        documents = [
            # kubeadm refuses a loopback address here. It only goes into a certificate.
            {"kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": "192.0.2.1", "bindPort": port}},
            {
                "kind": "ClusterConfiguration",
                "kubernetesVersion": VERSION,
                "controlPlaneEndpoint": f"127.0.0.1:{port}",
                "certificatesDir": str(self._folder / "pki"),
                "encryptionAlgorithm": "ECDSA-P256",
            },
        ]
        config = self._folder / "kubeadm.yaml"
        config.write_text(
            yaml.safe_dump_all({"apiVersion": "kubeadm.k8s.io/v1beta4"} | manifest for manifest in documents)
        )
        for phase in (["certs", "all"], ["kubeconfig", "super-admin", f"--kubeconfig-dir={self._folder}"]):
            argv = [self._bin / "kubeadm", "init", "phase", *phase, f"--config={config}"]
            done = subprocess.run(argv, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr

    def _start(self, program, **flags):
        argv = [self._bin / program, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]
        with (self._folder / f"{program}.log").open("w") as log:
            # It dies with the tests, also if they are killed.
            command = ["setpriv", "--pdeathsig=KILL", *argv]
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log, env={"PATH": "/usr/bin:/bin"}))


def pod(name, limits=None, **spec):
    container = {"name": "main", "image": "example.invalid/work", "resources": {"limits": limits or {}}}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}
