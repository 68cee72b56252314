"""The `validate` command."""

import gc

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    JsonOption,
    SiteOption,
)


def validate(site: SiteOption = HERE, json: JsonOption = False) -> None:
    """Check the site's files. Offline, and needs no secret."""
    gc.disable()  # A large site makes a million objects, and all are needed until the end.
    from lifecycle.names import count_of
    from lifecycle.report.lines import Line
    from lifecycle.report.source_notes import note_lines, notes_json

    with command(json) as terminal:
        valid = terminal.open(site).validate()
        loaded = valid.site
        for line in note_lines(loaded.inventory_notes):
            terminal.note(line, "yellow")
        terminal.show_notes(valid.notes)
        nodes, switches = len(loaded.nodes), len(loaded.switches)
        summary = f"{count_of(nodes, 'node')}, {switches} {'switch' if switches == 1 else 'switches'}"
        terminal.report(
            {"site": loaded.name, "nodes": nodes, "switches": switches, "stages": valid.stages}
            | {"errors": [], "warnings": [warning.to_json() for warning in valid.warnings]}
            | ({"inventory_notes": notes_json(loaded.inventory_notes)} if loaded.ansible.inventory else {}),
            [Line(f"{loaded.name} is valid: {summary}; stages in use: {', '.join(valid.stages) or 'none'}.", "green")],
        )
