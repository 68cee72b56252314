"""Works out the commands that apply a document, in an order that a switch accepts."""

import re
from collections.abc import Iterable, Iterator

from hier_config import HConfig, HConfigChild
from hier_config.platforms.driver_base import HConfigDriverBase, HConfigDriverRules

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Document
from lifecycle.stages.fabric.vendor_config import vlans
from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.parts import Part, Section
from lifecycle.stages.fabric.vendor_config.resources import part_of
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree, copied, walk


class _Rules(HConfigDriverBase):
    """Gives hier-config the dialect's rules.

    Its own take `send-community extended` for a new value of `send-community`.
    """

    def __init__(self, dialect: Dialect) -> None:
        super().__init__()
        self._dialect = dialect

    @staticmethod
    def _instantiate_rules() -> HConfigDriverRules:
        return HConfigDriverRules()

    def idempotent_for(self, config: HConfigChild, other_children: Iterable[HConfigChild]) -> HConfigChild | None:
        path = tuple(config.parent.path())
        old = self._dialect.meaning(path, config.text)
        rivals = (other for other in other_children if self._dialect.meaning(path, other.text).name == old.name)
        return next(rivals, None) if old.setting.replaces else None

    def negate_with(self, config: HConfigChild) -> str | None:
        return self._dialect.undo(tuple(config.parent.path()), config.text)


def applied(dialect: Dialect, running: Tree, document: Document) -> Tree:
    """Returns the config as it should be after the document is applied. Raises TargetError if it cannot be."""
    parts = list(map(part_of, document.values()))
    if why := next(filter(None, (part.obstacle(dialect, running) for part in parts)), None):
        raise TargetError(why)
    return with_parts(dialect, running, parts)


def with_parts(dialect: Dialect, running: Tree, parts: Iterable[Part]) -> Tree:
    """Returns a copy of the config with the parts written into it."""
    target = copied(running)
    for part in sorted(parts, key=lambda part: not isinstance(part, Section)):
        part.write(dialect, target)
    dialect.fill(target)
    target = vlans.normalised(target)
    vlans.drop_defaults(target)
    return target


def without_addresses(config: Tree, ports: Iterable[str]) -> Tree:
    """Returns the config once these sections have lost their IPv4 addresses."""
    return config | {
        port: {line: under for line, under in config[port].items() if not re.match(r"ip address \d", line)}
        for port in ports
    }


def commands(dialect: Dialect, running: Tree, target: Tree) -> list[str]:
    """Returns the commands that turn one config into the other: indented, with an `exit` for each mode entered."""
    before = {line: copied(under) for line, under in running.items() if target.get(line) != under}
    after = {line: under for line, under in target.items() if running.get(line) != under}
    if touched := next((line for line in (*before, *after) if dialect.is_protected(line)), None):
        raise TargetError(f"`{dialect.quoted(touched)}` is not ours to change")
    renamed = _follow_headers(dialect, before, after)
    for header in before.keys() & after.keys():
        _forget_what_is_reset(dialect, header, before, after)
    rules = _Rules(dialect)
    delta = _loaded(HConfig(rules), before).config_to_get_to(_loaded(HConfig(rules), after))
    for header in renamed:
        if header not in delta.children:
            delta.add_child(header)
    return list(_in_order(dialect, delta, (), before, after))


def _loaded(config: HConfig, tree: Tree) -> HConfig:
    for path, line, _ in walk(tree):
        config.add_children_deep((*path, line))
    return config


def _follow_headers(dialect: Dialect, before: Tree, after: Tree) -> list[str]:
    """Moves the lines of a section whose header is replaced under the new header. Returns the new headers."""
    renamed = []
    for old in [line for line, under in before.items() if under and line not in after]:
        meaning = dialect.meaning((), old)
        if meaning.setting.replaces and (new := dialect.find((), after, meaning.name)):
            before[new] = before.pop(old)
            renamed.append(new)
    return renamed


def _forget_what_is_reset(dialect: Dialect, header: str, before: Tree, after: Tree) -> None:
    """Drops from `before` the lines that the switch wipes during the change, so that they are sent again."""
    old, new = before[header], after[header]
    changing = [dialect.meaning((header,), line).setting for line in old.keys() ^ new.keys()]
    if orders := [setting.order for setting in changing if setting.resets]:
        defaults: Tree = {}
        dialect.fill({header: defaults})
        for line in (old.keys() & new.keys()) - defaults.keys():
            if dialect.meaning((header,), line).setting.order > min(orders):
                del old[line]
    # To undo these first would, for a moment, let all VLANs onto a trunk.
    for command in new.keys() - old.keys():
        for line in dialect.dropped_by((header,), old, None, command):
            del old[line]


def _in_order(dialect: Dialect, delta: HConfig | HConfigChild, path: Path, old: Tree, new: Tree) -> Iterator[str]:
    """Yields the commands in `delta`, in the order in which they must be sent."""
    undone = {dialect.undo(path, line): (place, line) for place, line in enumerate(old) if line not in new}

    def order(line: str) -> int:
        return dialect.meaning(path, line).setting.order if path else dialect.rank(line)

    def turn(child: HConfigChild) -> tuple[int, int, int]:
        if child.text in new:
            here = (*path, child.text)
            growth = _share(dialect, here, new[child.text]) - _share(dialect, here, old.get(child.text, {}))
            return 1, order(child.text), min(growth, 0)
        place, line = undone[child.text]
        meaning = dialect.meaning(path, line)
        if not path and dialect.find(path, new, meaning.name):
            return 1, order(line), -1_000_000  # Just before its successor.
        is_late = (not path or meaning.setting.undo_last) and not dialect.find(path, new, meaning.name)
        return 2 if is_late else 0, -order(line), -place

    margin = dialect.indent * len(path)
    for child in sorted({child.text: child for child in delta.children}.values(), key=turn):
        yield margin + child.text
        if child.text in new and (child.children or new[child.text] or re.match(dialect.opens, child.text)):
            yield from _in_order(dialect, child, (*path, child.text), old.get(child.text, {}), new[child.text])
            yield f"{margin}{dialect.indent}exit"


def _share(dialect: Dialect, path: Path, section: Tree) -> int:
    meanings = (dialect.meaning(path, line) for line in section)
    return sum(int(meaning.values["value"]) for meaning in meanings if meaning.setting.is_share)
