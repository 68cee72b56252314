"""What the command and the process that runs a site's Pulumi program tell each other, as JSON.

They are no pydantic models, since the program's virtualenv comes first in that process and may have another pydantic.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

Action = Literal["up", "preview", "count"]


@dataclass(frozen=True)
class Request:
    action: Action
    project: str
    stack: str
    root: str
    """The folder that has `bin/pulumi`."""
    vars: dict[str, Any]
    secrets: dict[str, str] = field(repr=False)
    secrets_provider: str | None
    is_emptied: bool
    """Whether to run an empty program instead, which deletes the stack's resources."""
    was_interrupted: bool


@dataclass
class Answer:
    changed: list[str] = field(default_factory=list)
    resources: int = 0
    """For `count`, the number of resources in the stack."""
    failure: str | None = None
