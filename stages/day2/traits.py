"""Reads what a node runs, declared or not: its kernel, its system and every package. Outliers are found from these."""

from collections.abc import Sequence

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.node.traits import read_traits
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import Traits


def system_traits(env: Environment, nodes: Sequence[str]) -> dict[str, Traits]:
    """Returns each node's traits. Those of a node that cannot be read hold only the error."""
    program = Program.of(read_traits)
    # Most nodes have the very same thousand packages, so they share one table.
    tables: dict[str, dict[str, str]] = {}

    async def read(node: str) -> Traits:
        kinds = await env.connections.ssh.answer_of(node, program, None)
        if (listing := kinds.pop("packages")) is not None:
            if listing not in tables:
                tables[listing] = _versions(listing)
            kinds["packages"] = tables[listing]
        return Traits(kinds)

    return {
        node: Traits({}, (str(result),)) if isinstance(result, TargetError) else result
        for node, result in env.connections.ssh.each(nodes, read).items()
    }


def _versions(listing: str) -> dict[str, str]:
    """Returns each package's versions. A package can have several: for two architectures, or as RPM keeps kernels."""
    versions: dict[str, set[str]] = {}
    for status, name, version in (words for line in listing.splitlines() if len(words := line.split()) == 3):
        if status not in ("not-installed", "config-files"):
            versions.setdefault(name, set()).add(version)
    return {name: ", ".join(sorted(installed)) for name, installed in versions.items()}
