"""Where MIG instances can go on a GPU. Also runs on the node."""

from typing import Any, Dict, FrozenSet, List, Optional, Sequence, Tuple

MigOffers = Dict[str, Dict[str, Any]]
"""By profile: the memory slots at which it `starts`, its `size` in slots, and how many there can be at `most`."""


def place_mig(profiles: Sequence[str], offers: MigOffers) -> Optional[List[Tuple[str, int]]]:
    """Returns each profile with its first memory slot, or None if they do not fit together."""
    if any(name not in offers or profiles.count(name) > offers[name]["most"] for name in profiles):
        return None
    # A GPU has one set of the media engines that these take.
    if sum("+me" in name for name in profiles) > 1:
        return None

    def place(left: List[str], taken: FrozenSet[int]) -> Optional[List[Tuple[str, int]]]:
        if not left:
            return []
        for start in sorted(offers[left[0]]["starts"]):
            slots = range(start, start + offers[left[0]]["size"])
            rest = place(left[1:], taken.union(slots)) if taken.isdisjoint(slots) else None
            if rest is not None:
                return [(left[0], start), *rest]
        return None

    return place(sorted(profiles, key=lambda name: (-offers[name]["size"], name)), frozenset())


def why_mig_does_not_fit(profiles: Sequence[str], offers: MigOffers) -> Optional[str]:
    """Returns why the profiles cannot be placed, or None if they can."""
    if place_mig(profiles, offers) is not None:
        return None
    for name in profiles:
        if name not in offers:
            return f"it has no profile {name}, only {', '.join(offers) or 'none'}"
        if profiles.count(name) > offers[name]["most"]:
            return f"it takes at most {offers[name]['most']} of {name}"
    if sum("+me" in name for name in profiles) > 1:
        return "it takes only one profile with +me"
    rules = (
        f"{name} takes {offers[name]['size']} from slot {'/'.join(map(str, offers[name]['starts']))}"
        for name in sorted(set(profiles), reverse=True)
    )
    return f"their memory slots would overlap ({', '.join(rules)})"
