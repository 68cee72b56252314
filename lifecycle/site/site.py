"""A loaded site: its devices, its settings, and the content of each stage's file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from lifecycle.site.diagnostics import Diagnostic
from lifecycle.site.drift import DriftFile
from lifecycle.site.files import Stamp
from lifecycle.site.model import (
    AnsibleSettings,
    Api,
    Bmc,
    Device,
    KubernetesAccess,
    SchedulerSettings,
    SshSettings,
    StateSettings,
    WorkerSettings,
)
from lifecycle.site.rollout import RolloutFile
from lifecycle.site.selectors import OS_FAMILIES, DeviceSet
from lifecycle.site.yaml_source import Source

DerivedT = TypeVar("DerivedT")


@dataclass(kw_only=True)
class Site(DeviceSet):
    """Everything that a site's files declare. `load_site` builds it, and `DeviceSet` has the selectors."""

    root: Path
    name: str
    ssh: SshSettings
    state: StateSettings
    state_dir: Path
    rollout: RolloutFile
    drift: DriftFile
    scheduler: SchedulerSettings | None = None
    kubernetes: KubernetesAccess | None = None
    ansible: AnsibleSettings = field(default_factory=AnsibleSettings)
    workers: WorkerSettings = field(default_factory=WorkerSettings)
    zone_of: dict[str, str] = field(default_factory=dict)
    """The zone of each device that is reached through a worker."""
    files_read: dict[Path, Stamp] = field(default_factory=dict)
    """The files of a linked Ansible inventory."""
    inventory_notes: dict[str, list[str]] = field(default_factory=dict)
    """What was guessed or skipped in a linked Ansible inventory, with the names that each note applies to."""
    observe_only: frozenset[str] = frozenset()
    notice: str | None = None
    configs: dict[str, Any] = field(default_factory=dict)
    """The validated file of each stage that is in use."""
    sources: dict[str, Source] = field(default_factory=dict)
    """The YAML of each file, by its stage's name, or as `site`, `rollout` or `drift`."""
    file_errors: dict[str, list[Diagnostic]] = field(default_factory=dict)
    """The errors in each file other than site.yaml, under the same names as in `sources`."""
    unread_files: list[Diagnostic] = field(default_factory=list)
    """A warning for each YAML file that no stage reads."""
    drafts: dict[str, Any] = field(default_factory=dict)
    """The valid part of each stage file that has too many errors to be checked. It shows what the stage claims."""
    is_complete: bool = True
    """False if errors in site.yaml hide some names or groups. Selectors cannot be checked then."""
    assumed_os: str = OS_FAMILIES[0]
    """The family of nodes that declare none. Files with `os:` selectors are compiled once for each family."""

    @property
    def schedulers(self) -> dict[str, SchedulerSettings | KubernetesAccess]:
        """The schedulers that site.yaml declares, by the name of their plug-in."""
        declared = {self.scheduler.type: self.scheduler} if self.scheduler else {}
        return {**declared, **({"kubernetes": self.kubernetes} if self.kubernetes else {})}

    @cached_property
    def declared_kubernetes_nodes(self) -> frozenset[str]:
        """The nodes of the Kubernetes cluster that site.yaml declares."""
        return frozenset(self.select(self.kubernetes.nodes or "all") if self.kubernetes else ())

    @cached_property
    def reached(self) -> dict[str, Device]:
        """The devices that commands may log in to."""
        return {**self.nodes, **{name: switch for name, switch in self.switches.items() if not switch.is_infiniband}}

    @cached_property
    def services(self) -> dict[str, Bmc | Api]:
        """The HTTP endpoints by device: each node's BMC and each switch's API."""
        bmcs = {name: node.bmc for name, node in self.nodes.items() if node.bmc}
        return {**bmcs, **{name: switch.api for name, switch in self.switches.items() if switch.api}}

    def os_of(self, node: str) -> str:
        """Returns the OS family that a node declares, or else the assumed one."""
        return self.nodes[node].os or self.assumed_os

    def once(self, derive: Callable[["Site"], DerivedT]) -> DerivedT:
        """Returns `derive(self)`, and caches it for other stages. Call it only on a site that is fully loaded."""
        derived: dict[object, DerivedT] = vars(self).setdefault("_derived", {})
        if derive not in derived:
            derived[derive] = derive(self)
        return derived[derive]
