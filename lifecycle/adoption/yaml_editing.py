"""Sets one value in a YAML file, and leaves all its other characters as they are."""

import codecs
from collections.abc import Sequence
from typing import Any

import yaml

from lifecycle.adoption.site_text import one_line
from lifecycle.site.files import decode_text

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class CannotSpliceError(Exception):
    """Anchors or merge keys would carry the change to other places too."""


def spliced(raw: bytes, path: Sequence[str], value: Any) -> bytes:
    """In the file's own encoding and line ends."""
    text = decode_text(raw)
    has_crlf, text = "\r\n" in text, text.replace("\r\n", "\n")
    try:
        changed = _with(text, path, value)
        if _as_typed(changed) != _set(_as_typed(text), path, _as_typed(one_line(value))):
            raise CannotSpliceError
    except yaml.YAMLError:
        raise CannotSpliceError from None
    mark = next((each for each in _MARKS if raw.startswith(each)), b"")
    return mark + (changed.replace("\n", "\r\n") if has_crlf else changed).encode(_MARKS.get(mark, "utf-8"))


def _as_typed(text: str) -> Any:
    return yaml.load(text, Loader=yaml.BaseLoader)


def _set(data: Any, path: Sequence[str], value: Any) -> Any:
    mapping = data if isinstance(data, dict) else {}
    return mapping | {path[0]: _set(mapping.get(path[0]), path[1:], value)} if path else value


def _with(text: str, path: Sequence[str], value: Any) -> str:
    node, key, in_flow = yaml.compose(text, Loader=yaml.SafeLoader), None, False
    while path and isinstance(node, yaml.MappingNode):
        if not (entry := next((each for each in node.value if each[0].value == path[0]), None)):
            if any(each.value == "<<" for each, _ in node.value):
                raise CannotSpliceError
            return _added(text, node, path, value)
        in_flow, (key, node), path = bool(node.flow_style), entry, path[1:]
    if key is None or node is None:
        before = text if node is None else text[: node.start_mark.index] + text[node.end_mark.index :]
        return before + "\n" * (not before.endswith("\n") and bool(before)) + _block(path, value, 0)
    start = text.index(":", key.end_mark.index) + 1
    end = max(start, _end_of(node, text))
    if in_flow or not path:
        return f"{text[:start]} {one_line(_set(None, path, value))}{text[end:]}"
    rest = _line_end(text, end)
    lines = _block(path, value, key.start_mark.column + 2)
    return f"{text[:start]}{text[end:rest]}\n{lines}{text[rest + 1 :]}"


def _added(text: str, mapping: yaml.MappingNode, path: Sequence[str], value: Any) -> str:
    if mapping.flow_style:
        end = _end_of(mapping.value[-1][1], text) if mapping.value else mapping.end_mark.index - 1
        return f"{text[:end]}{', ' * bool(mapping.value)}{one_line(_set(None, path, value))[1:-1]}{text[end:]}"
    end = _line_end(text, _end_of(mapping, text))
    return f"{text[:end]}\n{_block(path, value, mapping.value[0][0].start_mark.column)}{text[end + 1 :]}"


def _block(path: Sequence[str], value: Any, indent: int) -> str:
    keys = [f"{' ' * (indent + 2 * depth)}{one_line(key)}:" for depth, key in enumerate(path)]
    return "\n".join(keys) + f" {one_line(value)}\n"


def _end_of(node: yaml.Node, text: str) -> int:
    """Of its last character. A block's own end mark lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return max(_end_of(each, text) for each in (last if isinstance(last, tuple) else [last]))
    end = int(node.end_mark.index)
    return len(text[:end].rstrip("\n ")) if getattr(node, "style", None) in ("|", ">") else end


def _line_end(text: str, index: int) -> int:
    return found if (found := text.find("\n", index)) >= 0 else len(text)
