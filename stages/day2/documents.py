"""Merges the sections of day2.yaml that match a node, and builds its resources."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from lifecycle.kinds.files.declared import template_of
from lifecycle.kinds.files.templates import Templates
from lifecycle.sdk.document import Address, Document, describe
from lifecycle.sdk.kind import BuildInputs
from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.layering import Setting, most_specific
from lifecycle.site.yaml_source import Source
from lifecycle.stages.day2.entry import MergedEntry
from lifecycle.stages.day2.model import KEYS, Section
from lifecycle.stages.day2.templated import TemplatedFiles


class Builder:
    """Builds documents, and reports errors to `source`. What nodes have in common is built once, and is one object."""

    def __init__(self, inputs: Inputs, source: Source, sections: Mapping[str, Section], templates: Templates) -> None:
        self._site, self._source, self._sections, self._templates = inputs.site, source, sections, templates
        self._inputs = BuildInputs(inputs.site, inputs.references)
        self._templated = TemplatedFiles(self._inputs, templates, inputs.focus)
        self._addresses = {
            selector: [(kind, key) for kind in KEYS for key in getattr(section, kind)]
            for selector, section in sections.items()
        }
        self._merged: dict[tuple[str, ...], MergedEntry] = {}

    def documents(self, selectors: Sequence[str], nodes: list[str]) -> dict[str, Document]:
        """Returns the documents of nodes that match exactly these selectors."""
        having: dict[Address, list[str]] = {}
        for selector in selectors:
            for address in self._addresses[selector]:
                having.setdefault(address, []).append(selector)
        entries = [self._merge(kind, key, its_selectors) for (kind, key), its_selectors in having.items()]
        variables = self._variables(selectors)
        self._refuse_nesting({entry.key: entry for entry in entries if entry.kind == "files"})
        shared: Document = {}
        for entry in entries:
            if not entry.is_per_node:
                if entry.shared is None:
                    entry.shared = self._build(entry, self._inputs)
                self._add(shared, entry, entry.shared)
        per_node = [entry for entry in entries if entry.is_per_node]
        built = [self._for_each_node(entry, nodes, variables) for entry in per_node]
        documents, distinct = {}, dict[tuple[int, ...], Document]()
        for node, *parts in zip(nodes, *built, strict=True):
            if (key := tuple(map(id, parts))) not in distinct:
                distinct[key] = dict(shared)
                for entry, part in zip(per_node, parts, strict=True):
                    self._add(distinct[key], entry, part)
            documents[node] = distinct[key]
        return documents

    def _merge(self, kind: str, key: str, selectors: list[str]) -> MergedEntry:
        if (name := (kind, key, *selectors)) not in self._merged:
            candidates: dict[str, list[Setting]] = {}
            for selector in selectors:
                for setting, value in getattr(self._sections[selector], kind)[key].settings().items():
                    candidates.setdefault(setting, []).append(Setting(value, selector, (selector, kind, key, setting)))
            place = self._source.place(selectors[-1], kind, key)
            self._merged[name] = MergedEntry(kind, key, self._winners(candidates), place)
        return self._merged[name]

    def _variables(self, selectors: Sequence[str]) -> dict[str, Any]:
        candidates: dict[str, list[Setting]] = {}
        for selector in selectors:
            for name, value in self._sections[selector].vars.items():
                candidates.setdefault(name, []).append(Setting(value, selector, (selector, "vars", name)))
        return self._winners(candidates)

    def _winners(self, candidates: Mapping[str, list[Setting]]) -> dict[str, Any]:
        """Returns, for each setting, the value from the most specific selector."""
        return {name: most_specific(self._site, self._source, settings).value for name, settings in candidates.items()}

    def _refuse_nesting(self, files: Mapping[str, MergedEntry]) -> None:
        for path, entry in files.items():
            for parent in files.keys() & entry.parents:
                self._source.report_at(
                    entry.place,
                    f"{path} is inside {parent}, which is declared as a file at {files[parent].place}",
                    "Folders are created as needed, so remove the outer entry. For a link, use the real path.",
                )

    def _for_each_node(self, entry: MergedEntry, nodes: list[str], variables: Mapping[str, Any]) -> list[Document]:
        if entry.kind == "files" and (named := template_of(entry.settings)):
            try:
                template = self._templates.load(named[0], variables, named[1])
                return self._templated.documents(entry, template, nodes)
            except ProblemError as error:
                self._report(entry, error)
                return [{}] * len(nodes)
        site, references = self._site, self._inputs.references
        return [
            self._build(entry, BuildInputs(site, references, node, partial(self._text, variables, node), entry.cache))
            for node in nodes
        ]

    def _text(self, variables: Mapping[str, Any], node: str, name: str, secrets: Mapping[str, str]) -> str:
        template = self._templates.load(name, variables, secrets)
        self._templates.render(template, [node])
        return self._templates.text(template, node)

    def _build(self, entry: MergedEntry, inputs: BuildInputs) -> Document:
        try:
            return entry.build(inputs)
        except ProblemError as error:
            self._report(entry, error)
            return {}

    def _add(self, document: Document, entry: MergedEntry, resources: Document) -> None:
        for address, resource in resources.items():
            if address in document:
                cause = f"{describe(address)} is also declared at {document[address].place}"
                self._report(entry, ProblemError(cause, "Keep one of the two."))
                return
            document[address] = resource

    def _report(self, entry: MergedEntry, error: ProblemError) -> None:
        self._source.diagnostics.append(entry.diagnostic(error))
