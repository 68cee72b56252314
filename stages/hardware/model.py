"""The model of hardware.yaml."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator, Field

from lifecycle.site.fields import Line, Model, Name
from lifecycle.site.layering import Setting, most_specific, selectors_by_node
from lifecycle.site.node_fields import Selector
from lifecycle.site.site import Site

Count = Annotated[int, Field(ge=0)]
# Pasted from a data sheet, it can hold no-break spaces or loose accents that no BMC reports.
Label = Annotated[Line, AfterValidator(lambda text: unicodedata.normalize("NFC", text).replace("\xa0", " "))]


class Profile(Model):
    """What a kind of server must have. What is left out is not checked; health always is."""

    nodes: Selector
    model: Label | None = None
    cpus: Count | None = None
    memory_gib: Count | None = None
    gpus: Count | None = None
    gpu_model: Label | None = None
    bios_version: Label | None = None


class HardwareFile(Model):
    dispensable = ("profiles/*/*",)

    profiles: dict[Name, Profile]


def profile_names(site: Site) -> dict[str, str]:
    """The profile of each node that has one."""
    config: HardwareFile | None = site.configs.get("hardware")
    if config is None:
        return {}
    source = site.sources["hardware"]
    settings = [Setting(name, each.nodes, ("profiles", name, "nodes")) for name, each in config.profiles.items()]
    matches = selectors_by_node(site, source, {setting.selector: setting.path for setting in settings})
    chosen = {
        selectors: most_specific(site, source, [each for each in settings if each.selector in selectors]).value
        for selectors in dict.fromkeys(matches.values())
    }
    return {node: chosen[selectors] for node, selectors in matches.items()}


def profile_of(site: Site, node: str) -> Profile | None:
    name = profile_names(site).get(node)
    return site.configs["hardware"].profiles[name] if name else None
