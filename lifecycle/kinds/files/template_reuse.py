"""Finds what a template can read, and makes each of its loops run once for the same values.

A sandboxed template changes nothing outside itself, so the text of a part depends only on the values that it reads.
That makes an /etc/hosts with the node's own name on top as cheap as one without.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from jinja2 import Environment, Undefined, nodes

Reads = dict[str, frozenset[str] | None]
"""The keys that are read of each variable. None means that all of it may be."""

DICT_ATTRIBUTES = frozenset(dir(dict))
# These mean something else in the call block that a part is put into.
_NAMES_OF_MACROS = ("caller", "kwargs", "varargs")
_MOST_KEPT_CHARACTERS = 2**24


def declare_filter_arguments(tree: nodes.Template) -> None:
    """Mends `{% set x | f(name) %}`, which Jinja compiles only if `name` happens to be used around it or in it."""
    for block in list(tree.find_all(nodes.AssignBlock)):
        for use in block.filter.find_all(nodes.Name) if block.filter else ():
            mention = nodes.ExprStmt(nodes.Name(use.name, "load"))
            block.body.append(mention.set_lineno(use.lineno).set_environment(tree.environment))  # type: ignore[arg-type]


def reads_of(statements: list[nodes.Node]) -> Reads:
    """Returns what the statements may read of the variables around them.

    Every use of a name counts, unless the statements are sure to have set it by then. Jinja's own analysis will not do:
    it leaves out a name that an inner scope reads before the outer one sets it, and so takes from further out.
    """
    used: dict[str, set[str | None]] = {}
    for name, key in _uses(statements, frozenset()):
        used.setdefault(name, set()).add(key)
    return {name: None if None in keys else frozenset(map(str, keys)) for name, keys in used.items()}


def _uses(siblings: Iterable[nodes.Node], own: frozenset[str]) -> Iterator[tuple[str, str | None]]:
    """Yields each use of a name that is not among `own`, with the key that is read of it if there is just one."""
    for node in siblings:
        if isinstance(node, nodes.Getattr | nodes.Getitem) and isinstance(node.node, nodes.Name):
            if node.node.name not in own:
                yield node.node.name, _constant_key(node)
            yield from _uses(node.iter_child_nodes(exclude=("node",)), own)
        elif isinstance(node, nodes.NSRef) or (isinstance(node, nodes.Name) and node.ctx == "load"):
            if node.name not in own:
                yield node.name, None
        else:
            # Field by field, since what one branch sets is not set in the next.
            for field in node.fields:
                yield from _uses(node.iter_child_nodes(only=(field,)), _own_in(node, field, own))
        if isinstance(node, nodes.Assign | nodes.AssignBlock):
            own |= _names([node.target])


def _own_in(node: nodes.Node, field: str, own: frozenset[str]) -> frozenset[str]:
    match node, field:
        case nodes.Block(), _:
            return frozenset()
        case nodes.For(target=target), "body" | "test":
            return own | _names([target])
        case nodes.With(targets=targets) | nodes.Macro(args=targets) | nodes.CallBlock(args=targets), "body":
            return own | _names(targets)
    return own


def _names(targets: Iterable[nodes.Node]) -> set[str]:
    found = (each for target in targets for each in (target, *target.find_all(nodes.Name)))
    return {each.name for each in found if isinstance(each, nodes.Name)}


def _constant_key(lookup: nodes.Getattr | nodes.Getitem) -> str | None:
    """Returns `a` for `x.a` and `x["a"]`, unless that may be a method such as `items`."""
    if isinstance(lookup, nodes.Getattr):
        key: object = lookup.attr
    else:
        key = lookup.arg.value if isinstance(lookup.arg, nodes.Const) else None
    return key if isinstance(key, str) and key not in DICT_ATTRIBUTES else None


class Reuse:
    """Keeps the text of templates' parts, by the values that they read."""

    def __init__(self, constants: Iterable[object], plain_types: Collection[type]) -> None:
        """`constants` stay alive and unchanged. Two values of one of `plain_types` act alike if they are equal."""
        self._constants, self._plain_types = set(map(id, constants)), plain_types
        self._parts: list[list[frozenset[str] | None]] = []
        self._texts: dict[bytes, str] = {}
        self._size = 0

    def rewrite(self, tree: nodes.Template, environment: Environment) -> bool:
        """Puts the outermost loops, and filters over the site, into call blocks. Returns whether there were any."""
        known = len(self._parts)
        environment.extend(render_once=self._render_once)
        if not tree.find(nodes.Block):  # `self.name()` runs a block, which reads what the call does not show.
            tree.body = list(self._rewritten(tree.body, environment))
        return len(self._parts) > known

    def _render_once(self, part: int, *values: Any, caller: Callable[[], str]) -> str:
        try:
            read = [
                {key: value[key] for key in keys if key in value} if keys and type(value) is dict else value
                for value, keys in zip(values, self._parts[part], strict=True)
            ]
            key = hashlib.sha256(ascii((part, self._described(read))).encode()).digest()
        except (_ChangeableError, RecursionError, ValueError):  # Python refuses to print a huge integer.
            return caller()
        if key not in self._texts:
            if self._size > _MOST_KEPT_CHARACTERS:
                self._texts, self._size = {}, 0
            self._texts[key] = caller()
            self._size += len(key) + len(self._texts[key])
        return self._texts[key]

    def _described(self, value: Any) -> object:
        kind = type(value)
        if id(value) in self._constants:
            return id(value)
        if kind in self._plain_types:
            return kind.__name__, value if isinstance(value, str | int | float) else None
        if kind in (list, tuple, dict):
            return kind.__name__, [self._described(item) for item in (value.items() if kind is dict else value)]
        if isinstance(value, Undefined):
            return kind.__name__
        raise _ChangeableError

    def _rewritten(self, statements: list[nodes.Node], environment: Environment) -> Iterator[nodes.Node]:
        for statement in statements:
            if isinstance(statement, nodes.If):
                for branch in (statement, *statement.elif_):
                    branch.body = list(self._rewritten(branch.body, environment))
                statement.else_ = list(self._rewritten(statement.else_, environment))
                yield statement
            elif isinstance(statement, nodes.For):
                yield self._as_call(statement, environment)
            elif isinstance(statement, nodes.Output) and _filters_the_site(statement):
                for expression in statement.nodes:
                    output = nodes.Output([expression], lineno=expression.lineno, environment=environment)
                    yield self._as_call(output, environment) if _filters_the_site(output) else output
            else:
                yield statement

    def _as_call(self, statement: nodes.Node, environment: Environment) -> nodes.Node:
        if any(use.name in _NAMES_OF_MACROS for use in statement.find_all(nodes.Name)):
            return statement
        reads = reads_of([statement])
        of_node = reads.get("node", frozenset())
        if of_node is None or not of_node.isdisjoint(("name", "address")):
            return statement  # No other node would read the same.
        arguments = [nodes.Const(len(self._parts)), *(nodes.Name(name, "load") for name in reads)]
        self._parts.append(list(reads.values()))
        call = nodes.Call(nodes.EnvironmentAttribute("render_once"), arguments, [], None, None)
        return nodes.CallBlock(call, [], [], [statement]).set_lineno(statement.lineno).set_environment(environment)


class _ChangeableError(Exception):
    """A part reads a value that has a state or hides what it reads, such as a namespace, an iterator or a macro."""


def _filters_the_site(output: nodes.Output) -> bool:
    return bool(output.find(nodes.Filter)) and any(use.name == "site" for use in output.find_all(nodes.Name))
