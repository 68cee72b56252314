"""What a BIOS change stores about each node, so that later commands know it even if this one is killed."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import JsonValue, RootModel

from lifecycle.sdk.environment import Environment

POWERED_ON_BY_US = "woken for its BIOS"
"""Marks a server that was off, and is on only so that its firmware applies the settings."""
RESET_BY_US = "reset for its BIOS"
"""Marks a server that was on, and that a reset through its BMC may have left off."""
LAST_SET = "BIOS values as left"
"""The values that our changes gave to dependent attributes. They tell a forced value from a manual edit."""
INTERMEDIATE = "BIOS values on the way"
"""The values that an unfinished change has staged only to unlock other attributes."""


class AttributeValues(RootModel[dict[str, JsonValue]]):
    """A note under `LAST_SET` or `INTERMEDIATE`: the vendor's typed values, by attribute."""


def read_values(env: Environment, topic: str, nodes: Collection[str]) -> dict[str, dict[str, Any]]:
    """Returns the stored values of the nodes that have any."""
    return {node: AttributeValues.model_validate(note).root for node, note in env.notes(topic, nodes).items()}


def write_values(env: Environment, topic: str, values: Mapping[str, dict[str, Any]]) -> None:
    """Stores values by node. A node without any keeps its note."""
    env.set_notes(topic, {node: AttributeValues(note).model_dump() for node, note in values.items() if note})
