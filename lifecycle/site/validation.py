"""Runs a pydantic model over a YAML source and words its errors for people."""

import copy
import typing
from typing import Any, TypeVar

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import ErrorDetails

from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.site.yaml_source import KeyPath, Source

ModelT = TypeVar("ModelT", bound=BaseModel)

_MAPPING = ("must be a mapping", "Write indented `key: value` lines under it.")
_LIST = ("must be a list", "Write it like [first, second].")
_WHOLE_NUMBER = ("must be a whole number", "Write digits only.")
_YES_OR_NO = ("must be true or false", "Write true or false.")
_WORDING = {
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "list_type": _LIST,
    "tuple_type": _LIST,
    "int_parsing": _WHOLE_NUMBER,
    "int_type": _WHOLE_NUMBER,
    "bool_parsing": _YES_OR_NO,
    "bool_type": _YES_OR_NO,
    "string_type": ("must be text", "Give a value, in quotes if it starts with [ or {."),
}


def validate_source(source: Source, model: type[ModelT]) -> ModelT | None:
    """Report every error in `source`, and return the part that is valid if later checks can still use it.

    Unknown keys can always be left out. A bad value can be only where entries are independent of one another
    (a file keyed by selector), or its absence would cause errors that are not the user's.
    """
    data = {} if source.data is None else source.data
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        errors = failure.errors()
    remainder = copy.deepcopy(data)
    for error in errors:
        path = tuple(part for part in error["loc"] if part != "[key]")
        source.report(path, *_explain(error, path, model))
        if error["type"] == "extra_forbidden":
            _drop(remainder, path)
        elif issubclass(model, RootModel):
            _drop(remainder, path[:3])
    try:
        return model.model_validate(remainder)
    except ValidationError:
        return None


def _drop(data: Any, path: KeyPath) -> None:
    for part in path[:-1]:
        data = data.get(part) if isinstance(data, dict) else None
    if path and isinstance(data, dict):
        data.pop(path[-1], None)


def _explain(error: ErrorDetails, path: KeyPath, model: type[BaseModel]) -> tuple[str, str]:
    # Values are not quoted here: a misplaced one may be a secret.
    where = " > ".join(map(str, path)) or "the file"
    inside = f" in {' > '.join(map(str, path[:-1]))}" if len(path) > 1 else ""
    context = error.get("ctx", {})
    if error["type"] == "extra_forbidden":
        return f"unknown key {path[-1]!r}{inside}", suggest(str(path[-1]), _keys_at(model, path[:-1]))
    if error["type"] == "missing":
        return f"the key {path[-1]!r} is missing{inside}", f"Add `{path[-1]}:`."
    if isinstance(problem := context.get("error"), ProblemError):
        return f"{where}: {problem.cause}", problem.suggestion
    if error["type"] == "literal_error":
        return f"{where} has a value that is not allowed", f"Use {context['expected']}."
    if error["type"] in _WORDING:
        cause, suggestion = _WORDING[error["type"]]
        return f"{where} {cause}", suggestion
    return f"{where}: {error['msg'].removeprefix('Value error, ')}", "Correct the value."


def _keys_at(annotation: Any, path: KeyPath) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, RootModel):
        return _keys_at(annotation.model_fields["root"].annotation, path)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if not path:
            return list(annotation.model_fields)
        return _keys_at(annotation.model_fields[str(path[0])].annotation, path[1:])
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (dict, list):
        return _keys_at(arguments[-1], path[1:])
    return [key for argument in arguments for key in _keys_at(argument, path)]
