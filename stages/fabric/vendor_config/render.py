"""Writes the parts that we own as a config file, for `lifecycle render`."""

from collections.abc import Mapping

from lifecycle.sdk.document import Address
from lifecycle.stages.fabric.vendor_config import vlans
from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.parts import Line, Section, substituted, with_our_values
from lifecycle.stages.fabric.vendor_config.resources import Owned
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree, copied, to_lines


def rendered(dialect: Dialect, owned: Mapping[Address, Owned]) -> str:
    """Returns the parts as config, in an order that the switch accepts. A value that is not ours shows as `<NAME>`."""
    config: Tree = {}
    partial: dict[tuple[Path, str], Line] = {}
    for part in (entry.part for entry in owned.values()):
        if isinstance(part, Section):
            config[part.header] = copied(part.body or {}) | config.get(part.header, {})
            continue
        config |= {f"no {line.name}": {} for line in part.lines if not line.text and vlans.is_vlan(line.name)}
        for line in (line for line in part.lines if line.text):
            section = config
            for header in line.path:
                section = section.setdefault(header, {})
            # Several resources can each own a value of one line.
            whole = line
            if line.values is not None:
                if earlier := partial.get((line.path, line.name)):
                    del section[_with_gaps(dialect, earlier)]
                    both = (*(earlier.values or ()), *line.values)
                    whole = line._replace(text=with_our_values(dialect, line, earlier.text), values=both)
                partial[line.path, line.name] = whole
            section.setdefault(_with_gaps(dialect, whole), {})
    text = []
    for header in sorted(config, key=dialect.rank):
        body = config[header]
        ordered = {
            line: body[line] for line in sorted(body, key=lambda at: dialect.meaning((header,), at).setting.order)
        }
        text += [header, *to_lines(ordered, dialect.indent, dialect.indent), *(["!"] if body else [])]
    return "".join(f"{line}\n" for line in text)


def _with_gaps(dialect: Dialect, line: Line) -> str:
    """Returns the line with a placeholder for each value that is not ours."""
    assert line.text is not None
    if line.values is None:
        return line.text
    others = dialect.meaning(line.path, line.text).values.keys() - line.values
    return substituted(dialect, line.path, line.text, {key: f"<{key}>" for key in others})
