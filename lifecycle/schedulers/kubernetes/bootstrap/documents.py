"""Builds the document of each node of the Kubernetes cluster."""

from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.kubernetes import kind
from lifecycle.kinds.packages.kind import package_resource
from lifecycle.kinds.services.kind import service_resource
from lifecycle.node.kubernetes.read import CNI_MANIFEST
from lifecycle.schedulers.bootstrapping import BOOTSTRAP, config_file, guarded, placed
from lifecycle.schedulers.kubernetes.bootstrap import files
from lifecycle.schedulers.kubernetes.bootstrap.model import Kubernetes
from lifecycle.schedulers.kubernetes.bootstrap.overrides import yaml_mappings
from lifecycle.schedulers.kubernetes.bootstrap.validation import report_problems
from lifecycle.sdk.document import DRAINS, Document
from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import ProblemError


def kubernetes_documents(inputs: Inputs, config: Kubernetes) -> dict[str, Document]:
    """Returns the document of the controller and of each worker, and reports the errors in `config`."""
    site, controller = inputs.site, config.controller
    workers = site.select(config.nodes)
    report_problems(site, config, workers)
    place = site.sources[BOOTSTRAP].place("kubernetes")
    by_role = {takes_work: placed(_daemons(config, takes_work=takes_work), place) for takes_work in (True, False)}

    def document(node: str, membership: Document, *, takes_work: bool) -> Document:
        arguments = _kubelet_file("/etc/default/kubelet", files.kubelet_arguments(files.ip_of(site, node)))
        return by_role[takes_work] | placed(guarded(arguments) | membership, place)

    documents = {
        node: document(node, kind.worker(node, controller, files.join_document(config, node)), takes_work=True)
        for node in workers
    }
    fixed = {
        "pod_network": config.pod_network,
        "service_network": config.service_network,
        "kubeadm_settings": files.settings_digest(config),
    }
    init = {"documents": files.init_documents(site, config), "patches": config.kubeadm_patches}
    takes_work = controller in workers
    control_plane = kind.control_plane(controller, fixed, init, takes_work=takes_work) | _cni(inputs, config)
    return documents | {controller: document(controller, control_plane, takes_work=takes_work)}


def _daemons(config: Kubernetes, *, takes_work: bool) -> Document:
    document: Document = {("packages", name): package_resource(name) for name in config.packages}
    document |= {("services", name): service_resource(name) for name in ("containerd", "kubelet")}
    # Containers outlive a restart of containerd, but not every change of its snapshotter or cgroup driver.
    document |= guarded(
        config_file(
            "/etc/containerd/config.toml", files.containerd_config(config), restart=["containerd"], also=(DRAINS,)
        )
    )
    document |= config_file(files.CONTAINERD_START_PATH, files.CONTAINERD_START, restart=["containerd"], also=(DRAINS,))
    unit = "/etc/systemd/system/containerd.service.d/lifecycle.conf"
    document |= config_file(unit, files.CONTAINERD_UNIT, restart=["containerd"])
    document |= _kubelet_file(
        f"{files.KUBELET_DROP_INS}/50-lifecycle.conf", files.kubelet_settings(config, takes_work=takes_work)
    )
    if takes_work:
        path = f"{files.KUBELET_DROP_INS}/51-lifecycle-cpu-manager.conf"
        document |= _kubelet_file(path, files.cpu_manager_settings(config), kind.FORGETS_CPUS)
    return document


def _kubelet_file(path: str, text: str, *also: tuple[str, str]) -> Document:
    # When a kubelet starts, it admits its pods again, and ends those that its new settings reject.
    return config_file(path, text, restart=["kubelet"], also=(DRAINS, *also))


def _cni(inputs: Inputs, config: Kubernetes) -> Document:
    if not config.cni:
        return {}
    try:
        manifest = inputs.references.read_file(config.cni)
        objects = yaml_mappings(manifest.decode(errors="replace"))
        if not objects or not all("kind" in declared and "apiVersion" in declared for declared in objects):
            raise ProblemError(
                f"{config.cni} is not a Kubernetes manifest", "Each object needs `apiVersion` and `kind`."
            )
        # It may hold a Secret.
        return {("files", CNI_MANIFEST): file_resource(CNI_MANIFEST, manifest, mode="0600")} | kind.cni()
    except ProblemError as error:
        inputs.site.sources[BOOTSTRAP].report(("kubernetes", "cni"), error.cause, error.suggestion)
        return {}
