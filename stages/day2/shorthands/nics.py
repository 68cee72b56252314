"""The `nics` key: gives NICs the MTU and RoCE settings of fabric.yaml, so that the two cannot disagree."""

from typing import Annotated, Any, Self

from pydantic import model_validator

from lifecycle.kinds.nics.kind import nic_resource
from lifecycle.names import expand
from lifecycle.node.nics.read import dscp_map_text
from lifecycle.sdk.document import Document, Fields
from lifecycle.sdk.kind import BuildInputs, Declaration, Entry, Settings
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import matching
from lifecycle.stages.fabric.model import FabricFile
from lifecycle.stages.fabric.roce_model import Roce

NicNames = Annotated[
    str,
    matching(
        r"[A-Za-z]([\w.-]|\[\d{1,3}(-\d{1,3})?(,\d{1,3}(-\d{1,3})?)*\])*",
        "a NIC's name",
        "Write `rails`, a name, or a range like ens[1-8]np0.",
    ),
]
_LONGEST_NAME = 15
_ECN_CAPABLE = 0b10


class NicEntry(Entry):
    rdma_marking: bool = True

    @classmethod
    def from_text(cls, text: str) -> Any:
        if text != "from_fabric":
            raise ProblemError("a NIC's settings come from fabric.yaml", "Write `from_fabric`.")
        return {}

    @model_validator(mode="after")
    def _has_no_timer(self) -> Self:
        if self.revert_timer:
            raise ProblemError(
                "the revert timer does not cover NICs", "Leave it out. The NIC that carries our session is refused."
            )
        return self


def _names(key: str, rails: list[str]) -> list[str]:
    if key == "rails":
        return rails
    try:
        names = expand(key)
    except ValueError as error:
        raise ProblemError(str(error), "Write a range like ens[1-8]np0.") from None
    if max(map(len, names)) > _LONGEST_NAME:
        raise ProblemError(f"a NIC's name has at most {_LONGEST_NAME} characters", "Use the name that `ip link` shows.")
    return names


def _settings(roce: Roce, rdma_marking: bool) -> Fields:
    # Other DSCPs keep the usual blocks of eight. Stating all 64 leaves no stale entry behind when the intent changes.
    priorities = {dscp: dscp >> 3 for dscp in range(64)} | {roce.dscp: roce.priority, roce.cnp_dscp: roce.cnp_priority}
    qos = {"trust": "dscp", "dscp_map": dscp_map_text(set(priorities.items())), "pfc": [roce.priority]}
    markings = {
        "traffic_class": roce.dscp << 2 | _ECN_CAPABLE,
        "cnp_dscp": roce.cnp_dscp,
        "cnp_priority": roce.cnp_priority,
    }
    return qos | markings if rdma_marking else qos


def _declared_nics(key: str, settings: Settings, inputs: BuildInputs) -> Document:
    site = inputs.site
    fabric: FabricFile | None = site.configs.get("fabric")
    if fabric is None and "fabric" in site.sources:
        return {}  # Its own errors are reported.
    if fabric is None or fabric.roce is None:
        lack = "the site has no fabric.yaml" if fabric is None else "fabric.yaml has no `roce`"
        raise ProblemError(f"NICs take their settings from the fabric, and {lack}", "Put `roce: true` in fabric.yaml.")
    has_ports, rails = "ports" in fabric.manage, fabric.rail_names
    stated = fabric.roce.model_fields_set | (fabric.model_fields_set & {"mtu"})
    if not has_ports and (unstated := [key for key in ("mtu", "dscp", "priority", "cnp_dscp") if key not in stated]):
        raise ProblemError(
            f"the running fabric keeps its own {', '.join(unstated)}, and NICs would get defaults that may differ",
            "State them in fabric.yaml.",
        )
    common = _settings(fabric.roce, settings.get("rdma_marking", True))
    # Where bootstrap is in use, it gives the rails this MTU through systemd-networkd.
    with_mtu_set = rails if has_ports and "bootstrap" in site.configs and "bootstrap" not in site.observe_only else []
    return {
        ("nics", name): nic_resource(name, common if name in with_mtu_set else {"mtu": fabric.mtu} | common)
        for name in _names(key, rails)
    }


DECLARATION = Declaration(NicNames, NicEntry, _declared_nics)
