"""The reports of `init`, `import` and `adopt`."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lifecycle.adoption.site_text import one_line
from lifecycle.names import brief, count_of
from lifecycle.report.lines import Line
from lifecycle.report.source_notes import note_lines, notes_json

if TYPE_CHECKING:
    from lifecycle.adoption.adopting import Adoption
    from lifecycle.adoption.importer import Imported


def written_lines(names: Sequence[str]) -> list[Line]:
    return [Line(f"Wrote {brief(names, 6)}.", "green")] if names else []


def next_steps(root: Path, lead: str, *commands: str) -> list[Line]:
    option = "" if root == Path() else f" --site {shlex.quote(str(root))}"
    return [Line(lead), *(Line(f"  lifecycle {command}{option}") for command in commands)]


def imported_json(imported: "Imported") -> dict[str, Any]:
    site = imported.site
    return {
        "site": site.name,
        **{section: list(getattr(site, section)) for section in ("nodes", "switches", "others", "groups")},
        "written": imported.written,
        "notes": notes_json(imported.notes),
    }


def imported_lines(imported: "Imported", root: Path) -> Iterator[Line]:
    site = imported.site
    yield from (Line(note, "yellow") for note in note_lines(imported.notes))
    switches = f"{len(site.switches)} {'switch' if len(site.switches) == 1 else 'switches'}"
    counts = (count_of(len(site.nodes), "node"), switches, count_of(len(site.others), "other device"))
    yield Line(f"{site.name} has {', '.join(counts)} and {count_of(len(site.groups), 'group')}.")
    yield from written_lines(imported.written) or [Line("All its files were there already.")]
    if site.nodes:
        adopt = f"adopt {next(iter(site.nodes))} --package openssh-server"
        yield from next_steps(
            root, "For a first drift report, which changes nothing:", "trust", "doctor", adopt, "drift"
        )
    else:
        yield Line("There is no node to scan yet. Add some to inventory/site.yaml.", "yellow")


def adoption_json(adoption: "Adoption") -> dict[str, Any]:
    adopted = [
        {"selector": entry.selector, "path": list(entry.address), "entry": entry.entry, "before": entry.before}
        for entry in adoption.entries
    ]
    return {"adopted": adopted, "written": list(adoption.files)}


def adoption_lines(adoption: "Adoption") -> Iterator[Line]:
    for entry in adoption.entries:
        where = f"{entry.selector} > {' '.join(entry.address)}"
        if entry.before:
            yield Line(f"- {where}: {one_line(entry.before)}", "red")
        yield Line(f"+ {where}: {one_line(entry.entry)}", "green")
    for name, content in adoption.files.items():
        if name != adoption.source and not name.endswith(".gitignore"):
            yield Line(f"  {name}: {count_of(len(content), 'byte')} from the node")
