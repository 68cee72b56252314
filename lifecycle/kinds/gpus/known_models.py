"""The MIG profiles of known GPU models, for when the GPU itself cannot be asked."""

import functools
import re
from collections.abc import Sequence

from lifecycle.node.gpus.placement import MigOffers, why_mig_does_not_fit

# The GB in the names of the profiles that take 1, 2, 4 and 8 memory slots.
_MEMORY = {
    "A100 40GB": (5, 10, 20, 40),
    "A100 80GB": (10, 20, 40, 80),
    "H100 80GB": (10, 20, 40, 80),
    "H100 NVL 94GB": (12, 24, 47, 94),
    "H200 141GB": (18, 35, 71, 141),
    "B200 180GB": (23, 45, 90, 180),
}
KNOWN_MODELS = tuple(_MEMORY)


@functools.cache
def offers_of(model: str) -> MigOffers:
    """Returns the MIG profiles of a known model, with the places that each can take."""
    one, two, four, eight = _MEMORY[model]
    rules = {
        f"1g.{one}gb": (1, range(7)),
        f"1g.{one}gb+me": (1, range(7)),
        f"1g.{two}gb": (2, range(0, 8, 2)),
        f"2g.{two}gb": (2, range(0, 6, 2)),
        f"3g.{four}gb": (4, range(0, 8, 4)),
        f"4g.{four}gb": (4, range(1)),
        f"7g.{eight}gb": (8, range(1)),
    }
    return {
        name: {"size": size, "starts": list(starts), "most": 1 if "+me" in name else len(starts)}
        for name, (size, starts) in rules.items()
    }


def models_like(name: str) -> list[str]:
    """Returns the known models that a product name, or a short name like `h100`, can mean."""
    words = set(re.split(r"[^A-Z0-9]+", re.sub(r"(\d) GB", r"\1GB", name.upper())))
    memory = {word for word in words if re.fullmatch(r"\d+GB", word)}
    models = [model for model in _MEMORY if model.split()[0] in words and memory.issubset(model.split())]
    return [model for model in models if "NVL" in model and "NVL" in words] or models


def why_no_model_fits(models: Sequence[str], profiles: Sequence[str]) -> str | None:
    """Returns why the profiles fit none of the models, or None. The reason is for the model that has most of them."""
    reasons = {model: why_mig_does_not_fit(profiles, offers_of(model)) for model in models}
    if not reasons or None in reasons.values():
        return None
    closest = max(models, key=lambda model: sum(name in offers_of(model) for name in profiles))
    return f"on {closest}, {reasons[closest]}"
