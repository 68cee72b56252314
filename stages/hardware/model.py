"""The model of hardware.yaml."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import EmptyIsMapping, Line, Model, Name, OneOrMany
from lifecycle.site.layering import Setting, most_specific, selectors_by_node
from lifecycle.site.node_fields import Selector
from lifecycle.site.site import Site
from lifecycle.stages.hardware.acceptance.model import Acceptance
from lifecycle.stages.hardware.bmc.aliases import ALIASES
from lifecycle.stages.hardware.in_band.model import DEFAULT_TIMEOUT, InBand

Count = Annotated[int, Field(ge=0)]
# A value that was pasted from a data sheet can contain no-break spaces or combining accents.
Label = Annotated[Line, AfterValidator(lambda text: unicodedata.normalize("NFC", text).replace("\xa0", " "))]


def _comparable(version: str) -> str:
    if version.startswith((">", "<", "=")) and not re.match(r">=.*\d", version):
        raise ProblemError(
            f"{version!r} is neither a version nor a minimum version", 'Write it like 1.4.2, or ">= 1.4".'
        )
    return version


Version = Annotated[Label, AfterValidator(_comparable)]
"""A version as the BMC spells it, or a minimum version after `>=`."""


class Parts(Model):
    """How many parts of a kind must be installed, and their model."""

    count: Count | None = None
    model: Label | None = None

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"count": text}


class Drives(Parts):
    gib: Count | None = None


class Dimms(Drives):
    slots: Annotated[list[Label], OneOrMany] | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.slots is not None and self.count not in (None, len(set(self.slots))):
            raise ProblemError(f"`count` is {self.count}, and `slots` has {len(set(self.slots))}", "Make them agree.")
        return self


class PowerSupplies(Parts):
    redundant: bool = False


class Profile(Model):
    """What a kind of server must have. What is left out is not checked; health and serials always are."""

    nodes: Selector
    model: Label | None = None
    cpus: Count | None = None
    cpu_model: Label | None = None
    memory_gib: Count | None = None
    dimms: Dimms | None = None
    gpus: Count | None = None
    gpu_model: Label | None = None
    nics: Parts | None = None
    drives: Drives | None = None
    power_supplies: PowerSupplies | None = None
    bios_version: Version | None = None
    firmware: Annotated[dict[Label, Version], EmptyIsMapping] = {}
    bios: Annotated[dict[Label, Label], EmptyIsMapping] = {}
    serials: bool = True
    silent_bmc: Literal["drain", "report"] = "drain"
    in_band: InBand | None = None
    acceptance: Acceptance | None = None

    @field_validator("bios")
    @classmethod
    def _aliases_have_their_values(cls, settings: dict[str, str]) -> dict[str, str]:
        for name, value in settings.items():
            if name in ALIASES and value.lower() not in ALIASES[name]:
                raise ProblemError(f"{name} cannot be {value!r}", f"Write {' or '.join(ALIASES[name])}.")
        return {name: value.lower() if name in ALIASES else value for name, value in settings.items()}


class HardwareFile(Model):
    """The content of hardware.yaml."""

    dispensable = ("profiles/*/*",)

    profiles: dict[Name, Profile]


def profile_names(site: Site) -> dict[str, str]:
    """Returns the name of each node's profile. Nodes without one are left out."""
    config: HardwareFile | None = site.configs.get("hardware")
    if config is None:
        return {}
    source = site.sources["hardware"]
    settings = [Setting(name, profile.nodes, ("profiles", name, "nodes")) for name, profile in config.profiles.items()]
    matches = selectors_by_node(site, source, {setting.selector: setting.path for setting in settings})
    chosen = {
        selectors: most_specific(site, source, [setting for setting in settings if setting.selector in selectors]).value
        for selectors in dict.fromkeys(matches.values())
    }
    return {node: chosen[selectors] for node, selectors in matches.items()}


def profile_of(site: Site, node: str) -> Profile | None:
    name = profile_names(site).get(node)
    return site.configs["hardware"].profiles[name] if name else None


def nodes_with_tests(site: Site) -> list[str]:
    return [node for node, name in profile_names(site).items() if site.configs["hardware"].profiles[name].acceptance]


def longest_acceptance(site: Site) -> float:
    """Returns the longest time, in seconds, that the acceptance tests of any profile may take."""
    tests = [profile.acceptance for profile in site.configs["hardware"].profiles.values() if profile.acceptance]
    return max((test.seconds for test in tests), default=0)


def tool_timeouts(site: Site, nodes: Iterable[str]) -> dict[str, float]:
    """Returns how many seconds one in-band tool may take on each node."""
    rules = {node: site.configs["hardware"].profiles[name].in_band for node, name in profile_names(site).items()}
    return {node: in_band.timeout if (in_band := rules.get(node)) else DEFAULT_TIMEOUT for node in nodes}
