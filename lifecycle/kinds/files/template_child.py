"""The process that renders templates. The kernel ends it at its limits, also in the middle of one operation.

It reads pickled messages: first the site's facts and the limits, then requests. To a request without nodes it sends
what the template reads. To any other it sends a list of pieces for each node. An error is a dict, and ends the answer.
A piece is a text, or the position of an equal piece in the list before.
"""

import contextlib
import gc
import itertools
import pickle
import resource
import signal
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

from jinja2 import StrictUndefined, Template, Undefined
from jinja2.defaults import DEFAULT_NAMESPACE
from jinja2.filters import do_default
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lifecycle.kinds.files.template_reuse import DICT_ATTRIBUTES, Reads, Reuse, declare_filter_arguments, reads_of

_LONGEST_MESSAGE = 300
_SHORTEST_SHARED_PIECE = 1024


class NoValueError(Exception):
    """A template used a value that is None. It is not a ValueError, which Jinja's `int` filter turns into 0."""


class _NoValue:
    """Replaces None in templates. It can be tested and compared, but not printed."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __bool__(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return _is_none(other)

    def __hash__(self) -> int:
        return hash(None)

    def _refuse(self, *_: object) -> NoReturn:
        raise NoValueError(f"{self._name} has no value")

    __str__ = __repr__ = __format__ = __int__ = __float__ = __iter__ = _refuse


class _False(str):
    """A text that is false. YAML scalars stay text, but `{% if vars.flag %}` must not take `false` for true."""

    def __bool__(self) -> bool:
        return False


class _Undefined(StrictUndefined):
    """An undefined value that also fails when it is printed inside a list."""

    __repr__ = StrictUndefined._fail_with_undefined_error


def _is_none(value: object) -> bool:
    return value is None or isinstance(value, _NoValue)


def _for_templates(value: Any, name: str, *, has_flags: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _for_templates(value, f"{name}.{key}", has_flags=has_flags) for key, value in value.items()}
    if isinstance(value, list):
        return [_for_templates(item, f"{name}[{index}]", has_flags=has_flags) for index, item in enumerate(value)]
    if value is None:
        return _NoValue(name)
    return _False(value) if has_flags and value.lower() in ("false", "no", "off", "0") else value


def _printed(value: object) -> object:
    if value is None:
        raise NoValueError("an expression has no value")
    return value


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return do_default(Undefined() if _is_none(value) else value, default_value, boolean)


def _as_json(value: object) -> None:
    if not _is_none(value):
        raise TypeError(f"{value!r} cannot be written as JSON")


class _Environment(ImmutableSandboxedEnvironment):
    def __init__(self, newline: Any) -> None:
        # trim_blocks is Ansible's default, and so what people's templates expect.
        super().__init__(
            undefined=_Undefined,
            keep_trailing_newline=True,
            trim_blocks=True,
            newline_sequence=newline,
            finalize=_printed,
        )
        self.tests["none"] = _is_none
        self.filters["default"] = self.filters["d"] = _default
        self.policies["json.dumps_kwargs"] = {"sort_keys": True, "default": _as_json}

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Returns what Jinja would, but faster: Jinja raises and catches an exception for each `node.name`."""
        if type(obj) is dict and attribute in obj and attribute not in DICT_ATTRIBUTES:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        result = super().call(context, function, *arguments, **named)
        return _NoValue(f"{getattr(function, '__name__', 'a call')}()") if result is None else result


class _Compiled(NamedTuple):
    template: Template
    reads: Reads
    reuses_parts: bool


def _line_of(error: Exception) -> int:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
    return getattr(error, "lineno", None) or (frames[-1].lineno if frames else None) or 1


def _failure(error: Exception, template: Template | None, variables: dict[str, Any]) -> dict[str, Any]:
    """Returns the error to report. A message can reveal a secret, so it comes from a second try without them."""
    line, kind = _line_of(error), type(error)
    if kind is MemoryError:
        return {"line": line, "limit": "memory"}
    message = str(error)
    if template and variables["secrets"]:
        message = f"fails with the real values of its secrets ({kind.__name__}); the message could give one away"
        try:
            template.render(variables, secrets=dict.fromkeys(variables["secrets"], "(secret)"))
        except Exception as again:
            if (_line_of(again), type(again)) == (line, kind):
                message = str(again)
    return {"line": line, "message": message[:_LONGEST_MESSAGE], "has_no_value": kind is NoValueError}


class _Renderer:
    def __init__(self, facts: dict[str, Any], limits: dict[str, int]) -> None:
        self._site = site = _for_templates(facts, "site")
        self._limits = limits
        constants = [site, site["nodes"], *site["nodes"].values(), site["groups"], *site["groups"].values()]
        plain_types = (str, _False, int, float, bool, type(None), _NoValue)
        self._reuse = Reuse([*constants, *DEFAULT_NAMESPACE.values()], plain_types)
        self._compiled: dict[str, _Compiled] = {}
        self._last_sent: dict[str, int] = {}

    def answers(self, request: dict[str, Any]) -> Iterator[Any]:
        # Processor time, so that a busy machine fails no template.
        signal.setitimer(signal.ITIMER_PROF, self._limits["seconds"])
        try:
            compiled = self._compile(request["text"])
        except Exception as error:  # Jinja evaluates constant expressions.
            yield _failure(error, None, {})
            return
        if "nodes" in request:
            yield from self._texts(compiled, request)
        else:
            yield [compiled.reads.get(name, frozenset()) for name in ("node", "vars")]

    def _compile(self, text: str) -> _Compiled:
        if text not in self._compiled:
            environment = _Environment("\r\n" if "\r\n" in text else "\n")
            tree = environment.parse(text)
            declare_filter_arguments(tree)
            reads = reads_of(tree.body)
            reuses_parts = self._reuse.rewrite(tree, environment)
            template = environment.from_string(tree)
            template.globals = dict(template.globals)  # It is copied for each node, which is slow for a ChainMap.
            self._compiled[text] = _Compiled(template, reads, reuses_parts)
        return self._compiled[text]

    def _texts(self, compiled: _Compiled, request: dict[str, Any]) -> Iterator[Any]:
        own = _for_templates(request["vars"], "vars", has_flags=True)
        variables, began = {"site": self._site, "vars": own, "secrets": request["secrets"]}, time.process_time()
        template, limits = compiled.template, self._limits
        for node in request["nodes"]:
            variables["node"] = self._site["nodes"][node]
            signal.setitimer(signal.ITIMER_PROF, limits["seconds"])
            try:
                chunks = list(template.generate(variables))
                text = "".join(chunks)
                size = len(text if text.isascii() else text.encode())
            except UnicodeEncodeError:
                yield {
                    "message": "the content is not valid Unicode",
                    "advice": "Put binary content in a file, and use `source`.",
                }
                return
            except Exception as error:  # A template can raise whatever its expressions do.
                yield _failure(error, template, variables)
                return
            if size > limits["size"]:
                yield {"limit": "size"}
                return
            if time.process_time() - began > limits["seconds_in_all"]:
                yield {"limit": "seconds_in_all"}
                return
            yield _pieces(chunks if compiled.reuses_parts else [text], self._last_sent)


def _pieces(chunks: Iterable[str], last_sent: dict[str, int]) -> list[str | int]:
    """Joins the short chunks, and replaces a long one that is among `last_sent` by its position there."""
    pieces: list[str] = []
    for is_long, run in itertools.groupby(chunks, lambda chunk: len(chunk) >= _SHORTEST_SHARED_PIECE):
        alike = list(run)
        pieces += alike if is_long else ["".join(alike)]
    answer = [last_sent.get(piece, piece) for piece in pieces]
    last_sent.clear()
    last_sent.update(zip(pieces, itertools.count()))
    return answer


def main() -> None:
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    facts, limits = pickle.load(sys.stdin.buffer)
    renderer = _Renderer(facts, limits)
    gc.freeze()
    with contextlib.suppress(ValueError):  # A lower limit holds already, or the system has none.
        resource.setrlimit(resource.RLIMIT_AS, (limits["memory"],) * 2)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        for answer in renderer.answers(pickle.load(sys.stdin.buffer)):
            sys.stdout.buffer.write(pickle.dumps(answer))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
