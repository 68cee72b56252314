"""How many idle SSH connections each sort of command keeps open."""

from typing import NamedTuple


class Keeping(NamedTuple):
    most: int
    comes_first: bool = False
    """Whether they may take the open files with which slow devices could be waited for at once."""


FOR_ONE_VISIT = Keeping(256)
FOR_MANY_VISITS = Keeping(2048, comes_first=True)
"""For plans and runs. A login costs as much as all that they then ask of a node; the limit is one of memory."""
