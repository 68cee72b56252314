"""The base of the pydantic models that describe stored JSON.

Stored values are named by a digest of their content, and digests are compared across releases. So a model's keys,
and the form of each value, must never change: use an alias to rename a field, and give a new field a default.
"""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, PlainSerializer, ValidationError

from lifecycle.errors import LifecycleError

SortedNames = Annotated[frozenset[str], PlainSerializer(sorted)]
"""A set that is stored as a sorted list."""


class DamagedRecordError(LifecycleError):
    """A stored record does not have the form that this release reads."""

    def __init__(self, what: str, error: ValidationError) -> None:
        # Only the place and the cause are named, since the value may be a secret.
        first = error.errors()[0]
        place = " > ".join(map(str, first["loc"]))
        cause = f"{place}: {first['msg']}" if place else first["msg"]
        super().__init__(f"{what} is damaged, or was written by a newer release of lifecycle ({cause})")


class StoredModel(BaseModel):
    """Stored JSON. An unknown key is an error, since skipping it could leave part of a change out of a rollback."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", populate_by_name=True, hide_input_in_errors=True, defer_build=True
    )
    described_as: ClassVar[str] = "a stored record"

    @classmethod
    def from_json(cls, data: Any, what: str | None = None) -> Self:
        """Returns the model of parsed JSON. Raises DamagedRecordError, whose message begins with `what`."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise DamagedRecordError(what or cls.described_as, error) from None

    def to_json(self) -> dict[str, Any]:
        """Returns the JSON to store. It has only the keys that were given, so a record keeps the form that it had."""
        return self.model_dump(by_alias=True, exclude_unset=True)
