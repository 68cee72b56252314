"""How a key of day2.yaml becomes resources."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lifecycle.kinds.kind import Entry
from lifecycle.sdk.document import Document
from lifecycle.site.references import References
from lifecycle.site.site import Site

Settings = Mapping[str, Any]
"""One entry's values, merged over the selectors that match a node. What none of them gives is left out."""


@dataclass(frozen=True)
class Surroundings:
    site: Site
    references: References
    node: str | None = None
    """Only for an entry that `is_per_node`, as are the others."""
    render: Callable[[str, Mapping[str, str]], str] | None = None
    """Takes a template's name and the references to its secrets, and returns the node's text."""
    shared: dict[Any, Document] = field(default_factory=dict)
    """Where nodes that match the same selectors keep what need not be built twice."""


@dataclass(frozen=True)
class Declarable:
    name: str
    key: Any
    """The type of the names of its entries."""
    entry: type[Entry]
    build: Callable[[str, Settings, Surroundings], Document]
    """Raises ProblemError. The resources can be of any kinds."""
    is_per_node: Callable[[Settings], bool] = lambda _: False
    """Otherwise it is built once for all nodes that match the same selectors."""
