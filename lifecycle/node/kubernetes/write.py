"""Runs kubeadm on the node.

The plan refuses what must not be done. Each step checks again, because a rollback and a resumed run have no plan.
"""

import contextlib
import json
import os
import re
import shutil
import tempfile
import time
from typing import Any, Callable, Dict, List, Sequence

from lifecycle.node.atomic import replace_file
from lifecycle.node.changes import NotWrittenError, converge_all, run_tool
from lifecycle.node.commands import run_to_end
from lifecycle.node.kubernetes.read import (
    CLUSTER_PKI,
    CNI_ARGUMENTS,
    CONTROL_PLANE_PODS,
    CONTROL_PLANE_TAINT,
    INIT_SETTINGS,
    INIT_UNFINISHED,
    KUBELET_CONF,
    STATIC_PODS,
    STOPPED_PODS,
    cni_is_applied,
    control_plane_state,
    kubectl_argv,
    read_control_plane,
    read_membership,
    registered_nodes,
)
from lifecycle.node.reading import UnreadableError, output_of

Step = Dict[str, Any]
CPU_MANAGER_STATE = "/var/lib/kubelet/cpu_manager_state"
DRAIN_REASON = "lifecycle/drain-reason"
_CRI_SOCKET = "unix:///run/containerd/containerd.sock"
_KUBEADM_SECONDS = 1200
_API_SECONDS = 180
_LEFT_BY_A_FIRST_TRY = (
    *("Port-" + port for port in ("2379", "2380", "6443", "10250", "10257", "10259")),
    *("FileAvailable--etc-kubernetes-manifests-" + name for name in CONTROL_PLANE_PODS),
    "DirAvailable--var-lib-etcd",
)
_registered: List[str] = []


def write_kubernetes(items: List[Dict[str, Any]], check: bool) -> List[str]:
    return converge_all(_converge, items, check)


def _converge(step: Step, check: bool) -> bool:
    actions = {
        "start": _start_control_plane,
        "stop": _stop_control_plane,
        "settle": _settle_control_plane,
        "join": _join,
        "leave": _leave,
        "forget cpus": _forget_cpu_assignments,
        "apply cni": _apply_cni,
        "await node": _await_node,
        "delete node": _delete_node,
    }
    return actions[step["action"]](step, check)


def _start_control_plane(step: Step, check: bool) -> bool:
    state = control_plane_state()
    if state == "present" or check:
        return state != "present"
    _restart_containerd()
    if state == "stopped":
        _move_pods(STOPPED_PODS, STATIC_PODS)
        os.rmdir(STOPPED_PODS)
        _restart("kubelet")
    if state == "none" or os.path.exists(INIT_UNFINISHED):
        _initialise(step, is_first_try=state == "none")
    return True


def _initialise(step: Step, is_first_try: bool) -> None:
    """Runs `kubeadm init`. A second try keeps the certificates and etcd's data of the first."""
    if "documents" not in step:
        raise NotWrittenError("the control plane is gone, and a rollback makes no new cluster")
    shutil.rmtree(STOPPED_PODS, ignore_errors=True)
    os.makedirs(CLUSTER_PKI, exist_ok=True)
    for path, text in ((INIT_UNFINISHED, ""), (INIT_SETTINGS, step["settings"] + "\n")):
        replace_file(path, text)
    documents = {document["kind"]: document for document in step["documents"]}
    # Without a version, kubeadm would look one up on the internet.
    version = output_of(["kubeadm", "version", "-o", "short"]).strip()
    documents["ClusterConfiguration"].setdefault("kubernetesVersion", version)
    if not is_first_try:
        registration = documents["InitConfiguration"]["nodeRegistration"]
        ignored = registration.get("ignorePreflightErrors", [])
        registration["ignorePreflightErrors"] = ignored if "all" in ignored else [*ignored, *_LEFT_BY_A_FIRST_TRY]
    try:
        with tempfile.TemporaryDirectory() as patches:
            for target, patch in step["patches"].items():
                with open(os.path.join(patches, target + ".json"), "w") as stream:
                    json.dump(patch, stream)
            documents["InitConfiguration"]["patches"] = {"directory": patches}
            _kubeadm(["init", "--skip-token-print"], list(documents.values()))
    except NotWrittenError:
        if control_plane_state() == "none":
            os.remove(INIT_SETTINGS)
            os.remove(INIT_UNFINISHED)
        raise
    os.remove(INIT_UNFINISHED)


def _stop_control_plane(step: Step, check: bool) -> bool:
    """Stops the control plane. It never runs `kubeadm reset`, which deletes etcd's data and the CA."""
    state = control_plane_state()
    if state == "none" or check:
        return state not in ("none", "stopped")
    if state != "stopped":
        _lift_our_cordons()
        run_tool("systemctl", "stop", "kubelet")
        _move_pods(STATIC_PODS, STOPPED_PODS)
    return _end_containers() or state != "stopped"


def _lift_our_cordons() -> None:
    """Uncordons the nodes that we drained. Once the API server has stopped, the run cannot do that."""
    patch = json.dumps({"metadata": {"annotations": {DRAIN_REASON: None}}, "spec": {"unschedulable": None}})
    with contextlib.suppress(UnreadableError, ValueError):
        for node in json.loads(output_of(kubectl_argv("get", "--raw", "/api/v1/nodes")))["items"]:
            if DRAIN_REASON in node["metadata"].get("annotations", {}):
                output_of(kubectl_argv("patch", "node", node["metadata"]["name"], "--type=merge", "-p", patch))


def _move_pods(source: str, destination: str) -> None:
    os.makedirs(destination, mode=0o700, exist_ok=True)
    for name in set(CONTROL_PLANE_PODS).intersection(os.listdir(source) if os.path.isdir(source) else ()):
        os.rename(os.path.join(source, name), os.path.join(destination, name))


def _end_containers() -> bool:
    """Ends all containers, which would outlive the kubelet and containerd. Returns whether any were running."""
    tasks = ["ctr", "--namespace=k8s.io", "tasks"]

    def running() -> List[str]:
        return [line.split()[0] for line in output_of([*tasks, "list"]).splitlines()[1:] if "STOPPED" not in line]

    if not _is_active("containerd") or not running():
        return False
    for signal, seconds in (("SIGTERM", 5), ("SIGKILL", 30)):
        for task in running():
            output_of([*tasks, "kill", "--signal", signal, task], check=False)
        if _within(seconds, lambda: not running()):
            return True
    raise NotWrittenError("some containers did not end: " + ", ".join(running()))


def _settle_control_plane(step: Step, check: bool) -> bool:
    if not check and not _within(_API_SECONDS, lambda: step["node"] in registered_nodes()):
        registered_nodes()  # Its error says why.
        raise NotWrittenError(f"the cluster has no node {step['node']}")
    if read_control_plane().get("takes_work") == step["takes_work"]:
        return False
    if not check:
        taint = CONTROL_PLANE_TAINT + (":NoSchedule-" if step["takes_work"] else ":NoSchedule")
        run_tool(*kubectl_argv("taint", "node", step["node"], taint))
    return True


def _own_membership(step: Step) -> Dict[str, Any]:
    found = read_membership()
    if found["control_plane"]:
        raise NotWrittenError(f"the node has a control plane ({found['control_plane'][0]}), and is left alone")
    if found["cluster"] not in (None, step["cluster"]):
        raise NotWrittenError(f"the node belongs to {found['cluster']}, and is left alone")
    return found


def _join(step: Step, check: bool) -> bool:
    found = _own_membership(step)
    if found["joined"]:
        return _register_again(step["node"], check)
    if not check:
        _restart_containerd()
        if found["cluster"]:
            _reset()
        _kubeadm(["join"], [dict(step["document"], discovery={"bootstrapToken": step["invitation"]})])
    return True


def _register_again(node: str, check: bool) -> bool:
    """Restarts the kubelet if its Node object is missing, since it registers only when it starts."""
    if output_of(kubectl_argv("get", "node", node, "--ignore-not-found", "-o=name", config=KUBELET_CONF)).strip():
        return False
    if not check:
        _restart("kubelet")
    return True


def _leave(step: Step, check: bool) -> bool:
    if not _own_membership(step)["cluster"]:
        return False
    if not check:
        run_tool("systemctl", "start", "containerd")
        _reset()
    return True


def _reset() -> None:
    _kubeadm(["reset", "--force", "--skip-phases=remove-etcd-member", "--cri-socket=" + _CRI_SOCKET])
    # kubeadm only warns of containers that it could not remove.
    _end_containers()


def _forget_cpu_assignments(step: Step, check: bool) -> bool:
    """Deletes the CPU manager's state, since the kubelet does not start with one from another policy.

    The kubelet is stopped first, since it could write the file again.
    """
    if check or not os.path.exists(CPU_MANAGER_STATE):
        return os.path.exists(CPU_MANAGER_STATE)
    was_active = _is_active("kubelet")
    output_of(["systemctl", "stop", "kubelet"], check=was_active, seconds=120)
    os.remove(CPU_MANAGER_STATE)
    if was_active:
        _restart("kubelet")
    return True


def _apply_cni(step: Step, check: bool) -> bool:
    if not check:
        _within(_API_SECONDS, lambda: bool(registered_nodes()))
    if cni_is_applied():
        return False
    if not check:
        try:
            run_tool(*kubectl_argv("apply", *CNI_ARGUMENTS))
        except NotWrittenError as error:
            if "no matches for kind" not in str(error) and "CRDs are installed" not in str(error):
                raise
            # The manifest defines kinds that it also uses.
            run_tool(*kubectl_argv("wait", "--for=condition=Established", "customresourcedefinitions", "--all"))
            run_tool(*kubectl_argv("apply", *CNI_ARGUMENTS))
    return True


def _is_registered(node: str) -> bool:
    """Returns whether a node is registered. The list is cached, and read again only for a node that is not in it."""
    if node not in _registered and control_plane_state() in ("present", "unfinished"):
        _registered[:] = registered_nodes()
    return node in _registered


def _await_node(step: Step, check: bool) -> bool:
    if check:
        return not _is_registered(step["node"])
    if not _within(60, lambda: _is_registered(step["node"])):
        raise NotWrittenError("its kubelet has not registered; see `journalctl -u kubelet` on it")
    marks = step.get("marks") or {}
    for verb, words in (
        ("taint", [f"{taint['key']}={taint.get('value', '')}:{taint['effect']}" for taint in marks.get("taints", ())]),
        ("label", [f"{key}={value}" for key, value in marks.get("labels", {}).items()]),
    ):
        if words:
            run_tool(
                *kubectl_argv(verb, "--overwrite", "--field-manager=lifecycle-bootstrap", "node", step["node"], *words)
            )
    return False


def _delete_node(step: Step, check: bool) -> bool:
    if not _is_registered(step["node"]):
        return False
    if not check:
        run_tool(*kubectl_argv("delete", "node", step["node"], "--ignore-not-found"))
    return True


def _is_active(unit: str) -> bool:
    return output_of(["systemctl", "is-active", unit], check=False).strip() in ("active", "activating")


def _restart(unit: str) -> None:
    output_of(["systemctl", "reset-failed", unit], check=False)
    run_tool("systemctl", "restart", unit)


def _restart_containerd() -> None:
    """Restarts containerd. kubeadm needs it to run with its new config, and the services' task comes later."""
    run_tool("systemctl", "daemon-reload")
    _restart("containerd")


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    """Waits for the condition, and returns whether it became true in time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(UnreadableError):
            if condition():
                return True
        time.sleep(0.5)
    return False


def _kubeadm(arguments: List[str], documents: Sequence[Dict[str, Any]] = ()) -> None:
    """Runs kubeadm. Its configuration may hold a token, so it is passed in memory, in a file without a name."""
    with tempfile.TemporaryFile("w", dir="/run" if os.access("/run", os.W_OK) else "/dev/shm") as config:
        config.write("\n---\n".join(map(json.dumps, documents)))
        config.flush()
        argv = ["kubeadm", *arguments] + ([f"--config=/proc/self/fd/{config.fileno()}"] if documents else [])
        done = run_to_end(argv, _KUBEADM_SECONDS, NotWrittenError, pass_fds=[config.fileno()])
    if done.status:
        raise NotWrittenError(f"kubeadm {arguments[0]} failed: {kubeadm_errors(done.errors)}")


def kubeadm_errors(output: str) -> str:
    """Returns the error lines in kubeadm's output, with any token masked."""
    lines = [line.strip() for line in output.splitlines() if line.strip() and "stack trace" not in line]
    errors = [line for line in lines if "[ERROR" in line] or [line for line in lines if line.startswith("error")]
    return re.sub(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b", "(token)", " ".join(errors or lines[-3:]))[:500]
