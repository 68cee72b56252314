"""The options that apply to a whole run. They are frozen, and are sent to workers along with the work."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from lifecycle.state.rows import Hold


class StoredScheduler(BaseModel):
    """A scheduler as a run found it, with all that its rollback needs to connect again."""

    model_config = ConfigDict(frozen=True)

    plugin: str
    settings: dict[str, Any]
    """The dump of the plug-in's settings model."""
    controller: str
    nodes: list[str]
    expected: list[str]


@dataclass(frozen=True)
class RunOptions:
    """How a run differs from a plain apply of the site's files."""

    holds: tuple[Hold, ...] = ()
    """The holds at the time of planning. Releasing one does not affect the run, which still skips the resource."""
    not_to_reboot: frozenset[str] = frozenset()
    """The node that the plan was made on. The run does not reboot it, even if it is resumed elsewhere."""
    is_repair: bool = False
    """Whether the run aims at what was last applied, and not at what the site's files declare."""
    settings_of_run: int | None = None
    """For a rollback, the run whose stored settings replace the files that have errors."""
    stored_schedulers: tuple[StoredScheduler, ...] | None = None
    """For a rollback, the schedulers that the run had."""
