"""Sets one value in a YAML file, and leaves all its other characters as they are."""

import codecs
from collections.abc import Sequence
from typing import Any

import yaml

from lifecycle.adoption.site_text import one_line
from lifecycle.site.files import decode_text

_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class CannotEditError(Exception):
    """The value cannot be set, because an anchor or a merge key would change other places too."""


def set_yaml_value(raw: bytes, path: Sequence[str], value: Any) -> bytes:
    """Returns the file with `value` at `path`, in its own encoding and line ends. Raises CannotEditError."""
    text = decode_text(raw)
    has_crlf, text = "\r\n" in text, text.replace("\r\n", "\n")
    try:
        changed = _edit(text, path, value)
        if _as_typed(changed) != _set(_as_typed(text), path, _as_typed(one_line(value))):
            raise CannotEditError
    except yaml.YAMLError:
        raise CannotEditError from None
    mark = next((mark for mark in _BYTE_ORDER_MARKS if raw.startswith(mark)), b"")
    return mark + (changed.replace("\n", "\r\n") if has_crlf else changed).encode(_BYTE_ORDER_MARKS.get(mark, "utf-8"))


def _as_typed(text: str) -> Any:
    return yaml.load(text, Loader=yaml.BaseLoader)


def _set(data: Any, path: Sequence[str], value: Any) -> Any:
    mapping = data if isinstance(data, dict) else {}
    return mapping | {path[0]: _set(mapping.get(path[0]), path[1:], value)} if path else value


def _edit(text: str, path: Sequence[str], value: Any) -> str:
    """Returns `text` with the entry at `path` replaced or added."""
    node, key, in_flow = yaml.compose(text, Loader=yaml.SafeLoader), None, False
    while path and isinstance(node, yaml.MappingNode):
        if not (entry := next((pair for pair in node.value if pair[0].value == path[0]), None)):
            if any(name.value == "<<" for name, _ in node.value):
                raise CannotEditError
            return _add_entry(text, node, path, value)
        in_flow, (key, node), path = bool(node.flow_style), entry, path[1:]
    if key is None or node is None:
        before = text if node is None else text[: node.start_mark.index] + text[node.end_mark.index :]
        if before and not before.endswith("\n"):
            before += "\n"
        return before + _block(path, value, 0)
    start = text.index(":", key.end_mark.index) + 1
    end = max(start, _end_of(node, text))
    if in_flow or not path:
        return f"{text[:start]} {one_line(_set(None, path, value))}{text[end:]}"
    rest = _line_end(text, end)
    lines = _block(path, value, key.start_mark.column + 2)
    return f"{text[:start]}{text[end:rest]}\n{lines}{text[rest + 1 :]}"


def _add_entry(text: str, mapping: yaml.MappingNode, path: Sequence[str], value: Any) -> str:
    """Returns `text` with a new entry at the end of `mapping`."""
    if mapping.flow_style:
        end = _end_of(mapping.value[-1][1], text) if mapping.value else mapping.end_mark.index - 1
        separator = ", " if mapping.value else ""
        return f"{text[:end]}{separator}{one_line(_set(None, path, value))[1:-1]}{text[end:]}"
    end = _line_end(text, _end_of(mapping, text))
    return f"{text[:end]}\n{_block(path, value, mapping.value[0][0].start_mark.column)}{text[end + 1 :]}"


def _block(path: Sequence[str], value: Any, indent: int) -> str:
    """Returns the lines that set `value` at `path`, in block style."""
    keys = [f"{' ' * (indent + 2 * depth)}{one_line(key)}:" for depth, key in enumerate(path)]
    return "\n".join(keys) + f" {one_line(value)}\n"


def _end_of(node: yaml.Node, text: str) -> int:
    """Returns the index after a node's last character. A block's own end mark is after the comments below it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return max(_end_of(part, text) for part in (last if isinstance(last, tuple) else [last]))
    end = int(node.end_mark.index)
    return len(text[:end].rstrip("\n ")) if getattr(node, "style", None) in ("|", ">") else end


def _line_end(text: str, index: int) -> int:
    return found if (found := text.find("\n", index)) >= 0 else len(text)
