"""Runs a pydantic model over a YAML source, and saves what is valid for the checks that follow."""

import copy
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from lifecycle.site.diagnostics import closest
from lifecycle.site.wording import explain, explain_unknown_key
from lifecycle.site.yaml_source import KeyPath, Source

ModelT = TypeVar("ModelT", bound=BaseModel)
_SURELY_MEANT = 0.8


def validate_source(source: Source, model: type[ModelT], context: object = None) -> ModelT | None:
    """Report every error in `source`, and return the part that is valid, or None if nothing is.

    What had to go is in `source.left_out`. `context` reaches the model's validators.
    """
    data = {} if source.data is None else copy.deepcopy(source.data)
    removed: set[KeyPath] = set()
    while True:
        try:
            config = model.model_validate(data, context=context)
        except ValidationError as failure:
            if not _Repair(source, model, data, removed).run(failure.errors(include_url=False)):
                return None
        else:
            _check_keys(source, model, data, config, ())
            return config


class _Repair:
    """One round of reporting errors and taking their causes out of `data`."""

    def __init__(self, source: Source, model: type[BaseModel], data: Any, removed: set[KeyPath]) -> None:
        self._source = source
        self._removed = removed
        self._model = model
        self._data = data
        # An error at one of these is reported already, or comes from an earlier round's repairs.
        self._explained = source.unreadable | {path[:length] for path in removed for length in range(len(path) + 1)}

    def run(self, errors: list[ErrorDetails]) -> bool:
        """Whether another round can get further."""
        # Unknown keys go first: a key that seems missing is often there, misspelt.
        mended = [self._mend_key(each["loc"], each["input"]) for each in errors if each["type"] == "extra_forbidden"]
        if any(mended):
            return True
        paths = [each["loc"][:-1] if each["loc"][-1:] == ("[key]",) else each["loc"] for each in errors]
        for error, path in zip(errors, paths, strict=True):
            hidden = error["type"] == "missing" and path[:-1] in self._source.unreadable
            if error["type"] != "extra_forbidden" and path not in self._explained and not hidden:
                self._source.report(path, *explain(error, path))
        doomed = {self._removable(path) for path in paths}
        self._removed |= doomed
        self._source.left_out |= doomed
        for path in sorted(doomed - {()}, key=len, reverse=True):
            del self._at(path[:-1])[path[-1]]
        return () not in doomed

    def _mend_key(self, path: KeyPath, value: object) -> bool:
        """Reads a misspelt key as the one that was meant, and drops any other."""
        parent, key, known = self._at(path[:-1]), str(path[-1]), self._known_beside(path)
        self._source.report(path, *explain_unknown_key(path, value, known))
        if not isinstance(parent, dict) or key not in parent:
            return False
        del parent[key]
        meant = closest(key, known, _SURELY_MEANT)
        if meant and meant not in parent and value is not None:
            parent[meant] = value
            self._source.alias(path, meant, value)
        elif meant := closest(key.replace("=", ":").partition(":")[0], known):
            self._source.left_out.add((*path[:-1], meant))
            if meant not in parent:
                self._removed.add((*path[:-1], meant))
        return True

    def _known_beside(self, path: KeyPath) -> list[str]:
        return [key for each in _types_at(self._model, path[:-1]) for key in getattr(each, "model_fields", ())]

    def _at(self, path: KeyPath) -> Any:
        value = self._data
        for part in path:
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def _removable(self, path: KeyPath) -> KeyPath:
        """The innermost entry of a mapping that holds `path`."""
        while path and not (isinstance(parent := self._at(path[:-1]), dict) and path[-1] in parent):
            path = path[:-1]
        return path


def _check_keys(source: Source, model: type[BaseModel], raw: Any, valid: Any, path: KeyPath) -> None:
    """Finds keys that the model rewrites, as it does chrony.service to chrony, and reports any that become equal."""
    if isinstance(valid, RootModel):
        valid = valid.root
    if not isinstance(raw, dict) or not isinstance(valid, BaseModel | dict):
        return
    if isinstance(valid, dict) and raw.keys() != valid.keys():
        for mapping in _types_at(model, path):
            if typing.get_origin(mapping) is dict:
                _check_rewritten(source, TypeAdapter(typing.get_args(mapping)[0]), raw, path)
    for key, value in raw.items():
        inner = valid.get(key) if isinstance(valid, dict) else getattr(valid, key, None)
        _check_keys(source, model, value, inner, (*path, key))


def _check_rewritten(source: Source, key_type: TypeAdapter[str], raw: dict[str, Any], path: KeyPath) -> None:
    spellings: dict[str, str] = {}
    for key, value in raw.items():
        meaning = key_type.validate_python(key)
        source.alias((*path, key), meaning, value)
        if (first := spellings.setdefault(meaning, key)) != key:
            cause = f"the key {key!r} means the same as {first!r} on line {source.place(*path, first).line}"
            source.report((*path, key), cause, "Merge the two.")
            source.left_out.add((*path, meaning))


def _types_at(annotation: Any, path: KeyPath) -> Iterator[Any]:
    """The models and collections that may stand at `path`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, RootModel):
        yield from _types_at(annotation.model_fields["root"].annotation, path)
    elif origin not in (None, dict, list):
        for argument in arguments:
            yield from _types_at(argument, path)
    elif not path:
        yield annotation
    elif origin:
        yield from _types_at(arguments[-1], path[1:])
    elif field := getattr(annotation, "model_fields", {}).get(path[0]):
        yield from _types_at(field.annotation, path[1:])
