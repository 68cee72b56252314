"""The methods that check, write and export the site's files. None of them changes a device."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lifecycle.api.session import Confirm, SiteBase, ask, errors_of, require_reference, stage_notes
from lifecycle.errors import LifecycleError
from lifecycle.names import as_names

if TYPE_CHECKING:
    from lifecycle.adoption.adopting import Adoption
    from lifecycle.adoption.export import Exported
    from lifecycle.adoption.importer import Imported
    from lifecycle.adoption.sources import NetBoxAccess
    from lifecycle.compile.rendering import Written
    from lifecycle.review.reviewing import Review
    from lifecycle.site.diagnostics import Diagnostic
    from lifecycle.site.site import Site as LoadedSite
    from lifecycle.stages.imaging.build.builder import BuildResult, Part


@dataclass(frozen=True)
class Validation:
    """A site whose files are valid."""

    site: LoadedSite
    """All that its files declare, such as `name`, `nodes` and `switches`."""
    stages: Sequence[str]
    """The stages in use."""
    warnings: Sequence[Diagnostic]
    notes: Sequence[str]


@dataclass(frozen=True)
class Rendering:
    files: Sequence[Written]
    notes: Sequence[str]


def json_schemas(*names: str) -> dict[str, dict[str, Any]]:
    """Returns the JSON Schemas of these files of a site, such as "site" or "day2". The default is all of them."""
    from lifecycle.adoption.schemas import models, schema_of

    if set(names).difference(models()):
        raise LifecycleError(f"give --out DIR for all schemas, or name one of {', '.join(models())}")
    return {name: schema_of(name) for name in names or models()}


class SiteFiles(SiteBase):
    def validate(self, *, with_design: bool = True) -> Validation:
        """Checks the site's files offline, without any secret. Raises SiteError with every error in them."""
        from lifecycle.compile.site import validate_offline
        from lifecycle.site.inventory import DESIGN, files_named
        from lifecycle.site.loader import empty_files

        with self._open("validate") as workspace:
            site = workspace.site
            in_use = list(validate_offline(site, workspace.catalog))
            if with_design and files_named(site.root, DESIGN):
                from lifecycle.review.reviewing import read_design

                read_design(site)
            empty = empty_files(site)
            for warning in empty:
                self._warn(str(warning))
            return Validation(site, in_use, [*site.unread_files, *empty], stage_notes(workspace))

    def stages(self) -> list[dict[str, Any]]:
        """Returns each stage's manifest, source file and mode, as `lifecycle stages --json` has them."""
        from lifecycle.report.data import stages_json

        with self._open("stages") as workspace:
            return stages_json(workspace)

    def review(self) -> tuple[str, Review]:
        """Reviews the cluster's design offline. Returns the site's name and the review."""
        from lifecycle.compile.site import validate_offline
        from lifecycle.review.reviewing import review

        with self._open("review") as workspace:
            return workspace.site.name, review(workspace.site, validate_offline(workspace.site, workspace.catalog))

    def render(
        self, out: Path | str, *, stages: Collection[str] = (), limit: str | None = None, force: bool = False
    ) -> Rendering:
        """Writes each switch's config and the cabling list, offline. `force` overwrites files that were edited."""
        from lifecycle.compile.rendering import render
        from lifecycle.engine.scan.selection import select
        from lifecycle.site.selectors import selects_by_os

        with self._open("render") as workspace:
            if limit and selects_by_os(limit):
                raise LifecycleError("--limit: render works offline, so it cannot select by OS family")
            chosen, is_limited = select(workspace, as_names(stages), limit), bool(stages or limit)
            files = render(
                workspace.compiled, chosen.stages, chosen.targets, Path(out), is_limited=is_limited, force=force
            )
            return Rendering(files, stage_notes(workspace))

    def init(self, *, name: str | None = None) -> list[str]:
        """Writes a small site to start from, and returns its files. By default it is named after its folder."""
        from lifecycle.adoption.new_files import name_for, starter_files, write_new
        from lifecycle.site.inventory import files_named

        if existing := files_named(self.root, "site"):
            raise LifecycleError(f"{self.root} already has {existing[0]}. Nothing was written; choose another --site.")
        return write_new(self.root, starter_files(name_for(self.root, name)))

    def import_inventory(
        self,
        sources: Sequence[str],
        *,
        name: str | None = None,
        format: str | None = None,
        link: bool = False,
        token: str | None = None,
        filters: Sequence[str] = (),
        nodes: Sequence[str] = (),
        keep_vars: Sequence[str] = (),
    ) -> Imported:
        """Starts a site that only observes from inventories, CSV files or NetBox. It overwrites nothing.

        `link` points at one Ansible inventory and copies nothing. `token` is a reference to NetBox's token, and
        `filters` are like "site=pod1". `nodes` has patterns for the servers, and `keep_vars` for variables to copy.
        """
        from lifecycle.adoption.importer import import_found, link_to
        from lifecycle.adoption.new_files import name_for
        from lifecycle.adoption.sources import format_of, is_url, read_sources

        sources, filters, nodes, keep_vars = map(as_names, (sources, filters, nodes, keep_vars))
        if (token or filters) and not any(map(is_url, sources)):
            raise LifecycleError("--token and --filter go with NetBox's URL only")
        if not link:
            name = name_for(self.root, name)
            return import_found(
                self.root, name, read_sources(sources, format, _netbox(token, filters)), nodes, keep_vars
            )
        if nodes or keep_vars:
            raise LifecycleError("--link copies nothing, so it takes no --keep-var or --node; list nodes in site.yaml")
        if len(sources) != 1 or is_url(sources[0]) or (format or format_of(Path(sources[0]))) != "ansible":
            raise LifecycleError("--link takes one Ansible inventory, as a file or a folder")
        return link_to(self.root, name_for(self.root, name), Path(sources[0]))

    def export_inventory(self, format: str = "ansible", *, keep_vars: Sequence[str] = ()) -> Exported:
        """Returns the site as an inventory for "ansible" or "nornir", offline."""
        from lifecycle.adoption.export import for_ansible, for_nornir

        with self._open("export") as workspace:
            if format not in ("ansible", "nornir"):
                raise LifecycleError(f"--format: there is no format {format!r}; use ansible or nornir")
            return (for_ansible if format == "ansible" else for_nornir)(workspace.site, as_names(keep_vars))

    def adopt(
        self,
        node: str,
        resources: Mapping[str, Sequence[str]],
        *,
        selector: str | None = None,
        any_version: bool = False,
        on_plan: Callable[[Adoption], None] | None = None,
        confirm: Confirm | None = None,
    ) -> Adoption:
        """Writes what a good node has into day2.yaml. `resources` is like {"files": ["/etc/motd"]}.

        `confirm` is asked only if that replaces something that is declared.
        """
        from lifecycle.adoption import adopting
        from lifecycle.engine.scan.selection import require_one_node, select_targets

        with self._open("adopt") as workspace:
            require_one_node(workspace, node)
            if selector is not None:
                select_targets(workspace, selector, "--for")
            addresses = adopting.addresses_of({kind: as_names(keys) for kind, keys in resources.items()})
            adoption = adopting.plan_adoption(workspace, node, addresses, selector, pinned=not any_version)
            if on_plan:
                on_plan(adoption)
            replaces = any((workspace.site.root / name).exists() for name in adoption.files if name != adoption.source)
            if replaces or any(entry.before for entry in adoption.entries):
                ask(confirm, "Replace what is declared?", adoption)
            adopting.carry_out(workspace, node, addresses, adoption)
            return adoption

    def learn(
        self, node: str, *, name: str | None = None, nodes: str | None = None, all_bios: bool = False
    ) -> tuple[dict[str, Any], list[str]]:
        """Returns a hardware.yaml with a profile that a good node meets, and warnings of what the profile lacks."""
        from lifecycle.engine.scan.selection import require_one_node, select_targets
        from lifecycle.site.fields import NAME_PATTERN
        from lifecycle.stages.hardware.learning import learn

        with self._open("learn") as workspace:
            require_one_node(workspace, node)
            if name is not None and not re.fullmatch(NAME_PATTERN, name):
                raise LifecycleError(f"--name: {name!r} is not a valid name; use letters, digits, '.', '_' and '-'")
            select_targets(workspace, nodes or node, "--nodes")
            profile, warnings = learn(workspace.env, node, nodes or node, every_setting=all_bios)
            return {"profiles": {name or node: profile}}, list(map(self.redact, warnings))

    def build_image(
        self,
        recipe: Path | str,
        out: Path | str,
        *,
        only: Part | None = None,
        force: bool = False,
        on_progress: Callable[[str], None] = lambda text: None,
    ) -> BuildResult:
        """Builds a root image in the folder `out`, and the deploy ISO if there is none. It needs root."""
        from lifecycle.stages.imaging.build.builder import Builder
        from lifecycle.stages.imaging.build.recipe import read_recipe

        return Builder(read_recipe(Path(recipe)), self.root, Path(out), on_progress).build(only, force=force)


def _netbox(token: str | None, filters: Sequence[str]) -> NetBoxAccess:
    from lifecycle.adoption.sources import NetBoxAccess
    from lifecycle.site.references import References

    def read_token() -> str | None:
        if token:
            require_reference("--token", token)
        with errors_of("--token"):
            value = References(Path.cwd()).text(token) if token else os.environ.get("NETBOX_TOKEN", "")
        if not value.strip().isprintable() or not value.isascii():
            raise LifecycleError("NetBox's token must be one line of ASCII")
        return value.strip() or None

    access = NetBoxAccess(read_token)
    for key, equals, value in (text.partition("=") for text in filters):
        if not (key and equals) or key in ("limit", "offset"):
            raise LifecycleError(f"--filter: write {key!r} as a key of NetBox's devices and a value, like site=pod1")
        access.filters.setdefault(key, []).append(value)
    return access
