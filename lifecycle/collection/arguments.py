"""Turns a task's arguments into what day2.yaml's reader would have given: mappings, lists and text.

Ansible reads YAML 1.1, in which 0644 is 420, 550.90 is 550.9 and `off` is false. So such a value is looked up where it
was typed. If that fails, it is refused where text is needed, and a whole number anywhere, since it may be octal.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lifecycle.collection.spelling import SpellingLostError, Spellings, is_spelling_of
from lifecycle.errors import LifecycleError
from lifecycle.site.diagnostics import Place, SiteError
from lifecycle.site.yaml_source import read_source


class Arguments:
    def __init__(
        self, given: Mapping[str, Any], action: str, place: Place, render: Callable[[Any], Any], spellings: Spellings
    ) -> None:
        """`action` is the task's key that has the arguments, and `place` is the line on which the task starts.

        `render` evaluates a template. Ansible has done that for the values, and not for the keys.
        """
        self._action, self._place, self._render, self._spellings = action, place, render, spellings
        self.not_text: list[str] = []
        """The paths of the values whose spelling is not known."""
        self.has_lost_number = False
        """Whether one of them is a whole number, which the models would take for what was typed."""
        self.data: dict[str, Any] = self._plain(given, ())

    def _plain(self, value: Any, path: tuple[str | int, ...]) -> Any:
        if value is None or isinstance(value, str):
            return value if value is None else str(value)
        if isinstance(value, Mapping):
            plain = dict(self._entry(key, inner, path) for key, inner in value.items())
            if len(plain) < len(value):
                raise LifecycleError(f"two keys under {' > '.join(map(str, path))} come to the same text. Keep one.")
            return plain
        if isinstance(value, list | tuple):
            return [self._plain(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, bool):  # Ansible cannot tag it with its origin, so only the task itself can tell.
            typed = _at(self._as_typed, path)
            if isinstance(typed, str) and is_spelling_of(value, typed):
                return typed
        return self._spelled(value, path)

    def _entry(self, key: Any, value: Any, path: tuple[str | int, ...]) -> tuple[Any, Any]:
        name = self._render(key) if isinstance(key, str) else key
        name = str(name) if isinstance(name, str) else self._spelled(name, (*path, str(name)))
        return name, self._plain(value, (*path, str(key) if isinstance(key, str) else name))

    def _spelled(self, value: Any, path: tuple[str | int, ...]) -> Any:
        is_whole = isinstance(value, int) and not isinstance(value, bool)
        try:
            if typed := self._spellings.of(value):
                return typed
            if is_whole and path[-1] != "mode":
                return str(value)
        except SpellingLostError:
            self.has_lost_number |= is_whole
        self.not_text.append(" > ".join(map(str, path)))
        return value

    @functools.cached_property
    def _as_typed(self) -> Any:
        """The arguments as the task's file spells them, or None if they cannot be told from another task's."""
        try:
            source = read_source(Path(self._place.file), self._place.file)
        except SiteError:
            return None
        on_the_line = (_at(source.data, path) for path, line in source.lines.items() if line == self._place.line)
        tasks = [task for task in on_the_line if isinstance(task, dict) and self._action in task]
        return tasks[0][self._action] if len(tasks) == 1 else None


def _at(data: Any, path: tuple[str | int, ...]) -> Any:
    with contextlib.suppress(LookupError, TypeError):
        return functools.reduce(operator.getitem, path, data)
    return None
