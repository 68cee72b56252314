"""Staggers power-ons: servers that start together can trip their rack's breaker."""

import time
from collections.abc import Collection, Iterator, Mapping

from lifecycle.host.waiting import pause


class Pace:
    """Keeps `seconds` between two power-ons in one rack. All the nodes without a rack count as one rack."""

    def __init__(self, racks: Mapping[str, str | None], seconds: float) -> None:

        self._racks, self._seconds = racks, seconds
        self._free_at: dict[str | None, float] = {}

    def turns(self, nodes: Collection[str], limit: int) -> Iterator[list[str]]:
        """Yields up to `limit` of the nodes, in groups with one node per rack. A pause counts from a group's end."""
        remaining = list(nodes)
        while remaining and limit > 0:
            pause(min(self._free_at.get(self._racks[node], 0) for node in remaining) - time.monotonic())
            now, first_by_rack = time.monotonic(), dict[str | None, str]()
            for node in remaining:
                if self._free_at.get(self._racks[node], 0) <= now and len(first_by_rack) < limit:
                    first_by_rack.setdefault(self._racks[node], node)
            turn = list(first_by_rack.values())
            yield turn
            self._free_at |= dict.fromkeys(first_by_rack, time.monotonic() + self._seconds)
            remaining, limit = [node for node in remaining if node not in turn], limit - len(turn)
