"""Lists a whole config, so that changes besides our own lines can be detected."""

from collections.abc import Iterable

from lifecycle.sdk.document import Document
from lifecycle.stages.fabric.vendor_config.commands import with_parts
from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.resources import part_of
from lifecycle.stages.fabric.vendor_config.tree import Tree, from_lines, walk


def listing(dialect: Dialect, running: Tree, banners: Iterable[str], ours: Document) -> list[tuple[str, str]]:
    """Returns what `Driver.list_config` does. `ours` is written into the config, and so reads the same at any time."""
    parts = (part for part in map(part_of, ours.values()) if not part.obstacle(dialect, running))
    config = with_parts(dialect, running, parts) | from_lines(banners)
    return [(dialect.quoted(*path, line), " > ".join((*path, line))) for path, line, _ in walk(config)]
