"""Validates a YAML file against a pydantic model, and keeps the valid part for the checks that follow."""

import copy
import re
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from lifecycle.site.diagnostics import NoChoiceError
from lifecycle.site.error_messages import explain, explain_unknown_key, intended_key
from lifecycle.site.yaml_source import KeyPath, Source

ModelT = TypeVar("ModelT", bound=BaseModel)


def validate_source(source: Source, model: type[ModelT], context: object = None) -> ModelT | None:
    """Reports every error in `source`, and returns the part that is valid, or None if nothing is.

    The paths of the invalid parts are added to `source.left_out`. `context` is passed to the model's validators.
    """
    data = {} if source.data is None else copy.deepcopy(source.data)
    removed: set[KeyPath] = set()
    with_unknown_keys: set[KeyPath] = set()
    while True:
        try:
            config = model.model_validate(data, context=context)
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
            if not _ErrorRound(source, model, data, removed, with_unknown_keys).run(errors):
                return None
        else:
            _check_keys(source, model, data, config, ())
            return config


class _ErrorRound:
    """Reports the errors of one validation, and removes their causes from `data` so that the next can find more."""

    def __init__(
        self, source: Source, model: type[BaseModel], data: Any, removed: set[KeyPath], with_unknown_keys: set[KeyPath]
    ) -> None:
        self._source = source
        self._removed = removed
        self._with_unknown_keys = with_unknown_keys
        self._model = model
        self._data = data
        # An error at one of these is reported already, or comes from what an earlier round removed.
        self._explained = source.unreadable | {path[:length] for path in removed for length in range(len(path) + 1)}

    def run(self, errors: list[ErrorDetails]) -> bool:
        """Returns whether another round can get further."""
        # Unknown keys go first: a key that seems missing is often there, misspelt.
        unknown_keys = [error for error in errors if error["type"] == "extra_forbidden"]
        removed_keys = [self._remove_unknown_key(error["loc"], error["input"]) for error in unknown_keys]
        self._with_unknown_keys.update(error["loc"][:-1] for error in unknown_keys)
        if any(removed_keys):
            return True
        paths = [error["loc"][:-1] if error["loc"][-1:] == ("[key]",) else error["loc"] for error in errors]
        for error, path in zip(errors, paths, strict=True):
            if error["type"] != "extra_forbidden" and not self._follows_from_another(error, path):
                self._source.report(path, *explain(error, path))
        invalid = {self._removable(path) for path in paths}
        self._removed |= invalid
        self._source.left_out |= invalid
        for path in sorted(invalid - {()}, key=len, reverse=True):
            del self._at(path[:-1])[path[-1]]
        return () not in invalid

    def _follows_from_another(self, error: ErrorDetails, path: KeyPath) -> bool:
        if path in self._explained or (error["type"] == "missing" and path[:-1] in self._source.unreadable):
            return True
        # The unknown key was the user's choice, and its error lists the supported ones.
        return isinstance(error.get("ctx", {}).get("error"), NoChoiceError) and path in self._with_unknown_keys

    def _remove_unknown_key(self, path: KeyPath, value: object) -> bool:
        """Reports and removes the key, and returns whether it was there. A typo's value moves to the intended key."""
        parent, key, known = self._at(path[:-1]), str(path[-1]), self._known_keys(path[:-1])
        present = parent.keys() if isinstance(parent, dict) else ()
        self._source.report(path, *explain_unknown_key(path, value, known, present))
        if key not in present:
            return False
        del parent[key]
        intended = intended_key(key, known)
        if intended and intended not in parent and value is not None:
            parent[intended] = value
            self._source.alias(path, intended, value)
        elif intended := intended_key(re.split(r"[:=\s]", key.strip())[0], known):
            self._source.left_out.add((*path[:-1], intended))
            if intended not in parent:
                self._removed.add((*path[:-1], intended))
        return True

    def _known_keys(self, path: KeyPath) -> list[str]:
        return [key for model in _types_at(self._model, path) for key in getattr(model, "model_fields", ())]

    def _at(self, path: KeyPath) -> Any:
        value = self._data
        for part in path:
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def _removable(self, path: KeyPath) -> KeyPath:
        """Returns the innermost entry of a mapping that contains `path`."""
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
        normalized = key_type.validate_python(key)
        source.alias((*path, key), normalized, value)
        if (first := spellings.setdefault(normalized, key)) != key:
            cause = f"the key {key!r} means the same as {first!r} on line {source.place(*path, first).line}"
            source.report((*path, key), cause, "Merge the two.")
            source.left_out.add((*path, normalized))


def _types_at(annotation: Any, path: KeyPath) -> Iterator[Any]:
    """Yields the models and collection types that are allowed at `path`."""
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
