"""Parses YAML within limits, and explains syntax errors without quoting the text, which may hold a secret."""

import re
from dataclasses import dataclass

import yaml

from lifecycle.site.diagnostics import ProblemError

MAX_DEPTH = 50
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 256 * 2**20

_SEARCHED_CHARACTERS = 120
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_NO_BREAK_SPACE = re.compile(r"^ *[\w/.\[\]-]*:?\xa0")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_RANGE_IN_BRACKETS = re.compile(r"[{\[].*[\w./:-]\[[\d:a-f]|^[^{\[]*[\w.]\[\d[^\]]*\].*[,}]\s*$")


class YamlError(ProblemError):
    def __init__(self, line: int, cause: str, suggestion: str) -> None:
        super().__init__(cause, suggestion)
        self.line = line


def compose(text: str) -> yaml.Node | None:
    """Returns the file's only document, or None if it is empty. Raises YamlError."""
    documents = compose_all(text)
    if len(documents) > 1:
        line = documents[1].start_mark.line + 1
        raise YamlError(line, "a second YAML document starts here", "Remove the `---` above, and merge the two.")
    return documents[0] if documents else None


def compose_all(text: str) -> list[yaml.Node]:
    """Returns all documents except empty ones, which a stray `---` creates. Raises YamlError."""
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise YamlError(line, "holds a control character", "Remove it, or write it as an escape in double quotes.")
    try:
        _check_limits(text)
        return [node for node in yaml.compose_all(text, Loader=_Loader) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text.splitlines()) from None


@dataclass
class _Extent:
    """The size of a value with its aliases expanded."""

    values: int = 1
    characters: int = 0
    depth: int = 0


def _check_limits(text: str) -> None:
    # This reads events, so that no alias is expanded. Composing deep input would also overflow libyaml's stack.
    anchors: dict[str | None, _Extent] = {}
    parents = [_Extent()]
    for event in yaml.parse(text, Loader=_Loader):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.ScalarEvent):
            extent = anchors[event.anchor] = _Extent(characters=len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise YamlError(line, "this alias has no anchor above it", "Quote a value that starts with '*'.")
            extent = anchors[event.anchor]
            if any(extent is parent for parent in parents):
                raise YamlError(line, "this alias is inside its own anchor", "Point it at something else.")
        elif isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = _Extent()
            parents.append(anchors[event.anchor])
            extent = _Extent(values=0)
        elif isinstance(event, yaml.CollectionEndEvent):
            extent = parents.pop()
        else:
            continue
        parent = parents[-1]
        parent.values += extent.values
        parent.characters += extent.characters
        parent.depth = max(parent.depth, extent.depth + 1)
        if len(parents) - 1 + extent.depth > MAX_DEPTH:
            raise _too_deep(line)
        if parent.values > MAX_VALUES or parent.characters > MAX_CHARACTERS:
            cause = f"expands to more than {MAX_VALUES:,} values or {MAX_CHARACTERS >> 20} MiB of text"
            raise YamlError(line, cause, "Use ranges and groups, and fewer nested aliases.")


def _too_deep(line: int) -> YamlError:
    return YamlError(line, f"is nested more than {MAX_DEPTH} levels deep", "Flatten it.")


def _explain(error: yaml.MarkedYAMLError, lines: list[str]) -> YamlError:
    context, problem = error.context or "", error.problem or ""
    noticed = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    opened = min(error.context_mark.line + 1, len(lines)) if error.context_mark else noticed
    # Only the stretch around the error is searched, which also bounds the work on a very long line.
    column = error.problem_mark.column if error.problem_mark else 0
    text = lines[noticed - 1][max(0, column - _SEARCHED_CHARACTERS) : column + _SEARCHED_CHARACTERS]
    if "depth" in problem or "depth" in context:  # Some builds of libyaml have a limit of their own.
        return _too_deep(noticed)
    if text.startswith("```"):
        return YamlError(noticed, "this line is a Markdown code fence", "Remove it, and the one that closes it.")
    first = 1 if "document start" in problem else max(1, min(opened, noticed - 1))
    for line in range(first, noticed + 1):
        if _NO_BREAK_SPACE.search(lines[line - 1]):
            return YamlError(line, "this line has a no-break space, as text from web pages can", "Retype the space.")
    if "quoted scalar" in context and "escape" not in problem and "hex" not in problem:
        return YamlError(opened, "a quote opens here and is never closed", "Close it.")
    if "quoted scalar" in context:
        return YamlError(noticed, "a backslash starts no valid escape", "Use single quotes, or double the backslash.")
    if "simple key" in context:
        return YamlError(opened, "this line is not `key: value`", "Put a colon and a space after the key.")
    if re.match(r" *\t", text):
        return YamlError(noticed, "this line is indented with a tab", "Indent with spaces.")
    if "flow" in context and _RANGE_IN_BRACKETS.search(_QUOTED.sub("", text)):
        cause = "a range or IPv6 address inside { } or [ ] needs quotes"
        return YamlError(noticed, cause, 'Write it like {address: "10.0.0.[11-14]"}.')
    if "flow" in context and opened != noticed:
        cause = f"the bracket that opens here is not closed, or a comma is missing, by line {noticed}"
        return YamlError(opened, cause, "Close it, and put commas between its entries.")
    if "anchor" in context and "duplicate" in context:
        return YamlError(noticed, f"this anchor is repeated (first on line {opened})", "Give each its own name.")
    # Only the parser that is written in Python quotes what it found.
    detail = re.sub(r"(found( \w+)*|got) '.*", r"\1 something else", ", ".join(filter(None, (context, problem))))
    suggestion = "Line up the indentation, close brackets and quotes, and quote values that hold [ { : # @ % or `."
    return YamlError(noticed, f"is not valid YAML: {detail}", suggestion)
