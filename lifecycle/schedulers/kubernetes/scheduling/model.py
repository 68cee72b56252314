"""The parts of scheduling.yaml that only Kubernetes reads."""

import ipaddress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from lifecycle.schedulers.model import BaseTenant
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import EmptyIsMapping, Line, Model, OneOrMany, matching

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_QUALIFIED = r"([a-z0-9][a-z0-9.-]{0,252}/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
DnsLabel = Annotated[str, matching(_LABEL, "a name for Kubernetes", "Use lower-case letters, digits and '-'.")]
QualifiedName = Annotated[str, matching(_QUALIFIED, "a qualified name", "Write it like cpu or example.com/name.")]
Quantity = Annotated[
    str, matching(r"\d{1,15}(\.\d+)?([mkMGTPE]|[KMGTPE]i)?", "a quantity", "Write it like 8 or 512Gi.")
]
Quantities = Annotated[dict[QualifiedName, Quantity], EmptyIsMapping]
Reason = Annotated[Line, matching(r".*\S.*", "a reason", "Say why the site can do without this check.")]
PodSecurity = Literal["privileged", "baseline", "restricted"]


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text))
    except ValueError as error:
        raise ProblemError(str(error), "Give an address, or a network like 10.20.0.0/16.") from None


def port_parts(text: str) -> tuple[int, int, str]:
    """Returns the first port, the last port and the protocol."""
    numbers, _, protocol = text.partition("/")
    first, _, last = numbers.partition("-")
    return int(first), int(last or first), protocol.upper() or "TCP"


def _in_range(text: str) -> str:
    first, last, _ = port_parts(text)
    if not 1 <= first <= last <= 65535:
        raise ProblemError(f"{text!r} is not a port or a range of them", "Ports go from 1 to 65535, the lower first.")
    return text


Ports = Annotated[
    str,
    matching(r"(?i)\d{1,5}(-\d{1,5})?(/(tcp|udp|sctp))?", "a port", "Write it like 443, 53/udp or 8000-8099."),
    AfterValidator(_in_range),
]


class Egress(Model):
    network: Annotated[str, AfterValidator(_network)] | None = None
    namespace: DnsLabel | None = None
    ports: Annotated[list[Ports], OneOrMany] = []

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"network": text}

    @model_validator(mode="after")
    def _has_one_destination(self) -> Self:
        if bool(self.network) == bool(self.namespace):
            raise ProblemError("an egress rule needs one destination", "Give either `network` or `namespace`.")
        return self


class KubernetesTenant(BaseTenant):
    """A tenant, with the keys that only Kubernetes reads."""

    groups: Annotated[list[Line], OneOrMany] = []
    egress: Annotated[list[Egress], OneOrMany] = []
    limits: Quantities = {}
    pod_security: PodSecurity = "baseline"


class Chart(Model):
    chart: Line
    namespace: DnsLabel
    values: Annotated[list[Line], OneOrMany] = []
    """Files of values. They cannot be inline, since a site's YAML has no types and a chart's values need them."""
    kube_version: Annotated[str, matching(r"v?1\.\d+(\.\d+)?", "a version", "Write it like 1.34.")] | None = None
    hooks: Annotated[dict[Line, Literal["skip", "apply"]], EmptyIsMapping] = {}
    """What to do with each hook, by its `Kind/name` or a pattern of that."""


class Kueue(Model):
    api_version: Literal["v1beta1", "v1beta2"] = "v1beta2"
    other_resources: Annotated[list[QualifiedName], OneOrMany] = []


def _optional_section(value: Any) -> Any:
    """Reads `true` as the defaults, and `false` as no section."""
    switches: dict[str, Any] = {"true": {}, "yes": {}, "false": None, "no": None}
    return switches.get(value.lower(), value) if isinstance(value, str) else value


class KubernetesSettings(Model):
    """The section `kubernetes` of scheduling.yaml."""

    manifests: Annotated[list[Line], OneOrMany] = []
    charts: Annotated[dict[DnsLabel, Chart], EmptyIsMapping] = {}
    kueue: Annotated[Kueue | None, BeforeValidator(_optional_section)] = None
    pool_taint: QualifiedName = "nvidia.com/gpu"
    admission_policy: bool = True
    check_image: Line = "docker.io/library/busybox:1.37"
    waive: Annotated[dict[Literal["network-isolation", "gpu-isolation"], Reason], EmptyIsMapping] = {}

    @property
    def taint(self) -> str | None:
        return None if self.pool_taint == "none" else self.pool_taint
