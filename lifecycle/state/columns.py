"""Column types that behave the same in SQLite and in PostgreSQL."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import JSON, DateTime, Dialect, Text, TypeDecorator

# PostgreSQL refuses NUL, and UTF-8 cannot encode surrogates. Output from devices can have both.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# A Unicode noncharacter. It marks a value that is stored as a JSON string.
_QUOTED = "\ufdd0"


class UtcDateTime(TypeDecorator[datetime]):
    """A time that is stored and returned in UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and _in_utc(value)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and _in_utc(value)


class DisplayText(TypeDecorator[str]):
    """Text for people to read. Characters that cannot be stored come back as backslash escapes."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and escape_unstorable(value)


class ExactText(TypeDecorator[str]):
    """Text that is compared later, and so comes back exactly as it was."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        needs_quoting = value and (value.startswith(_QUOTED) or _UNSTORABLE.search(value))
        return _QUOTED + json.dumps(value) if needs_quoting else value

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return str(json.loads(value[1:])) if value and value.startswith(_QUOTED) else value


class Model(TypeDecorator[Any]):
    """A pydantic model or dataclass, stored as JSON."""

    impl = JSON(none_as_null=True)
    cache_ok = True

    def __init__(self, model: type) -> None:
        super().__init__()
        self.model = model
        self._adapter: TypeAdapter[Any] = TypeAdapter(model)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.dump_python(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_python(value)


def escape_unstorable(text: str) -> str:
    """Returns `text` with backslash escapes in place of the characters that cannot be stored."""
    return _UNSTORABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _in_utc(value: datetime) -> datetime:
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
