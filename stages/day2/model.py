"""The model of day2.yaml."""

from typing import Annotated, Any

from pydantic import RootModel, create_model

from lifecycle.kinds.registry import GROUP, KINDS
from lifecycle.sdk.kind import Declaration
from lifecycle.sdk.plugins import PluginError
from lifecycle.site.fields import EmptyIsMapping, Model
from lifecycle.site.selectors import selects_by_os
from lifecycle.stages.day2.shorthands import dcgm_exporter, gpus, limits, nics

_SHORTHANDS = {
    "dcgm_exporter": dcgm_exporter.DECLARATION,
    "gpus": gpus.DECLARATION,
    "limits": limits.DECLARATION,
    "nics": nics.DECLARATION,
}


def _declarations() -> dict[str, Declaration]:
    of_kinds = {name: kind.declaration for name, kind in KINDS.items() if kind.declaration}
    if taken := of_kinds.keys() & {"vars", *_SHORTHANDS}:
        raise PluginError(f"the plug-in {min(taken)} in {GROUP} cannot be used: day2.yaml has that key already")
    return of_kinds | _SHORTHANDS


KEYS = _declarations()
"""The keys that a section can have, besides `vars`."""


def _mapping(key: Any, value: Any) -> Any:
    return Annotated[dict[key, value], EmptyIsMapping], {}


class _WithVariables(Model):
    vars: Annotated[dict[str, Any], EmptyIsMapping] = {}


Section = create_model(
    "Section",
    __base__=_WithVariables,
    **{name: _mapping(declaration.key, declaration.entry) for name, declaration in KEYS.items()},
)


class Day2File(RootModel[Any]):
    """The whole file: a section for each selector."""

    root: dict[str, Section]  # As the base's parameter, this large model would be built twice.

    def os_selectors(self) -> list[str]:
        return list(filter(selects_by_os, self.root))
