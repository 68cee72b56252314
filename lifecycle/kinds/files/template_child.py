"""The process that renders templates. The kernel ends it at its limits, also in the middle of one operation.

It is run by its path, and imports only Jinja. It reads pickled messages: first the site's facts and the limits,
then requests. To a request it sends a text for each node, one `(text,)` for all of them, or an error as a dict.
"""

import contextlib
import functools
import gc
import pickle
import resource
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Template, Undefined, meta
from jinja2.filters import do_default
from jinja2.sandbox import ImmutableSandboxedEnvironment

_LONGEST_MESSAGE = 300
_DICT_ATTRIBUTES = frozenset(dir(dict))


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
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        result = super().call(context, function, *arguments, **named)
        return _NoValue(f"{getattr(function, '__name__', 'a call')}()") if result is None else result


@functools.cache
def _compile(text: str) -> tuple[Template, bool]:
    """Returns the template, and whether it reads `node`."""
    environment = _Environment("\r\n" if "\r\n" in text else "\n")
    tree = environment.parse(text)
    template = environment.from_string(tree)
    template.globals = dict(template.globals)  # It is copied for each node, which is slow for a ChainMap.
    return template, "node" in meta.find_undeclared_variables(tree)


def _line_of(error: Exception) -> int:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
    return getattr(error, "lineno", None) or (frames[-1].lineno if frames else None) or 1


def _failure(error: Exception, text: str, variables: dict[str, Any]) -> dict[str, Any]:
    """Returns the error to report. A message can reveal a secret, so it comes from a second try without them."""
    line, kind = _line_of(error), type(error)
    if kind is MemoryError:
        return {"line": line, "limit": "memory"}
    message = str(error)
    if variables["secrets"]:
        message = f"fails with the real values of its secrets ({kind.__name__}); the message could give one away"
        try:
            _compile(text)[0].render(variables, secrets=dict.fromkeys(variables["secrets"], "(secret)"))
        except Exception as again:
            if (_line_of(again), type(again)) == (line, kind):
                message = str(again)
    return {"line": line, "message": message[:_LONGEST_MESSAGE], "has_no_value": kind is NoValueError}


def _answers(request: dict[str, Any], site: dict[str, Any], limits: dict[str, int]) -> Iterator[Any]:
    own = _for_templates(request["vars"], "vars", has_flags=True)
    variables, began = {"site": site, "vars": own, "secrets": request["secrets"]}, time.process_time()
    for node in request["nodes"]:
        variables["node"] = site["nodes"][node]
        # Processor time, so that a busy machine fails no template.
        signal.setitimer(signal.ITIMER_PROF, limits["seconds"])
        try:
            template, reads_node = _compile(request["text"])
            text = template.render(variables)
        except Exception as error:  # A template can raise whatever its expressions do.
            yield _failure(error, request["text"], variables)
            return
        if len(text) > limits["size"]:
            yield {"limit": "size"}
            return
        if not reads_node:
            yield (text,)
            return
        if time.process_time() - began > limits["seconds_in_all"]:
            yield {"limit": "seconds_in_all"}
            return
        yield text


def main() -> None:
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    facts, limits = pickle.load(sys.stdin.buffer)
    site = _for_templates(facts, "site")
    gc.freeze()
    with contextlib.suppress(ValueError):  # A lower limit holds already, or the system has none.
        resource.setrlimit(resource.RLIMIT_AS, (limits["memory"],) * 2)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        for answer in _answers(pickle.load(sys.stdin.buffer), site, limits):
            sys.stdout.buffer.write(pickle.dumps(answer))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
