"""The model of `kubernetes` in bootstrap.yaml."""

from ipaddress import IPv4Network
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from lifecycle.kinds.packages.kind import PackageName
from lifecycle.schedulers.kubernetes.bootstrap.overrides import ContainerdConfig, KubeadmConfig, KubeletConfig, Patch
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import EmptyIsMapping, Line, Model, OneOrMany, matching
from lifecycle.site.node_fields import NodeName, Selector


def _network(text: str) -> str:
    try:
        return str(IPv4Network(text))
    except ValueError as error:
        raise ProblemError(f"{text!r} is not an IPv4 network ({error})", "Write it like 10.244.0.0/16.") from None


def _ascending(cpus: str) -> str:
    for first, _, last in (part.partition("-") for part in cpus.split(",")):
        if last and int(last) < int(first):
            raise ProblemError(f"the range {first}-{last} runs backwards", f"Write {last}-{first}.")
    return cpus


Network = Annotated[str, AfterValidator(_network)]
CpuList = Annotated[
    str,
    matching(r"\d{1,5}(-\d{1,5})?(,\d{1,5}(-\d{1,5})?)*", "a list of CPUs", "Write it like 0-1,64-65."),
    AfterValidator(_ascending),
]
PatchTarget = Literal["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"]


class TopologyManager(Model):
    policy: Literal["none", "best-effort", "restricted", "single-numa-node"] = "none"
    scope: Literal["container", "pod"] = "container"

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"policy": text}


class CpuManager(Model):
    policy: Literal["none", "static"] = "none"
    reserved_cpus: CpuList | None = None

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"policy": text}

    @model_validator(mode="after")
    def _static_reserves_cpus(self) -> Self:
        if self.policy == "static" and not self.reserved_cpus:
            raise ProblemError(
                "the kubelet does not start with the static policy and no reserved CPUs",
                "Add `reserved_cpus`, like 0-1, for the system's daemons.",
            )
        return self


class Kubernetes(Model):
    dispensable = ("cni", "*_manager*", "*_config", "kubeadm_patches*", "packages*")

    controller: NodeName
    nodes: Selector
    cni: Line | None = None
    pod_network: Network = "10.244.0.0/16"
    service_network: Network = "10.96.0.0/12"
    topology_manager: TopologyManager = TopologyManager()
    cpu_manager: CpuManager = CpuManager()
    packages: Annotated[list[PackageName], OneOrMany] = ["containerd", "kubelet", "kubeadm", "kubectl"]
    kubelet_config: KubeletConfig = {}
    containerd_config: ContainerdConfig = {}
    kubeadm_config: KubeadmConfig = {}
    kubeadm_patches: Annotated[dict[PatchTarget, Patch], EmptyIsMapping] = {}
