"""Commands that start a site, add to it from what exists, and hand it on."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, JsonOption, SiteOption, Unasked, YesOption
from lifecycle.errors import LifecycleError

if TYPE_CHECKING:
    from lifecycle.adoption.sources import NetBoxAccess

NameOption = Annotated[str | None, typer.Option(help="The site's name. By default, its folder's.")]
KeepOption = Annotated[
    list[str] | None,
    typer.Option("--keep-var", metavar="NAME", help="Copy this variable, which holds no secret. Can be a pattern."),
]


def init(site: SiteOption = HERE, name: NameOption = None, json: JsonOption = False, yes: Unasked = False) -> None:
    """Write a small site to start from."""
    from lifecycle.adoption.new_files import name_for, starter_files, write_new
    from lifecycle.report.adoption import next_steps, written_lines
    from lifecycle.site.inventory import files_named

    with command(json) as terminal:
        if existing := files_named(site, "site"):
            raise LifecycleError(f"{site} already has {existing[0]}. Nothing was written; choose another --site.")
        written = write_new(site, starter_files(name_for(site, name)))
        steps = next_steps(site, "Put your nodes into inventory/site.yaml. Then:", "trust", "doctor", "plan")
        terminal.report({"written": written}, [*written_lines(written), *steps])


def import_(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Inventories, CSV files, or NetBox's URL or saved pages.")
    ],
    site: SiteOption = HERE,
    name: NameOption = None,
    form: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="ansible, nornir, csv or netbox, if it is not clear.")
    ] = None,
    link: Annotated[bool, typer.Option("--link", help="Point at an Ansible inventory, and copy nothing.")] = False,
    token: Annotated[
        str | None, typer.Option(metavar="REFERENCE", help="NetBox's token. By default, env:NETBOX_TOKEN.")
    ] = None,
    filters: Annotated[
        list[str] | None, typer.Option("--filter", metavar="KEY=VALUE", help="For NetBox's devices, like site=pod1.")
    ] = None,
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            "--node", metavar="NAME", help="A name, group or role whose devices are servers. Can be a pattern."
        ),
    ] = None,
    keep: KeepOption = None,
    json: JsonOption = False,
    yes: Unasked = False,
) -> None:
    """Start a site from an inventory that exists. It overwrites nothing, and the site only observes."""
    from lifecycle.adoption.importing import import_found, link_to
    from lifecycle.adoption.new_files import name_for
    from lifecycle.adoption.sources import format_of, is_url, read_sources
    from lifecycle.report.adoption import imported_json, imported_lines

    with command(json, subject="what is to be imported") as terminal:
        if (token or filters) and not any(map(is_url, sources)):
            raise LifecycleError("--token and --filter go with NetBox's URL only")
        if not link:
            name, found = name_for(site, name), read_sources(sources, form, _netbox(token, filters))
            imported = import_found(site, name, found, nodes or (), keep or ())
        elif nodes or keep:
            raise LifecycleError("--link copies nothing, so it takes no --keep-var or --node; list nodes in site.yaml")
        elif len(sources) == 1 and not is_url(sources[0]) and (form or format_of(Path(sources[0]))) == "ansible":
            imported = link_to(site, name_for(site, name), Path(sources[0]))
        else:
            raise LifecycleError("--link takes one Ansible inventory, as a file or a folder")
        terminal.report(imported_json(imported), imported_lines(imported, site))


def _netbox(token: str | None, filters: list[str] | None) -> "NetBoxAccess":
    import os

    from lifecycle.adoption.sources import NetBoxAccess
    from lifecycle.site.diagnostics import ProblemError
    from lifecycle.site.fields import is_reference
    from lifecycle.site.references import References

    def read_token() -> str | None:
        if token and not is_reference(token):
            raise LifecycleError("--token: give env:NAME or file:PATH, since any user can read a command line")
        try:
            value = References(Path.cwd()).text(token) if token else os.environ.get("NETBOX_TOKEN", "")
        except ProblemError as error:
            raise LifecycleError(f"--token: {error.cause}. {error.suggestion}") from None
        if not value.strip().isprintable() or not value.isascii():
            raise LifecycleError("NetBox's token must be one line of ASCII")
        return value.strip() or None

    access = NetBoxAccess(read_token)
    for key, equals, value in (each.partition("=") for each in filters or ()):
        if not (key and equals) or key in ("limit", "offset"):
            raise LifecycleError(f"--filter: write {key!r} as a key of NetBox's devices and a value, like site=pod1")
        access.filters.setdefault(key, []).append(value)
    return access


def adopt(
    node: Annotated[str, typer.Argument(help="A node that is as it should be.")],
    file: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Can be repeated, as can the next three.")
    ] = None,
    package: Annotated[list[str] | None, typer.Option(metavar="NAME", help="At the version that it has.")] = None,
    sysctl: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A kernel parameter.")] = None,
    service: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A systemd unit.")] = None,
    selector: Annotated[
        str | None,
        typer.Option("--for", metavar="SELECTOR", help="By default, where it is declared for the node, or else `all`."),
    ] = None,
    any_version: Annotated[bool, typer.Option("--any-version", help="Write packages as `present`.")] = False,
    site: SiteOption = HERE,
    yes: YesOption = False,
    json: JsonOption = False,
) -> None:
    """Write what a good node has into day2.yaml. It changes no node."""
    from lifecycle.adoption import adopting
    from lifecycle.engine.scan.selection import select_targets
    from lifecycle.report.adoption import adoption_json, adoption_lines, written_lines
    from lifecycle.report.lines import Line

    with command(json) as terminal, terminal.open_site(site) as workspace:
        if select_targets(workspace, node, "NODE") != {node} or node not in workspace.site.nodes:
            raise LifecycleError(f"name one node of site.yaml, and not {node!r}")
        if selector is not None:
            select_targets(workspace, selector, "--for")
        names = {"files": file, "packages": package, "sysctl": sysctl, "services": service}
        addresses = adopting.addresses_of({kind: keys or () for kind, keys in names.items()})
        adoption = adopting.plan_adoption(workspace, node, addresses, selector, pinned=not any_version)
        terminal.show(lines := list(adoption_lines(adoption)))
        replaces = any((workspace.site.root / name).exists() for name in adoption.files if name != adoption.source)
        if replaces or any(each.before for each in adoption.entries):
            terminal.ask("Replace what is declared?", lines, yes=yes)
        adopting.carry_out(workspace, node, addresses, adoption)
        summary = written_lines(list(adoption.files)) if adoption.files else [Line("All that is declared already.")]
        terminal.report(adoption_json(adoption), summary)


def export(
    site: SiteOption = HERE,
    form: Annotated[str, typer.Option("--format", metavar="NAME", help="ansible or nornir.")] = "ansible",
    out: Annotated[Path | None, typer.Option(metavar="PATH", help="A file for Ansible, a folder for Nornir.")] = None,
    keep: KeepOption = None,
    json: JsonOption = False,
    yes: Unasked = False,
) -> None:
    """Print the site as an inventory for Ansible or Nornir. Offline."""
    import json as json_module

    from lifecycle.adoption.export import HEADER, for_ansible, for_nornir, write_export
    from lifecycle.report.adoption import written_lines
    from lifecycle.site.inventories.variables import dump

    with command(json) as terminal, terminal.open_site(site) as workspace:
        if form not in ("ansible", "nornir"):
            raise LifecycleError(f"--format: there is no format {form!r}; use ansible or nornir")
        exported = (for_ansible if form == "ansible" else for_nornir)(workspace.site, keep or ())
        for each in exported.left_out:
            terminal.note(f"note: left out: {each}", "yellow")
        files = {}
        if out and form == "nornir":
            files = {out / f"{name}.yaml": HEADER + dump(part) for name, part in exported.inventory.items()}
        elif out:
            files = {out: HEADER + dump(exported.inventory)}
        elif not json:
            terminal.document(HEADER + dump(exported.inventory).rstrip("\n"))
        write_export(files)
        written = list(map(str, files))
        inventory = json_module.loads(json_module.dumps(exported.inventory, default=str)) if json else None
        terminal.report(
            {"inventory": inventory, "left_out": exported.left_out, "written": written}, written_lines(written)
        )


def schema(
    name: Annotated[str | None, typer.Argument(help="site, a stage, rollout, drift, design, or `stage`.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write them here. Without a name, all.")] = None,
    site: SiteOption = HERE,
    json: JsonOption = False,
) -> None:
    """Print or write the JSON Schemas of the site's files, for an editor."""
    import json as json_module

    from lifecycle.adoption.schemas import models, schema_of
    from lifecycle.host.files import write_durably
    from lifecycle.report.adoption import written_lines

    with command(json) as terminal:
        if name not in models() and (name or not (out or json)):
            raise LifecycleError(f"give --out DIR for all schemas, or name one of {', '.join(models())}")
        schemas = {each: schema_of(each) for each in ([name] if name else models())}
        written = []
        for each, document in schemas.items():
            text = json_module.dumps(document, indent=2)
            if out:
                out.mkdir(parents=True, exist_ok=True)
                write_durably(path := out / f"{each}.schema.json", f"{text}\n".encode(), 0o644)
                written.append(str(path))
            elif not json:
                terminal.document(text)
        terminal.report({"schemas": schemas, "written": written}, written_lines(written))
