"""Loads a site, and compiles its files into a desired document for each stage and target."""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from lifecycle.compile.catalog import stage_files
from lifecycle.compile.drift_file import check_drift_file
from lifecycle.compile.gates import check_gates
from lifecycle.compile.ownership import conflicts
from lifecycle.sdk.document import Desired
from lifecycle.sdk.stage import Catalog, Inputs
from lifecycle.site.diagnostics import Diagnostic, ProblemError, SiteError
from lifecycle.site.follow_ons import without_follow_ons
from lifecycle.site.loader import load_site
from lifecycle.site.references import References
from lifecycle.site.selectors import OS_FAMILIES
from lifecycle.site.site import Site


@dataclass(frozen=True, eq=False)
class CompiledSite:
    """A site with its stages. It is compiled on first use, since a rollback must work without that."""

    site: Site
    catalog: Catalog
    references: References
    derive_secret: Callable[[str], bytes]
    needs_only_state: bool = False
    """Whether the command goes on although files besides site.yaml have errors."""

    @cached_property
    def by_family(self) -> dict[str, Desired]:
        """The desired documents for each OS family. Raises SiteError with all that is wrong in the files."""
        if errors := [error for of_file in self.site.file_errors.values() for error in of_file]:
            raise SiteError(errors)
        return _compile_for_each_family(Inputs(self.site, self.references, self.derive_secret), self.catalog)

    @property
    def is_compiled(self) -> bool:
        return "by_family" in vars(self)


def load_valid_site(root: Path, catalog: Catalog, *, needs_only_state: bool = False) -> Site:
    """Loads the site, or raises SiteError with all errors. With `needs_only_state`, only site.yaml must be valid."""
    site, diagnostics = load_site(root, stage_files(catalog))
    if set(diagnostics).difference(*site.file_errors.values()) if needs_only_state else diagnostics:
        try:
            validate_offline(site, catalog)
        except SiteError as error:
            diagnostics += error.diagnostics
        raise SiteError(diagnostics)
    return site


def os_selectors(site: Site) -> dict[str, list[str]]:
    """By stage, of the files whose model has `os_selectors`."""
    found: dict[str, list[str]] = {
        stage: getattr(config, "os_selectors", list)() for stage, config in site.configs.items()
    }
    return {stage: selectors for stage, selectors in found.items() if selectors}


def validate_offline(site: Site, catalog: Catalog, references: References | None = None) -> Desired:
    """Compile the site without its secrets or its state. `references` learns which files that reads."""
    inputs = Inputs(site, references or References(site.root, offline=True), _placeholder_secret)
    return _compile_for_each_family(inputs, catalog)[site.assumed_os]


def _placeholder_secret(label: str) -> bytes:
    """As long as a real one, since stages check that."""
    return hashlib.sha256(label.encode()).digest()


def _compile_for_each_family(inputs: Inputs, catalog: Catalog) -> dict[str, Desired]:
    """Only once, unless a file selects by OS family."""
    site = inputs.site
    if not (selecting := os_selectors(site)):
        return {site.assumed_os: compile_site(inputs, catalog)}
    compiled, errors = dict[str, Desired](), dict[Diagnostic, list[str]]()
    for family in OS_FAMILIES:
        sources = {
            name: replace(source, diagnostics=list(source.diagnostics), left_out=set(source.left_out))
            for name, source in site.sources.items()
        }
        ready = {name: each for other in compiled.values() for name, each in other.items() if name not in selecting}
        try:
            compiled[family] = compile_site(
                replace(inputs, site=replace(site, assumed_os=family, sources=sources)), catalog, ready
            )
        except SiteError as error:
            for diagnostic in error.diagnostics:
                errors.setdefault(diagnostic, []).append(family)
    if errors:
        raise SiteError(
            each if len(families) > 1 else replace(each, cause=f"{each.cause} (on os:{families[0]})")
            for each, families in errors.items()
        )
    return compiled


def compile_site(inputs: Inputs, catalog: Catalog, ready: Desired | None = None) -> Desired:
    """The stages in `ready` are not compiled again."""
    site = inputs.site
    desired: Desired = {}
    for name, stage in catalog.items():
        if ready and name in ready:
            desired[name] = ready[name]
        elif name in site.configs:
            source = site.sources[name]
            known = len(source.diagnostics)
            try:
                desired[name] = stage.behaviour.desired(inputs)
            except ProblemError as error:
                source.report([], error.cause, error.suggestion)
            source.diagnostics[known:] = without_follow_ons(site.configs[name], source, source.diagnostics[known:])
        elif name in site.drafts:
            # Only its claims count. What it would report may follow from what is missing, and goes to copies.
            copies = {each: replace(source, diagnostics=[], left_out=set()) for each, source in site.sources.items()}
            draft = replace(site, configs=site.configs | site.drafts, sources=copies)
            # It may name a device that an error has left out of the site.
            with contextlib.suppress(ProblemError, KeyError):
                desired[name] = stage.behaviour.desired(replace(inputs, site=draft))
    check_gates(site, catalog)
    check_drift_file(site, catalog)
    diagnostics = [
        *conflicts(catalog, desired, site),
        *(each for source in site.sources.values() for each in source.diagnostics),
    ]
    if diagnostics:
        raise SiteError(diagnostics)
    return desired
