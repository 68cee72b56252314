"""Builds each node's document from day2.yaml."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from lifecycle.kinds.files.templates import Templates
from lifecycle.kinds.registry import KINDS
from lifecycle.sdk.document import DRAINS, MAY_LOCK_OUT, REBOOTS, Address, Document, describe
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.kind import BuildInputs, Entry
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.stage import Inputs, Stage, StageCode
from lifecycle.site.diagnostics import Place, ProblemError
from lifecycle.site.layering import Setting, most_specific, selectors_by_node
from lifecycle.stages.day2.model import KEYS, Day2File, Section
from lifecycle.stages.day2.traits import system_traits

NAME = "day2"
_COMMON = frozenset(Entry.model_fields)
_DISRUPTIONS: dict[str, tuple[tuple[str, str], ...]] = {"none": (), "drain": (DRAINS,), "reboot": (REBOOTS,)}


class _Layers:
    """The sections that match a node, merged. Nodes that match the same sections share one."""

    def __init__(self, inputs: Inputs, sections: Mapping[str, Section], nodes: list[str], templates: Templates) -> None:
        self._inputs, self._nodes, self._templates = inputs, nodes, templates
        self._texts: dict[tuple[object, ...], dict[str, str] | ProblemError] = {}
        self._source = inputs.site.sources[NAME]
        self._places: dict[Address, Place] = {}
        candidates: dict[Address, dict[str, list[Setting]]] = {}
        variables: dict[str, list[Setting]] = {}
        for selector, section in sections.items():
            for kind in KEYS:
                for key, entry in getattr(section, kind).items():
                    self._places[kind, key] = self._source.place(selector, kind, key)
                    fields = candidates.setdefault((kind, key), {})
                    for name, value in entry.settings().items():
                        fields.setdefault(name, []).append(Setting(value, selector, (selector, kind, key, name)))
            for name, value in section.vars.items():
                variables.setdefault(name, []).append(Setting(value, selector, (selector, "vars", name)))
        self._variables = self._winners(variables)
        merged = {address: self._winners(fields) for address, fields in candidates.items()}
        self._refuse_nesting({key: settings for (kind, key), settings in merged.items() if kind == "files"})
        self._per_node = {
            address: settings for address, settings in merged.items() if KEYS[address[0]].is_per_node(settings)
        }
        self._shared = self._build(
            {address: settings for address, settings in merged.items() if address not in self._per_node},
            BuildInputs(inputs.site, inputs.references),
            {},
        )

    def documents(self) -> dict[str, Document]:
        if not self._per_node:
            return dict.fromkeys(self._nodes, self._shared)
        documents, built = {}, dict[Any, Document]()
        for node in self._nodes:
            build_inputs = BuildInputs(
                self._inputs.site, self._inputs.references, node, partial(self._render, node), built
            )
            documents[node] = self._build(self._per_node, build_inputs, self._shared)
        return documents

    def _render(self, node: str, template: str, secrets: Mapping[str, str]) -> str:
        """Returns a template's text for a node. The first call renders it for all nodes, in one round trip."""
        if (key := (template, *secrets.items())) not in self._texts:
            try:
                self._texts[key] = self._templates.render(template, self._nodes, self._variables, secrets)
            except ProblemError as error:
                self._texts[key] = error
        if isinstance(texts := self._texts[key], ProblemError):
            raise ProblemError(texts.cause, texts.suggestion)
        return texts[node]

    def _refuse_nesting(self, files: Mapping[str, Mapping[str, Any]]) -> None:
        for path, settings in files.items():
            for parent in map(str, PurePosixPath(path).parents):
                if parent in files and settings.get("state") != "absent":
                    self._source.report_at(
                        self._places["files", path],
                        f"{path} is inside {parent}, which is declared as a file at {self._places['files', parent]}",
                        "Folders are created as needed, so remove the outer entry. For a link, use the real path.",
                    )

    def _winners(self, candidates: Mapping[str, list[Setting]]) -> dict[str, Any]:
        """Returns, for each setting, the value from the most specific selector."""
        return {
            name: most_specific(self._inputs.site, self._source, settings).value
            for name, settings in candidates.items()
        }

    def _build(
        self, merged: Mapping[Address, Mapping[str, Any]], build_inputs: BuildInputs, base: Document
    ) -> Document:
        document = dict(base)
        for (kind, key), settings in merged.items():
            place = self._places[kind, key]
            triggers = _DISRUPTIONS[settings.get("disruption", "none")]
            if settings.get("revert_timer"):
                triggers += (MAY_LOCK_OUT,)
            try:
                own = {name: value for name, value in settings.items() if name not in _COMMON}
                for address, resource in KEYS[kind].build(key, own, build_inputs).items():
                    if address in document:
                        cause = f"{describe(address)} is also declared at {document[address].place}"
                        raise ProblemError(cause, "Keep one of the two.")
                    document[address] = replace(resource, triggers=resource.triggers + triggers, place=place)
            except ProblemError as error:
                self._source.report_at(place, f"{key}: {error.cause}", error.suggestion)
        return document


def desired(inputs: Inputs) -> dict[str, Document]:
    """Returns each node's document. Errors are reported to the site's source for day2.yaml."""
    site = inputs.site
    sections: dict[str, Section] = site.configs[NAME].root
    matches = selectors_by_node(site, site.sources[NAME], {selector: (selector,) for selector in sections}, site.os_of)
    nodes_by_selectors: dict[tuple[str, ...], list[str]] = {}
    for node, selectors in matches.items():
        nodes_by_selectors.setdefault(selectors, []).append(node)
    documents: dict[str, Document] = {}
    with contextlib.closing(Templates(site, inputs.references)) as templates:
        for selectors, nodes in nodes_by_selectors.items():
            matching = {selector: sections[selector] for selector in selectors}
            documents |= _Layers(inputs, matching, nodes, templates).documents()
    return {node: documents[node] for node in matches}


def _owner(env: Environment) -> Owner:
    # Imported here, so that `validate` loads no device library.
    from lifecycle.owners.nodes import NodeOwner

    return NodeOwner(env, NAME)


BEHAVIOUR = StageCode(
    Day2File,
    desired,
    owner=_owner,
    traits=system_traits,
    shares_nodes=True,
    repairable=tuple(KINDS),
)
STAGE = Stage.from_folder(Path(__file__).parent, BEHAVIOUR)
