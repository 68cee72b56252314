"""The base class and the field types that the models of all site files share."""

import re
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from lifecycle.site.diagnostics import ProblemError
from lifecycle.units import SECONDS, parse_quantity


class Model(BaseModel):
    """The base of all models of site files. It is frozen, and refuses unknown keys."""

    # A command uses few of the models, so each is built when it first validates something.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    dispensable: ClassVar[tuple[str, ...]] = ()
    """Patterns of paths in a stage's file, like `partitions/*`, without which the stage's checks still work."""

    def reserved_claims(self) -> tuple[str, ...]:
        """Returns the claims that no other stage may make on this stage's targets, even if it declares nothing."""
        return ()

    @model_validator(mode="before")
    @classmethod
    def _accept_short_forms(cls, value: Any) -> Any:
        if isinstance(value, str):
            return cls.from_text(value)
        return {} if value is None else value

    @classmethod
    def from_text(cls, text: str) -> Any:
        """Returns what a bare value stands for. A model with a short form overrides this."""
        return text


def matching(pattern: str, what: str, suggestion: str) -> AfterValidator:
    """Returns a validator that refuses text unless all of it matches `pattern`. `what` names a valid value."""
    compiled = re.compile(pattern, re.ASCII)

    def check(value: str) -> str:
        if not compiled.fullmatch(value):
            raise ProblemError(f"{value!r} is not {what}", suggestion)
        return value

    return AfterValidator(check)


def parse_duration(value: Any, *, allow_zero: bool = False) -> float:
    """Returns a duration such as `10m` in seconds. Raises ProblemError if `value` is not one."""
    seconds = parse_quantity(value, SECONDS, below=1e9)
    if seconds is None or not (seconds or allow_zero):
        raise ProblemError(f"{value!r} is not a duration", "Write it like 30s, 10m, 4h or 2d.")
    return seconds


def is_reference(value: str) -> bool:
    """Returns whether `value` refers to a secret, as `env:NAME` does."""
    return (
        re.fullmatch(r"env:[A-Za-z_]\w*|(file|ansible-vault):[^\0]+|cmd:\s*[^\0\s][^\0]*", value, re.ASCII) is not None
    )


def _reference(value: str) -> str:
    if not is_reference(value):
        advice = 'Write "env:NAME", "file:PATH", "cmd:COMMAND" or "ansible-vault:PATH#KEY".'
        raise ProblemError("a secret must be a reference, not the value itself", advice)
    return value


def _no_private_key(value: str) -> str:
    if "PRIVATE KEY" in value:
        raise ProblemError("a private key must not be written into the site", "Keep it in a file, and name the file.")
    return value


NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}"

Name = Annotated[str, matching(NAME_PATTERN, "a valid name", "Use ASCII letters, digits, '.', '_' and '-'.")]
_ONE_LINE = matching(r"[^\x00-\x08\x0a-\x1f]+", "one line of text", "Give some text, with no line breaks.")
Line = Annotated[str, _ONE_LINE]
KeyLine = Annotated[str, AfterValidator(_no_private_key), _ONE_LINE]
Duration = Annotated[float, BeforeValidator(parse_duration)]
SecretReference = Annotated[str, AfterValidator(_reference)]
# Lets a list of one be written without brackets, and an empty mapping as nothing at all.
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])
EmptyIsMapping = BeforeValidator(lambda value: {} if value is None else value)
