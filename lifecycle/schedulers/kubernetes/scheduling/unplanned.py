"""Lists the fields that a change must leave alone, and tells the work of our requests from that of others.

`managedFields` could not tell: a field keeps its manager when a webhook alters it, and has none once it is removed.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from lifecycle.schedulers.kubernetes.scheduling.fields import Object, fields_of, hidden_in, orders_in
from lifecycle.schedulers.kubernetes.scheduling.objects import address_of
from lifecycle.schedulers.kubernetes.scheduling.side_effects import Write, whole
from lifecycle.sdk.document import Address, Fields, Listing

FORESEEN = "foreseen"
"""In a payload, the fields of its forecast. Without them the object is not compared."""
ORDERS = "orders"
"""In a payload, the orders of its forecast."""
_SECRET = "secret"


class Watch:
    def __init__(self, memory: dict[str, Any]) -> None:
        self._memory = memory

    def record(self, write: Write) -> None:
        before, after = (orders_in(whole(each)) if each else {} for each in (write.before, write.after))
        lists = [name for name in before if before[name] != after.get(name)]
        # With others writing too, an item that comes or goes may be theirs.
        lists = [name for name in lists if write.is_alone or len(set(map(tuple, write.orders.get(name, ())))) > 1]
        written = self._memory.setdefault("written", set())
        written.update(_address(write.after, name) for name in (*write.changed, *lists))

    def listing(self, objects: Iterable[tuple[Object, Collection[str], Mapping[str, list[str]]]]) -> Listing:
        """Each object comes with its foreseen fields, and the items that are to keep their order."""
        state = {address: fields for each in objects for address, fields in _fields(*each).items()}
        written = self._memory.pop("written", ())
        earlier: Mapping[Address, Fields] = self._memory.get("listed", state)
        self._memory["listed"] = state
        moved = (at for at in {**earlier, **state} if earlier.get(at) != state.get(at) and at not in written)
        return Listing(state, dict.fromkeys(moved, "somebody else"), hidden=frozenset({_SECRET}))


def _fields(live: Object, foreseen: Collection[str], kept: Mapping[str, list[str]]) -> dict[Address, Fields]:
    found = whole(live)
    hidden, now = hidden_in(found), orders_in(found)
    orders: dict[Address, Fields] = {
        _address(live, name): {"order": ", ".join(each for each in now.get(name, ()) if each in items)}
        for name, items in kept.items()
    }
    # With its kind, so that the engine sees that the object was read even if it has no other field.
    return orders | {
        _address(live, name): {_SECRET if name in hidden else "value": value}
        for name, value in fields_of(found).items()
        if name not in foreseen or name == "kind"
    }


def _address(found: Object, name: str) -> Address:
    return "field", f"{address_of(found)[1]} {name}"
