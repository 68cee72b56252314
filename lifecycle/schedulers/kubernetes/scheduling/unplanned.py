"""Lists the fields that a change must leave alone, and tells our own changes to them from other people's.

`managedFields` cannot tell: a field keeps its manager when a webhook alters it, and has none once it is removed.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from lifecycle.schedulers.kubernetes.scheduling.fields import Object, fields_of, hidden_in, orders_in
from lifecycle.schedulers.kubernetes.scheduling.objects import address_of
from lifecycle.schedulers.kubernetes.scheduling.side_effects import Write, whole
from lifecycle.sdk.document import Address, Fields
from lifecycle.sdk.observation import Listing

FORESEEN = "foreseen"
"""The key in a payload for the forecast's fields. Without them the object is not compared."""
ORDERS = "orders"
"""The key in a payload for the forecast's orders."""
_SECRET = "secret"


class Watch:
    """Remembers what our requests changed between two listings."""

    def __init__(self, memory: dict[str, Any]) -> None:
        self._memory = memory

    def record(self, write: Write) -> None:
        """Notes the fields and lists that one request changed."""
        before, after = (orders_in(whole(version)) if version else {} for version in (write.before, write.after))
        lists = [name for name in before if before[name] != after.get(name)]
        # With others writing too, an item that comes or goes may be theirs.
        lists = [name for name in lists if write.is_alone or len(set(map(tuple, write.orders.get(name, ())))) > 1]
        written = self._memory.setdefault("written", set())
        written.update(_address(write.after, name) for name in (*write.changed, *lists))

    def listing(self, objects: Iterable[tuple[Object, Collection[str], Mapping[str, list[str]]]]) -> Listing:
        """Lists the objects. Each comes with the fields that may change, and the items that must keep their order."""
        state = {address: fields for watched in objects for address, fields in _fields(*watched).items()}
        written = self._memory.pop("written", ())
        earlier: Mapping[Address, Fields] = self._memory.get("listed", state)
        self._memory["listed"] = state
        moved = (
            address
            for address in {**earlier, **state}
            if earlier.get(address) != state.get(address) and address not in written
        )
        return Listing(state, dict.fromkeys(moved, "somebody else"), hidden=frozenset({_SECRET}))


def _fields(live: Object, foreseen: Collection[str], kept: Mapping[str, list[str]]) -> dict[Address, Fields]:
    found = whole(live)
    hidden, now = hidden_in(found), orders_in(found)
    orders: dict[Address, Fields] = {
        _address(live, name): {"order": ", ".join(item for item in now.get(name, ()) if item in items)}
        for name, items in kept.items()
    }
    # `kind` is always listed, so that the engine sees that the object was read.
    return orders | {
        _address(live, name): {_SECRET if name in hidden else "value": value}
        for name, value in fields_of(found).items()
        if name not in foreseen or name == "kind"
    }


def _address(found: Object, name: str) -> Address:
    return "field", f"{address_of(found)[1]} {name}"
