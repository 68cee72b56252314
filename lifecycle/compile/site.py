"""Loads a site, and compiles its files into a desired document for each stage and target."""

import contextlib
import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from lifecycle.compile.catalog import stage_files
from lifecycle.compile.drift_file import check_drift_file
from lifecycle.compile.gates import check_gates
from lifecycle.compile.ownership import conflicts
from lifecycle.compile.scheduler_settings import load_scheduler_settings
from lifecycle.sdk.document import Desired
from lifecycle.sdk.stage import Catalog, Inputs
from lifecycle.site.diagnostics import Diagnostic, ProblemError, SiteError
from lifecycle.site.follow_on_errors import drop_follow_on_errors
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
    despite_file_errors: bool = False
    """Whether the command goes on although files besides site.yaml have errors."""

    @cached_property
    def by_family(self) -> dict[str, Desired]:
        """The desired documents for each OS family. Raises SiteError with all errors in the files."""
        return self._compile(None)

    @property
    def is_compiled(self) -> bool:
        return "by_family" in vars(self)

    def compile_for(self, targets: Collection[str]) -> None:
        """Compiles the site now. Other targets' templates are rendered, and can fail, only if something reads them."""
        if not self.is_compiled:
            vars(self)["by_family"] = self._compile(targets)

    def _compile(self, focus: Collection[str] | None) -> dict[str, Desired]:
        if errors := [error for of_file in self.site.file_errors.values() for error in of_file]:
            raise SiteError(errors)
        return _compile_for_each_family(Inputs(self.site, self.references, self.derive_secret, focus), self.catalog)


def load_valid_site(root: Path, catalog: Catalog, *, despite_file_errors: bool = False) -> Site:
    """Loads the site, or raises SiteError with all errors. With `despite_file_errors`, only site.yaml must be valid."""
    site, diagnostics = load_site(root, stage_files(catalog))
    diagnostics += load_scheduler_settings(site, may_be_missing=despite_file_errors)
    if set(diagnostics).difference(*site.file_errors.values()) if despite_file_errors else diagnostics:
        try:
            validate_offline(site, catalog)
        except SiteError as error:
            diagnostics += error.diagnostics
        raise SiteError(diagnostics)
    return site


def os_selectors(site: Site) -> dict[str, list[str]]:
    """Returns the selectors by OS family that each stage's file uses, if it uses any."""
    found: dict[str, list[str]] = {
        stage: getattr(config, "os_selectors", list)() for stage, config in site.configs.items()
    }
    return {stage: selectors for stage, selectors in found.items() if selectors}


def validate_offline(site: Site, catalog: Catalog, references: References | None = None) -> Desired:
    """Compiles the site without its secrets or its state. Raises SiteError.

    If `references` is given, it records which files were read.
    """
    inputs = Inputs(site, references or References(site.root, offline=True), _placeholder_secret)
    return _compile_for_each_family(inputs, catalog)[site.assumed_os]


def _placeholder_secret(label: str) -> bytes:
    """Returns a stand-in that is as long as a real secret, since stages check the length."""
    return hashlib.sha256(label.encode()).digest()


def _compile_for_each_family(inputs: Inputs, catalog: Catalog) -> dict[str, Desired]:
    """Returns the documents by OS family. It compiles only once, unless a file selects by family."""
    site = inputs.site
    if not (selecting := os_selectors(site)):
        return {site.assumed_os: compile_site(inputs, catalog)}
    compiled, errors = dict[str, Desired](), dict[Diagnostic, list[str]]()
    for family in OS_FAMILIES:
        sources = {
            name: replace(source, diagnostics=list(source.diagnostics), left_out=set(source.left_out))
            for name, source in site.sources.items()
        }
        ready = {
            name: documents for other in compiled.values() for name, documents in other.items() if name not in selecting
        }
        try:
            compiled[family] = compile_site(
                replace(inputs, site=replace(site, assumed_os=family, sources=sources)), catalog, ready
            )
        except SiteError as error:
            for diagnostic in error.diagnostics:
                errors.setdefault(diagnostic, []).append(family)
    if errors:
        raise SiteError(
            diagnostic if len(families) > 1 else replace(diagnostic, cause=f"{diagnostic.cause} (on os:{families[0]})")
            for diagnostic, families in errors.items()
        )
    return compiled


def compile_site(inputs: Inputs, catalog: Catalog, ready: Desired | None = None) -> Desired:
    """Returns the desired documents of the stages in use, reusing those in `ready`. Raises SiteError."""
    site = inputs.site
    desired: Desired = {}
    for name, stage in catalog.items():
        if ready and name in ready:
            desired[name] = ready[name]
        elif name in site.configs:
            source = site.sources[name]
            known = len(source.diagnostics)
            try:
                desired[name] = stage.code.desired(inputs)
            except ProblemError as error:
                source.report([], error.cause, error.suggestion)
            source.diagnostics[known:] = drop_follow_on_errors(site.configs[name], source, source.diagnostics[known:])
        elif name in site.drafts:
            # The file has errors, so only its claims count. Further errors may follow from those, and are discarded.
            copies = {key: replace(source, diagnostics=[], left_out=set()) for key, source in site.sources.items()}
            draft = replace(site, configs=site.configs | site.drafts, sources=copies)
            # It may name a device that an error has left out of the site.
            with contextlib.suppress(ProblemError, KeyError):
                desired[name] = stage.code.desired(replace(inputs, site=draft))
    check_gates(site, catalog)
    check_drift_file(site, catalog)
    diagnostics = [
        *conflicts(catalog, desired, site),
        *(diagnostic for source in site.sources.values() for diagnostic in source.diagnostics),
    ]
    if diagnostics:
        raise SiteError(diagnostics)
    return desired
